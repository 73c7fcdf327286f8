"""Checks where a job runs: its accelerator, strategy, precision and the tables' placement."""

from collections.abc import Iterator

from rowwise.families.architecture import Architecture
from rowwise.settings.faults import Fault
from rowwise.settings.optimizers import OptimizerSettings
from rowwise.settings.stock import Adafactor, Muon
from rowwise.tpu import support
from rowwise_tasks.spec.job import JobSpec, Tpu
from rowwise_tasks.spec.layout import claims_of
from rowwise_tasks.validation.consistency import argument_faults

_SPARSECORE_ONLY = (
    "pipeline_execution_with_tensor_core",
    "max_ids_per_partition",
    "max_unique_ids_per_partition",
)


def devices_asked(spec: JobSpec) -> int | None:
    """Return how many of a worker's devices the job trains on, or None for all of them."""
    distribution = spec.distribution
    if spec.accelerator == "tpu":
        return distribution.workers if distribution.strategy == "sharded" else None
    if distribution.strategy not in ("mirrored", "sharded"):
        return 1
    return distribution.local_workers if spec.accelerator == "cpu" else distribution.workers


def precision_of(spec: JobSpec) -> str:
    """Return the precision that takes effect.

    TensorFloat-32 needs a GPU in the trainer's own process, and falls back to float32 without one.
    """
    has_tf32 = spec.accelerator == "gpu" and spec.distribution.strategy != "parameter_server"
    asked = spec.training.precision
    return "float32" if asked == "tensorfloat32" and not has_tf32 else asked


def table_optimizers(spec: JobSpec, architecture: Architecture) -> dict[str, OptimizerSettings]:
    """Return the optimizers that own a table, except those with invalid arguments."""
    owners = {name for v in architecture.table_variables() for name in claims_of(spec, v.path)}
    entries = {name: spec.optimizers[name] for name in sorted(owners)}
    return {name: entry.settings() for name, entry in entries.items() if not argument_faults(entry)}


def placement_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    """Yield a fault for each setting that the job's accelerator or strategy cannot support."""
    yield from (f.under("embedding", "tpu") for f in _tpu_faults(spec.embedding.tpu or Tpu(), spec))
    if spec.embedding.placement == "sparsecore":
        yield from sparsecore_faults(spec, architecture)
        if spec.accelerator != "tpu":
            yield Fault(
                ("embedding", "placement"),
                f"The placement 'sparsecore' needs a TPU, and a {spec.accelerator} has no "
                "SparseCore. Set accelerator to 'tpu', or placement to 'default_device' or "
                "'auto'.",
            )
    if spec.accelerator == "tpu" and spec.training.precision == "mixed_float16":
        yield Fault(
            ("training", "precision"), "A TPU has no float16. Set precision to 'mixed_bfloat16'."
        )
    if spec.distribution.strategy == "parameter_server":
        yield from _server_faults(spec, architecture)
    if spec.distribution.strategy == "sharded":
        yield from _shard_faults(spec, architecture)


def sparsecore_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    """Yield a fault for each setting that rules out keeping the tables on SparseCore."""
    for name, settings in table_optimizers(spec, architecture).items():
        yield from (fault.under("optimizer", name) for fault in support.faults(settings))
    if spec.distribution.strategy == "sharded":
        detail = (
            "The strategy 'sharded' runs on JAX, and SparseCore does not. Remove the strategy, "
            "since SparseCore shards the tables itself."
        )
        yield Fault(("distribution", "strategy"), f"{detail} {support.ELSEWHERE}")
    if spec.task.ranks_items:
        detail = "SparseCore divides a batch, and the softmax of retrieval needs all of it."
        yield Fault(("data", "task"), f"{detail} Use another task. {support.ELSEWHERE}")
    if architecture.has_masks:
        detail = (
            "SparseCore does not say which positions of a sequence have an id, as this model asks."
        )
        yield Fault(("model", "type"), f"{detail} {support.ELSEWHERE}")
    multi = spec.embedding.multi.items()
    pooled = [column for column, how in multi if how.weight_column or not how.max_sequence_length]
    if pooled and architecture.family.embedding_l2:
        yield Fault(
            ("model", "embedding_l2"),
            f"embedding_l2 needs each row of {pooled[0]!r}, and SparseCore gives only their "
            f"weighted sum. Remove embedding_l2. {support.ELSEWHERE}",
        )


def wants_sparsecore(spec: JobSpec, architecture: Architecture) -> bool:
    """Return whether the spec allows its tables on SparseCore.

    With the placement `auto`, they still go there only if the TPU turns out to have SparseCores.
    """
    is_allowed = spec.accelerator == "tpu" and spec.embedding.placement != "default_device"
    return is_allowed and not any(sparsecore_faults(spec, architecture))


def sparsecore_settings(spec: JobSpec) -> list[str]:
    """Return the fields of `embedding.tpu` that are set and affect only SparseCore."""
    return [field for field in _SPARSECORE_ONLY if getattr(spec.embedding.tpu, field, None)]


def placement_advice(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    """Yield a warning for each hardware setting that has no effect or slows the job."""
    yield from (fault.under("distribution") for fault in _idle_distribution(spec))
    yield from (fault.under("distribution") for fault in _staleness_advice(spec))
    if spec.training.threads and spec.distribution.strategy == "parameter_server":
        yield Fault(
            ("training", "threads"),
            "threads has no effect on a cluster, whose nodes use all their cores. Remove it.",
        )
    if precision_of(spec) != spec.training.precision:
        detail = (
            "tensorfloat32 has no effect here: it needs a gpu job without parameter servers. "
            "Matrix products will be computed in float32."
        )
        yield Fault(("training", "precision"), detail)
    elif spec.accelerator == "cpu" and spec.training.precision != "float32":
        yield Fault(
            ("training", "precision"),
            f"On most CPUs, {spec.training.precision} is slower than float32. Set precision to "
            "'float32' for speed.",
        )
    if spec.accelerator != "tpu":
        if spec.embedding.tpu:
            yield Fault(
                ("embedding", "tpu"),
                "embedding.tpu has no effect on training without a TPU, and changes only the "
                "job's tpu-config. Set accelerator to 'tpu' to train with it.",
            )
    elif not wants_sparsecore(spec, architecture):
        if spec.embedding.placement == "auto":
            causes = ", ".join(f.pointer for f in sparsecore_faults(spec, architecture))
            yield Fault(
                ("embedding", "placement"),
                f"The tables will be on 'default_device', as SparseCore cannot honour {causes}. "
                "Set placement to 'sparsecore' to see why, or to 'default_device' to accept it.",
            )
        for field in sparsecore_settings(spec):
            yield Fault(
                ("embedding", "tpu", field),
                f"{field} has no effect, as the tables are not on SparseCore. Remove it.",
            )


def _tpu_faults(tpu: Tpu, spec: JobSpec) -> Iterator[Fault]:
    if cores := tpu.num_tensor_cores or tpu.num_hosts:
        if cores % (tpu.num_hosts or 1):
            yield Fault(
                ("num_tensor_cores",),
                "num_tensor_cores must be a multiple of num_hosts. Change one of them.",
            )
        elif spec.training.batch_size % cores:
            yield Fault(
                ("num_tensor_cores" if tpu.num_tensor_cores else "num_hosts",),
                "The TPU's cores take equal parts of a batch, but training.batch_size, "
                f"{spec.training.batch_size}, is not a multiple of {cores}. Set it to one that is.",
            )
    if (
        tpu.max_ids_per_partition
        and (tpu.max_unique_ids_per_partition or 0) > tpu.max_ids_per_partition
    ):
        yield Fault(
            ("max_unique_ids_per_partition",),
            "max_unique_ids_per_partition must be at most max_ids_per_partition. Lower the "
            "first, or raise the second.",
        )


def _server_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    if spec.accelerator == "tpu":
        yield Fault(
            ("distribution", "strategy"),
            "A TPU's cores train in step, with no parameter servers. Set strategy to 'mirrored'.",
        )
    for name, settings in table_optimizers(spec, architecture).items():
        if field := settings.whole_variable_argument:
            what = spec.optimizers[name].type if field == "type" else field
            yield Fault(
                ("optimizer", name, field),
                f"{what} needs a whole table, and a parameter server has only some of its rows. "
                "Give the tables an optimizer without it, or use the strategy 'mirrored'.",
            )


def _shard_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    for name, settings in table_optimizers(spec, architecture).items():
        if isinstance(settings, Adafactor | Muon):
            yield Fault(
                ("optimizer", name, "type"),
                f"{spec.optimizers[name].type} depends on a table's number of rows, and the "
                "strategy 'sharded' pads the rows to divide them evenly. Give the tables another "
                "optimizer, or use the strategy 'mirrored'.",
            )


def _idle_distribution(spec: JobSpec) -> Iterator[Fault]:
    """Yield a warning for each field of `distribution` that the strategy cannot put to use."""
    distribution = spec.distribution
    if distribution.strategy == "parameter_server":
        return
    needs = "has no effect without the strategy 'parameter_server'"
    if distribution.servers:
        yield Fault(("servers",), f"servers {needs}. Remove it, or set that strategy.")
    if distribution.staleness is not None:
        yield Fault(
            ("staleness",), f"staleness {needs}, as synchronous steps are never stale. Remove it."
        )
    if (
        distribution.strategy == "mirrored"
        and (distribution.workers or 0) > spec.training.batch_size
    ):
        yield Fault(
            ("workers",),
            "workers is above training.batch_size, so some replicas will be idle. Lower workers, "
            "or raise batch_size.",
        )
    if distribution.workers and devices_asked(spec) is None:
        yield Fault(
            ("workers",), "workers has no effect on a TPU, all of whose cores are used. Remove it."
        )
    elif distribution.workers and distribution.strategy == "single":
        yield Fault(
            ("workers",),
            f"workers {needs}, 'mirrored' or 'sharded'. Remove it, or set one of those.",
        )


def _staleness_advice(spec: JobSpec) -> Iterator[Fault]:
    workers, staleness = spec.distribution.workers, spec.distribution.staleness
    if spec.distribution.strategy != "parameter_server" or not workers or staleness is None:
        return
    if workers == 1:
        yield Fault(
            ("staleness",),
            "staleness has no effect with one worker, whose gradients are never stale. Remove it.",
        )
    elif staleness < workers - 1:
        yield Fault(
            ("staleness",),
            f"Many batches will be dropped: with {workers} workers of one speed, a gradient is up "
            f"to {workers - 1} steps old. Set staleness to {2 * workers} to drop only a "
            "straggler's gradients.",
        )
