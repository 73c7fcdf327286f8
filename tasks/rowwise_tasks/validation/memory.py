"""How much memory a job needs, and whether it may have it."""

import math
from collections.abc import Iterator

from rowwise.families.architecture import MAX_ROWS, Architecture
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings
from rowwise.settings.parameters import AdagradParameters, AdamParameters
from rowwise.settings.stock import StockSettings
from rowwise_tasks.config import ClusterSpec
from rowwise_tasks.spec.job import JobSpec

_FLOAT = 4
_RUNTIME = 1_500_000_000
"""The trainer process with no model: its runtime, the compilers, and the heap that it keeps."""
_NODE = 600_000_000
"""A process of a local cluster, with no model."""
_BYTES_AN_ID = 32
_LIVE_ACTIVATIONS = 6
EVALUATION_BATCH = 2048
SET_ASIDE_BYTES = 512 << 20
"""The most that is kept of an earlier step, so that training goes on while it is saved."""
_COMPARED = {
    "sm3": SM3Settings(),
    "sparse_adagrad": AdagradParameters(0.1),
    "sparse_adam": AdamParameters(0.1),
}


def slot_bytes(settings: OptimizerSettings, shape: Shape, *, table: bool) -> int:
    slots = settings.slots(shape, table=table).values()
    return _FLOAT * sum(math.prod(slot.shape) for slot in slots)


def slot_bytes_by_type(table: Shape) -> dict[str, int]:
    """What a table's slots would take under the usual optimizers."""
    return {name: slot_bytes(settings, table, table=True) for name, settings in _COMPARED.items()}


def job_bytes(
    spec: JobSpec,
    architecture: Architecture,
    layout: OptimizerLayout,
    cluster: ClusterSpec | None = None,
    is_local: bool = False,
) -> int:
    """The peak on one machine.

    With parameter servers, that is a server's share of the tables, unless the cluster `is_local`.
    Only the worker knows that, and its `cluster`.
    """
    distribution, tables, dense = spec.distribution, *state_bytes(architecture, layout)
    working = _working_bytes(architecture, spec.training.batch_size)
    state = tables + dense
    if distribution.strategy == "parameter_server":
        servers = len(cluster.ps) if cluster else distribution.servers or 1
        nodes = _NODE * (distribution.local_workers + servers) if is_local else 0
        return _RUNTIME + nodes + dense + (tables if is_local else tables // servers) + working
    if distribution.strategy == "mirrored" and spec.accelerator == "cpu":
        return _RUNTIME + state * (distribution.local_workers + 1) + working  # One is for saving.
    if distribution.strategy == "sharded" and spec.accelerator == "cpu":
        return _RUNTIME + 2 * tables + dense * (distribution.local_workers + 1) + working
    return _RUNTIME + state + min(state, SET_ASIDE_BYTES) + working


def state_bytes(architecture: Architecture, layout: OptimizerLayout) -> tuple[int, int]:
    """The weights and slots of the tables, and of the dense variables."""
    dense, sizes = architecture.dense_shapes(), [0, 0]
    for path, shape in architecture.shapes().items():
        settings, size = layout.optimizers[layout.owners[path]], _FLOAT * math.prod(shape)
        sizes[path in dense] += size + slot_bytes(settings, shape, table=path not in dense)
        if path in dense or isinstance(settings, StockSettings):
            sizes[path in dense] += size  # Its gradient is whole.
    return sizes[0], sizes[1]


def floats_an_example(architecture: Architecture) -> int:
    """Of the inputs and of the layers' outputs."""
    dense = architecture.dense_shapes()
    units = sum(shape[-1] for path, shape in dense.items() if path.endswith("/kernel"))
    return max(1, architecture.embedded_width + architecture.numeric + units)


def activation_bytes(architecture: Architecture, batch_size: int) -> int:
    """Of one step. In retrieval, each example also has a score for each other's item."""
    width = floats_an_example(architecture) + batch_size * architecture.task.ranks_items
    return _FLOAT * _LIVE_ACTIVATIONS * batch_size * width


def _working_bytes(architecture: Architecture, batch_size: int) -> int:
    working = activation_bytes(architecture, batch_size)
    more_rows = max(0, EVALUATION_BATCH - batch_size)
    working += _FLOAT * _LIVE_ACTIVATIONS * more_rows * floats_an_example(architecture)
    if architecture.task.ranks_items:  # A vector for each item.
        working += _FLOAT * max((t.rows * t.width for t in architecture.tables.values()), default=0)
    ids = sum(table.rows for table in architecture.tables.values())
    return working + _BYTES_AN_ID * ids


def memory_faults(
    spec: JobSpec, architecture: Architecture, needed: int, limit: int
) -> Iterator[Fault]:
    for name, table in architecture.tables.items():
        if table.rows > MAX_ROWS:
            detail = f"The table {name!r} has more than {MAX_ROWS:,} ids. Raise its min_count."
            yield Fault(("embedding",), detail)
    if needed > limit:
        in_table = _largest(architecture).startswith("tables/")
        mend = _for_tables(spec, architecture) if in_table else "Narrow the model"
        yield Fault(
            ("embedding",) if in_table else ("model",),
            f"The job needs about {spelt(needed)} of memory, {spelt(_RUNTIME)} of it for "
            f"the runtime, and the limit is {spelt(limit)}. {largest_variable(architecture)} "
            f"{mend}, lower "
            "batch_size, choose an optimizer with smaller slots (sm3), or raise "
            "ROWWISE_MEMORY_LIMIT.",
        )


def largest_variable(architecture: Architecture) -> str:
    """A sentence that names it."""
    path = _largest(architecture)
    shape = " × ".join(f"{size:,}" for size in architecture.shapes()[path])
    return f"Its largest variable is {path}, of {shape}."


def _largest(architecture: Architecture) -> str:
    shapes = architecture.shapes()
    return max(shapes, key=lambda path: math.prod(shapes[path]))


def _for_tables(spec: JobSpec, architecture: Architecture) -> str:
    fewer = "keep fewer rows by min_count or vocabulary_size"
    if spec.distribution.strategy != "parameter_server":
        return f"Lower embedding_dim, {fewer}"
    rows = sum(table.rows for table in architecture.tables.values())
    return (
        f"Servers share the tables, but not the {spelt(_BYTES_AN_ID * rows)} that keep track of "
        f"their rows. Raise distribution.servers on a cluster, lower embedding_dim, {fewer}"
    )


def local_cluster_advice(
    spec: JobSpec, architecture: Architecture, layout: OptimizerLayout, limit: int
) -> Iterator[Fault]:
    if (needed := job_bytes(spec, architecture, layout, is_local=True)) > limit:
        yield Fault(
            ("distribution",),
            f"The job will fail on a worker without ROWWISE_CLUSTER: as local processes it needs "
            f"about {spelt(needed)}, and the limit is {spelt(limit)}.",
        )


def spelt(size: int) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size:,} bytes"
