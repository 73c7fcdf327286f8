"""Estimates the GPU or TPU memory that a job needs, and checks that a worker's devices have it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rowwise.arrays import power_of_two_above, power_of_two_below
from rowwise.families.architecture import Architecture
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.order import BLOCK_ROWS
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.workers import Device
from rowwise_tasks.validation import accelerators, memory
from rowwise_tasks.validation.memory import format_bytes

WINDOW_BYTES = 32 << 20
"""The largest size of a window, the batches that go to a device together, unless one batch is
larger."""
WINDOWS_IN_FLIGHT = 3
RANKED_USERS, RANKED_ITEMS = 512, 1 << 17
"""The shape of the block of scores that one top-k call ranks."""

_EVALUATED_FLOATS = 1 << 25
_MOST_EVALUATED_ROWS = 1 << 16
_BYTES_A_ROW = 8
"""The scratch memory for each table row, by which a step finds repeated ids."""
_COPIES_OF_LOOKUPS = 6
"""A step holds its rows, their slots, their gradients, and those again as 64-bit integers."""
_COPIES_IN_SCORING = 4


def evaluation_batch(architecture: Architecture, accelerator: str, ids_per_bag: float = 1) -> int:
    """Return how many rows to score in one call: a power of two, and at least one block."""
    most = memory.EVALUATION_BATCH if accelerator == "cpu" else _MOST_EVALUATED_ROWS
    rows = min(_EVALUATED_FLOATS // _floats_an_example(architecture, ids_per_bag), most)
    return power_of_two_below(max(rows, BLOCK_ROWS))


def _looked_up_floats(architecture: Architecture, ids_per_bag: float) -> int:
    """Return how many floats one example looks up.

    A step pads every bag to the power of two that holds the fullest one.
    """
    return architecture.embedded_width * power_of_two_above(math.ceil(ids_per_bag))


def _floats_an_example(architecture: Architecture, ids_per_bag: float) -> int:
    pooled = memory.floats_an_example(architecture) - architecture.embedded_width
    return max(1, pooled + _looked_up_floats(architecture, ids_per_bag))


def smallest_memory(devices: Sequence[Device]) -> int | None:
    """Return the memory of the smallest device in bytes, or None if no device reports any."""
    return min(filter(None, (device["memory_bytes"] for device in devices)), default=None)


@dataclass(frozen=True)
class Need:
    """An estimate of what a job needs on each of the devices that one worker would give it."""

    spec: JobSpec
    architecture: Architecture
    layout: OptimizerLayout
    devices: Sequence[Device]
    on_sparsecore: bool = False
    ids_per_bag: float = 1
    """The mean number of ids in a bag. Only the trainer has counted them, so validation assumes
    1."""

    @cached_property
    def state_bytes(self) -> int:
        """The size of the weights and slots on one device."""
        tables, dense = memory.state_bytes(self.architecture, self.layout)
        tables += _BYTES_A_ROW * sum(table.rows for table in self.architecture.tables.values())
        strategy = self.spec.distribution.strategy
        if strategy == "parameter_server":
            return dense
        is_divided = strategy == "sharded" or self.on_sparsecore
        count = accelerators.devices_asked(self.spec) or len(self.devices) or 1
        return dense + (-(-tables // count) if is_divided else tables)

    @cached_property
    def working_bytes(self) -> int:
        """The size of the batches and activations of a step or an evaluation, whichever is more."""
        architecture, batch_size = self.architecture, self.spec.training.batch_size
        step = memory.activation_bytes(architecture, batch_size)
        step += (
            4 * _COPIES_OF_LOOKUPS * batch_size * _looked_up_floats(architecture, self.ids_per_bag)
        )
        evaluation = 4 * 2 * RANKED_USERS * RANKED_ITEMS
        if not architecture.task.ranks_items:
            rows = evaluation_batch(architecture, self.spec.accelerator, self.ids_per_bag)
            evaluation = (
                4 * _COPIES_IN_SCORING * rows * _floats_an_example(architecture, self.ids_per_bag)
            )
        return max(step + WINDOWS_IN_FLIGHT * WINDOW_BYTES, evaluation)

    @property
    def total_bytes(self) -> int:
        """The peak on one device."""
        return self.state_bytes + self.working_bytes

    @property
    def fits(self) -> bool:
        """Whether the smallest device has enough memory. It is assumed to if none reports any."""
        available = smallest_memory(self.devices)
        return available is None or self.total_bytes <= available

    def explain(self) -> str:
        """Return sentences that give the sizes, and the ways to make the job smaller."""
        kind, available = self.spec.accelerator.upper(), smallest_memory(self.devices)
        has = f", and a {kind} there has {format_bytes(available)} free" if available else ""
        ways = "Lower embedding_dim or batch_size, keep fewer rows by min_count or vocabulary_size"
        spread = (
            "give it more devices"
            if self.spec.distribution.strategy == "sharded"
            else "split the tables over several devices with distribution.strategy 'sharded'"
        )
        return (
            f"The job needs about {format_bytes(self.total_bytes)} on each device: "
            f"{format_bytes(self.state_bytes)} of weights and slots and "
            f"{format_bytes(self.working_bytes)} to work in{has}. "
            f"{memory.largest_variable(self.architecture)} {ways}, choose an "
            f"optimizer with smaller slots (sm3), or {spread}."
        )


def check_against(
    workers: Sequence[Sequence[Device]],
    spec: JobSpec,
    architecture: Architecture,
    layout: OptimizerLayout,
) -> tuple[int, list[str]]:
    """Check a job against each live worker's devices.

    Returns:
        The bytes that the job needs on a device, and a warning if some workers are too small.

    Raises:
        Invalid: If the job fits none of the workers.
    """
    on_sparsecore, count = (
        accelerators.wants_sparsecore(spec, architecture),
        accelerators.devices_asked(spec),
    )
    needs = [Need(spec, architecture, layout, x[:count], on_sparsecore) for x in workers or [[]]]
    too_small = [need for need in needs if not need.fits]
    kind, warnings = spec.accelerator, []
    if len(too_small) == len(needs):
        nearest = min(
            too_small, key=lambda need: need.total_bytes - (smallest_memory(need.devices) or 0)
        )
        detail = f"The job fits no {kind} worker that is running. {nearest.explain()}"
        raise Invalid([Fault(("accelerator",), detail)])
    if too_small:
        detail = f"The job will fail on {len(too_small)} of the {len(needs)} {kind} workers."
        warnings.append(str(Fault(("accelerator",), f"{detail} {too_small[0].explain()}")))
    return min(need.total_bytes for need in needs), warnings
