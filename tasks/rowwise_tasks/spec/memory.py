"""How much memory a job needs, and whether it may have it."""

import math
from collections.abc import Iterator

from rowwise.settings.models import Architecture
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings
from rowwise.settings.parameters import AdagradParameters, AdamParameters
from rowwise.settings.stacks import MAX_ROWS, Layout
from rowwise.settings.stock import StockSettings
from rowwise_tasks.errors import Fault

_FLOAT = 4
_RUNTIME = 1_500_000_000
"""The trainer process with no model: TensorFlow, the compilers, and the heap that it keeps."""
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


def memory_bytes(architecture: Architecture, layout: Layout, batch_size: int) -> int:
    """The trainer's peak, which comes when it trains while a checkpoint is written."""
    dense, state, working = architecture.dense_shapes(), 0, 0
    for path, shape in architecture.shapes().items():
        settings, size = layout.optimizers[layout.owners[path]], _FLOAT * math.prod(shape)
        state += size + slot_bytes(settings, shape, table=path not in dense)
        if path in dense or isinstance(settings, StockSettings):
            working += size  # Its gradient is whole.
    units = sum(shape[-1] for path, shape in dense.items() if path.endswith("/kernel"))
    width = architecture.embedded_width + architecture.numeric + units
    working += _FLOAT * _LIVE_ACTIVATIONS * max(batch_size, EVALUATION_BATCH) * width
    ids = sum(table.rows for table in architecture.tables.values())
    return _RUNTIME + state + min(state, SET_ASIDE_BYTES) + working + _BYTES_AN_ID * ids


def memory_faults(architecture: Architecture, needed: int, limit: int) -> Iterator[Fault]:
    for name, table in architecture.tables.items():
        if table.rows > MAX_ROWS:
            detail = f"The table {name!r} has more than {MAX_ROWS:,} ids. Raise its min_count."
            yield Fault(("embedding",), detail)
    if needed > limit:
        shapes = architecture.shapes()
        largest = max(shapes, key=lambda path: math.prod(shapes[path]))
        in_table = largest.startswith("tables/")
        mend = "Lower embedding_dim or raise min_count" if in_table else "Narrow the model"
        yield Fault(
            ("embedding",) if in_table else ("model",),
            f"The job needs about {_spelt(needed)} of memory, {_spelt(_RUNTIME)} of it for "
            f"TensorFlow, and the limit is {_spelt(limit)}. Its largest variable is {largest}, "
            f"of {' × '.join(f'{size:,}' for size in shapes[largest])}. {mend}, lower "
            "batch_size, choose an optimizer with smaller slots (sm3), or raise "
            "ROWWISE_MEMORY_LIMIT.",
        )


def _spelt(size: int) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size:,} bytes"
