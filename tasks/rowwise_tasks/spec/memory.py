"""How much memory a job needs, and whether it may have it."""

import math
from collections.abc import Iterator

from rowwise.settings.models import Architecture
from rowwise.settings.optimizers import OptimizerSettings
from rowwise.settings.stacks import MAX_ROWS, Layout, plan_stacks
from rowwise.settings.stock import StockSettings
from rowwise_tasks.errors import Fault

_FLOAT = 4
_RUNTIME = 1 << 30
"""The trainer process with no model: Python, TensorFlow and the compiled step."""
_BYTES_AN_ID = 32
_LIVE_ACTIVATIONS = 6
EVALUATION_BATCH = 2048


def memory_bytes(architecture: Architecture, layout: Layout, batch_size: int) -> int:
    def with_slots(settings: OptimizerSettings, shape: tuple[int, ...], table: bool) -> int:
        slots = settings.slots(shape, table=table).values()
        return math.prod(shape) + sum(math.prod(slot.shape) for slot in slots)

    dense = architecture.dense_shapes()
    floats = sum(
        with_slots(layout.optimizers[layout.owners[path]], shape, table=False) + math.prod(shape)
        for path, shape in dense.items()
    )
    stacks = plan_stacks(architecture, layout)
    for stack in stacks:
        settings = layout.optimizers[stack.owner]
        floats += with_slots(settings, stack.shape, table=True)
        if isinstance(settings, StockSettings):
            floats += math.prod(stack.shape)  # Its gradient is a whole table.
    # On a restore, a stack's slot is read table by table, joined, and then copied in.
    floats += 3 * max((math.prod(stack.shape) for stack in stacks), default=0)
    units = sum(shape[-1] for path, shape in dense.items() if path.endswith("/kernel"))
    width = architecture.embedded_width + architecture.numeric + units
    floats += _LIVE_ACTIVATIONS * max(batch_size, EVALUATION_BATCH) * width
    ids = sum(table.rows for table in architecture.tables.values())
    return _RUNTIME + _FLOAT * floats + _BYTES_AN_ID * ids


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
