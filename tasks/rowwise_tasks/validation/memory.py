"""Estimates the main memory that a job needs, and checks it against the limit."""

import math
from collections.abc import Iterator

from rowwise.families.architecture import MAX_ROWS, Architecture
from rowwise.inference.trees import statistics_width
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings
from rowwise.settings.parameters import AdagradParameters, AdamParameters
from rowwise.settings.stock import StockSettings
from rowwise_tasks.config import ClusterSpec
from rowwise_tasks.spec.job import JobSpec

_FLOAT = 4
_RUNTIME = 1_500_000_000
"""The bytes of a trainer process with no model: its runtime, the compilers, and the heap that it
keeps."""
_NODE = 600_000_000
"""The bytes of one process of a local cluster, with no model."""
_BYTES_AN_ID = 32
_BYTES_A_TREE_CELL = 60
_LIVE_ACTIVATIONS = 6
EVALUATION_BATCH = 2048
_STATE_PER_BYTE_TO_SAVE, _BYTES_A_ROW_TO_SAVE = 16, 24
"""Saving takes memory for the digest's checksums, and to find the rows that are set aside."""
_COMPARED = {
    "sm3": SM3Settings(),
    "sparse_adagrad": AdagradParameters(0.1),
    "sparse_adam": AdamParameters(0.1),
}


def slot_bytes(settings: OptimizerSettings, shape: Shape, *, table: bool) -> int:
    """Return the size of the slots that an optimizer keeps for one variable."""
    slots = settings.slots(shape, table=table).values()
    return _FLOAT * sum(math.prod(slot.shape) for slot in slots)


def slot_bytes_by_type(table: Shape) -> dict[str, int]:
    """Return the size of a table's slots under each of the common optimizers."""
    return {name: slot_bytes(settings, table, table=True) for name, settings in _COMPARED.items()}


def job_bytes(
    spec: JobSpec,
    architecture: Architecture,
    layout: OptimizerLayout,
    cluster: ClusterSpec | None = None,
    is_local: bool = False,
) -> int:
    """Estimate a job's peak memory on one machine.

    With parameter servers, one machine holds one server's share of the tables, unless the cluster
    `is_local`. Only the worker knows that, and which `cluster` it has.
    """
    distribution, tables, dense = spec.distribution, *state_bytes(architecture, layout)
    working = _working_bytes(architecture, spec.training.batch_size)
    if spec.trees:
        working += _statistics_bytes(architecture) * (2 if spec.trees.all_rows else 1)
    state = tables + dense
    if distribution.strategy == "parameter_server":
        servers = len(cluster.ps) if cluster else distribution.servers or 1
        nodes = _NODE * (distribution.local_workers + servers) if is_local else 0
        return _RUNTIME + nodes + dense + (tables if is_local else tables // servers) + working
    if distribution.strategy == "mirrored" and spec.accelerator == "cpu":
        return _RUNTIME + state * (distribution.local_workers + 1) + working  # One is for saving.
    if distribution.strategy == "sharded" and spec.accelerator == "cpu":
        return _RUNTIME + 2 * tables + dense * (distribution.local_workers + 1) + working
    rows = sum(table.rows for table in architecture.tables.values())
    saving = max(state // _STATE_PER_BYTE_TO_SAVE, _BYTES_A_ROW_TO_SAVE * rows)
    return _RUNTIME + state + saving + working


def state_bytes(architecture: Architecture, layout: OptimizerLayout) -> tuple[int, int]:
    """Return the size of the weights and slots, for the tables and for the dense variables."""
    dense, sizes = architecture.dense_shapes(), [0, 0]
    for path, shape in architecture.shapes().items():
        settings, size = layout.optimizers[layout.owners[path]], _FLOAT * math.prod(shape)
        sizes[path in dense] += size + slot_bytes(settings, shape, table=path not in dense)
        if path in dense or isinstance(settings, StockSettings):
            sizes[path in dense] += size  # Its gradient is as large as the variable.
    return sizes[0], sizes[1]


def floats_an_example(architecture: Architecture) -> int:
    """Return the number of floats in one example's inputs and layer outputs."""
    dense = architecture.dense_shapes()
    units = sum(shape[-1] for path, shape in dense.items() if path.endswith("/kernel"))
    looked_up = sum(architecture.tables[table].width for table in architecture.lookups)
    positions = architecture.history if architecture.family.needs_history else 0
    units *= max(1, positions)  # Such a family runs its layers at each position of the history.
    return max(1, looked_up + architecture.numeric + units + positions**2)


def activation_bytes(architecture: Architecture, batch_size: int) -> int:
    """Return the size of one step's activations.

    In retrieval, each example also has a score for every item in the batch.
    """
    candidates = batch_size * (1 + architecture.sampling.uniform) * architecture.task.ranks_items
    width = floats_an_example(architecture) + candidates * (architecture.described_history or 1)
    return _FLOAT * _LIVE_ACTIVATIONS * batch_size * width


def _working_bytes(architecture: Architecture, batch_size: int) -> int:
    """Return the memory for activations, evaluation and the ids of the tables' rows."""
    working = activation_bytes(architecture, batch_size)
    more_rows = max(0, EVALUATION_BATCH - batch_size)
    working += _FLOAT * _LIVE_ACTIVATIONS * more_rows * floats_an_example(architecture)
    if architecture.task.ranks_items:  # A vector for each item.
        working += _FLOAT * max((t.rows * t.width for t in architecture.tables.values()), default=0)
    ids = sum(table.rows for table in architecture.tables.values())
    return working + _BYTES_AN_ID * ids


def tree_growing_bytes(spec: JobSpec, train_rows: int) -> int:
    """Estimate the memory that growing a spec's trees adds, from the size of its training files."""
    columns = len(spec.embedding.table_of) + len(spec.data.numeric)
    rows = min(train_rows, spec.trees.most_rows(columns)) if spec.trees else 0
    return _BYTES_A_TREE_CELL * rows * columns


def _statistics_bytes(architecture: Architecture) -> int:
    """Return the size of the numbers that describe each id to the trees."""
    columns = (column.name for column in architecture.signature.ids if not column.length)
    rows = sum(architecture.tables[architecture.features[name]].rows for name in columns)
    return _FLOAT * rows * statistics_width(len(architecture.task.labels))


def memory_faults(
    spec: JobSpec, architecture: Architecture, needed: int, limit: int
) -> Iterator[Fault]:
    """Yield a fault if a table has too many rows, or the `needed` bytes exceed the `limit`."""
    for name, table in architecture.tables.items():
        if table.rows > MAX_ROWS:
            detail = f"The table {name!r} has more than {MAX_ROWS:,} ids. Raise its min_count."
            yield Fault(("embedding",), detail)
    if needed > limit:
        in_table = _largest(architecture).startswith("tables/")
        remedy = _remedy_for_tables(spec, architecture) if in_table else "Narrow the model"
        remedy += ", lower trees.max_rows" * bool(spec.trees)
        yield Fault(
            ("embedding",) if in_table else ("model",),
            f"The job needs about {format_bytes(needed)} of memory, {format_bytes(_RUNTIME)} of it "
            f"for the runtime, and the limit is {format_bytes(limit)}. "
            f"{largest_variable(architecture)} "
            f"{remedy}, lower batch_size, choose an optimizer with smaller slots (sm3), or raise "
            "ROWWISE_MEMORY_LIMIT.",
        )


def largest_variable(architecture: Architecture) -> str:
    """Return a sentence that names the model's largest variable and its shape."""
    path = _largest(architecture)
    shape = " × ".join(f"{size:,}" for size in architecture.shapes()[path])
    return f"Its largest variable is {path}, of {shape}."


def _largest(architecture: Architecture) -> str:
    shapes = architecture.shapes()
    return max(shapes, key=lambda path: math.prod(shapes[path]))


def _remedy_for_tables(spec: JobSpec, architecture: Architecture) -> str:
    fewer = "keep fewer rows by min_count or vocabulary_size"
    if spec.distribution.strategy != "parameter_server":
        return f"Lower embedding_dim, {fewer}"
    rows = sum(table.rows for table in architecture.tables.values())
    return (
        f"Servers share the tables, but not the {format_bytes(_BYTES_AN_ID * rows)} that keep "
        "track of their rows. Raise distribution.servers on a cluster, lower embedding_dim, "
        f"{fewer}"
    )


def local_cluster_advice(
    spec: JobSpec, architecture: Architecture, layout: OptimizerLayout, limit: int
) -> Iterator[Fault]:
    """Yield a warning if the job would not fit on one machine as a local cluster."""
    if (needed := job_bytes(spec, architecture, layout, is_local=True)) > limit:
        yield Fault(
            ("distribution",),
            "The job will fail on a worker without ROWWISE_CLUSTER: as local processes it needs "
            f"about {format_bytes(needed)}, and the limit is {format_bytes(limit)}. Run it on a "
            "cluster, or raise ROWWISE_MEMORY_LIMIT.",
        )


def format_bytes(size: int) -> str:
    """Format a number of bytes for a message."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size:,} bytes"
