"""The rules on where a job runs: its accelerator, strategy, precision and tables' placement."""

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
    """How many of a worker's devices the job trains on. None stands for all that it has."""
    distribution = spec.distribution
    if spec.accelerator == "tpu":
        return distribution.workers if distribution.strategy == "sharded" else None
    if distribution.strategy not in ("mirrored", "sharded"):
        return 1
    return distribution.local_workers if spec.accelerator == "cpu" else distribution.workers


def precision_of(spec: JobSpec) -> str:
    """The precision that takes effect. Only a GPU of the trainer's own has TensorFloat-32."""
    has_it = spec.accelerator == "gpu" and spec.distribution.strategy != "parameter_server"
    asked = spec.training.precision
    return "float32" if asked == "tensorfloat32" and not has_it else asked


def table_optimizers(spec: JobSpec, architecture: Architecture) -> dict[str, OptimizerSettings]:
    """Those that own a table, but for any with faulty arguments."""
    owners = {name for v in architecture.table_variables() for name in claims_of(spec, v.path)}
    entries = {name: spec.optimizers[name] for name in sorted(owners)}
    return {name: entry.settings() for name, entry in entries.items() if not argument_faults(entry)}


def placement_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    yield from (f.under("embedding", "tpu") for f in _tpu_faults(spec.embedding.tpu or Tpu(), spec))
    if spec.embedding.placement == "sparsecore":
        yield from sparsecore_faults(spec, architecture)
        if spec.accelerator != "tpu":
            yield Fault(
                ("embedding", "placement"),
                f"A {spec.accelerator} has no SparseCore. Set accelerator to 'tpu', or placement "
                "to 'default_device' or 'auto'.",
            )
    if spec.accelerator == "tpu" and spec.training.precision == "mixed_float16":
        yield Fault(("training", "precision"), "A TPU has no float16. Use 'mixed_bfloat16'.")
    if spec.distribution.strategy == "parameter_server":
        yield from _server_faults(spec, architecture)
    if spec.distribution.strategy == "sharded":
        yield from _shard_faults(spec, architecture)


def sparsecore_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    for name, settings in table_optimizers(spec, architecture).items():
        yield from (fault.under("optimizer", name) for fault in support.faults(settings))
    if spec.distribution.strategy == "sharded":
        detail = "'sharded' runs on JAX, and SparseCore, which shards the tables itself, does not."
        yield Fault(("distribution", "strategy"), f"{detail} Remove it. {support.ELSEWHERE}")
    if spec.task.ranks_items:
        detail = "SparseCore divides a batch, and the softmax of retrieval needs all of it."
        yield Fault(("data", "task"), f"{detail} Use another task. {support.ELSEWHERE}")
    multi = spec.embedding.multi.items()
    pooled = [column for column, how in multi if how.weight_column or not how.max_sequence_length]
    if pooled and architecture.family.embedding_l2:
        yield Fault(
            ("model", "embedding_l2"),
            f"embedding_l2 needs each row of {pooled[0]!r}, and SparseCore gives only their "
            f"weighted sum. Remove it. {support.ELSEWHERE}",
        )


def wants_sparsecore(spec: JobSpec, architecture: Architecture) -> bool:
    """Under `auto`, the tables still go there only if the TPU has any."""
    is_allowed = spec.accelerator == "tpu" and spec.embedding.placement != "default_device"
    return is_allowed and not any(sparsecore_faults(spec, architecture))


def sparsecore_settings(spec: JobSpec) -> list[str]:
    """The fields of `embedding.tpu` that are set, and act on SparseCore alone."""
    return [field for field in _SPARSECORE_ONLY if getattr(spec.embedding.tpu, field, None)]


def placement_advice(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    yield from (fault.under("distribution") for fault in _idle_distribution(spec))
    yield from (fault.under("distribution") for fault in _staleness_advice(spec))
    if spec.training.threads and spec.distribution.strategy == "parameter_server":
        yield Fault(("training", "threads"), "A cluster's nodes use all their cores regardless.")
    if precision_of(spec) != spec.training.precision:
        detail = (
            "tensorfloat32 has no effect here: it needs a gpu job without parameter servers. "
            "The products will be float32."
        )
        yield Fault(("training", "precision"), detail)
    elif spec.accelerator == "cpu" and spec.training.precision != "float32":
        yield Fault(("training", "precision"), "On most CPUs, this is slower than float32.")
    if spec.accelerator != "tpu":
        if spec.embedding.tpu:
            yield Fault(("embedding", "tpu"), "Off a TPU, it changes only the job's tpu-config.")
    elif not wants_sparsecore(spec, architecture):
        if spec.embedding.placement == "auto":
            causes = ", ".join(f.pointer for f in sparsecore_faults(spec, architecture))
            yield Fault(
                ("embedding", "placement"),
                f"The tables will be on 'default_device', as SparseCore cannot honour {causes}.",
            )
        for field in sparsecore_settings(spec):
            yield Fault(("embedding", "tpu", field), "It has no effect off SparseCore.")


def _tpu_faults(tpu: Tpu, spec: JobSpec) -> Iterator[Fault]:
    if cores := tpu.num_tensor_cores or tpu.num_hosts:
        if cores % (tpu.num_hosts or 1):
            yield Fault(("num_tensor_cores",), "It must be a multiple of num_hosts.")
        elif spec.training.batch_size % cores:
            yield Fault(
                ("num_tensor_cores" if tpu.num_tensor_cores else "num_hosts",),
                f"The cores take equal parts of a batch, and training.batch_size, "
                f"{spec.training.batch_size}, is no multiple of {cores}. Make it one.",
            )
    if (
        tpu.max_ids_per_partition
        and (tpu.max_unique_ids_per_partition or 0) > tpu.max_ids_per_partition
    ):
        yield Fault(("max_unique_ids_per_partition",), "It must be at most max_ids_per_partition.")


def _server_faults(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    if spec.accelerator == "tpu":
        yield Fault(
            ("distribution", "strategy"),
            "A TPU's cores train in step, with no parameter servers. Use 'mirrored'.",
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
                f"{spec.optimizers[name].type} depends on a table's number of rows, and 'sharded' "
                "pads that to divide it. Give the tables another optimizer, or use 'mirrored'.",
            )


def _idle_distribution(spec: JobSpec) -> Iterator[Fault]:
    distribution = spec.distribution
    if distribution.strategy == "parameter_server":
        return
    needs = "It has no effect without the strategy 'parameter_server'"
    if distribution.servers:
        yield Fault(("servers",), f"{needs}.")
    if distribution.staleness is not None:
        yield Fault(("staleness",), f"{needs}: steps that are taken in turn are never stale.")
    if (
        distribution.strategy == "mirrored"
        and (distribution.workers or 0) > spec.training.batch_size
    ):
        yield Fault(("workers",), "It is above training.batch_size, so some replicas will idle.")
    if distribution.workers and devices_asked(spec) is None:
        yield Fault(("workers",), "It has no effect on a TPU, all of whose cores are used.")
    elif distribution.workers and distribution.strategy == "single":
        yield Fault(("workers",), f"{needs}, 'mirrored' or 'sharded'.")


def _staleness_advice(spec: JobSpec) -> Iterator[Fault]:
    workers, staleness = spec.distribution.workers, spec.distribution.staleness
    if spec.distribution.strategy != "parameter_server" or not workers or staleness is None:
        return
    if workers == 1:
        yield Fault(("staleness",), "It has no effect with one worker, whose steps are fresh.")
    elif staleness < workers - 1:
        yield Fault(
            ("staleness",),
            f"Many batches will be dropped: with {workers} workers of one speed, a gradient is "
            f"up to {workers - 1} steps old. {2 * workers} drops only a straggler's.",
        )
