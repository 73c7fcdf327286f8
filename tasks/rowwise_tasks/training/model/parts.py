"""Locates a logical weight or slot, such as `tables/users/embeddings`, within a variable."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rowwise.arrays import Array, power_of_two_below
from rowwise.backends.portable import Variable
from rowwise.settings.optimizers import Shape
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices

_SLICE_BYTES = 8 << 20


class Source(Protocol):
    """Weights and slots by their logical names: a checkpoint, or the initial weights."""

    def __call__(self, name: str, out: Array, /) -> object:
        """Write the value into the array."""

    def runs(self, name: str, /) -> Iterator[tuple[Array, Array]]:
        """Yield a table's row numbers and their values, a few megabytes at a time."""


def rows_per_slice(shape: Sequence[int]) -> int:
    """Return how many rows of a table to copy at once.

    It is a power of two, so that a slice needs no padding.
    """
    return power_of_two_below(_SLICE_BYTES // (4 * math.prod(shape[1:])))


class Part(NamedTuple):
    """Where a logical weight or slot lies: in some rows of a variable, or in all of it."""

    variable: Variable
    rows: slice | None = None
    """The rows of the variable that it takes, or None if it is not stored by table row."""
    stack_index: int | None = None
    """The stack whose looked-up rows are the only ones that change, or None."""

    @property
    def shape(self) -> Shape:
        """The shape of the logical weight or slot."""
        shape = tuple(self.variable.shape)
        return shape if self.rows is None else (self.rows.stop - self.rows.start, *shape[1:])

    @property
    def dtype(self) -> str:
        """The type of its elements."""
        return self.variable.dtype

    def memory(self) -> Array:
        """Return a view of the value in the host's memory. Drop it before the next step."""
        whole = runtime.view(self.variable)
        return whole if self.rows is None else whole[self.rows]


@dataclass(frozen=True)
class DeviceTable:
    """A table on a device. Indexing it with row numbers copies those rows alone to the host."""

    part: Part
    devices: Devices

    @property
    def shape(self) -> Shape:
        """The table's shape."""
        return self.part.shape

    def __getitem__(self, rows: Array) -> Array:
        assert self.part.rows
        values = np.empty((len(rows), *self.shape[1:]), self.part.dtype)
        count = min(rows_per_slice(self.shape), self.part.variable.shape[0])
        for first in range(0, len(rows), count):
            some = self.part.rows.start + rows[first : first + count]
            values[first : first + count] = self.devices.read_rows(self.part.variable, some)
        return values
