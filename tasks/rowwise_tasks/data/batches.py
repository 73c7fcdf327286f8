"""Batches, read from memory-mapped columns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rowwise.models.encoder import Array
from rowwise_tasks.data.order import RowOrder, Rows

_BATCHES_AT_ONCE = 64
_ROWS_AT_ONCE = 1 << 16


class Bags(NamedTuple):
    """Any number of ids for each feature and example, end to end, feature by feature."""

    ids: Array
    """int32: each id's row in its table."""
    weights: Array
    """float32: a bag's activation is the sum of its rows, each times its weight."""
    lengths: Array
    """(features, batch) int32."""


class Batch(NamedTuple):
    ids: Array | Bags
    """Bags, or else (batch, features) int32: each id's row in its table."""
    numeric: Array
    """(batch, numeric columns) float32, standardized."""
    labels: Array
    """float32: 0 or 1, or a regression's standardized label."""
    size: int
    """How many examples are real. The rest repeat the first, so that all batches have one shape."""

    @property
    def shares(self) -> Array:
        """Each example's part in the batch's loss."""
        shares = np.zeros(len(self.labels), np.float32)
        shares[: self.size] = 1 / self.size
        return shares


@dataclass(frozen=True)
class Examples:
    ids: Sequence[Array]
    numeric: Sequence[Array]
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, batches: Sequence[Rows], batch_size: int) -> Iterator[Batch]:
        """Reading several at once visits each column once, while the processor has it cached."""
        padded = np.stack([np.append(r, np.full(batch_size - len(r), r[0])) for r in batches])

        def by_batch(columns: Sequence[Array], dtype: type) -> Array:
            values: Array = np.empty((len(columns), *padded.shape), dtype)
            for index, column in enumerate(columns):
                values[index] = column.take(padded)
            return values.transpose(1, 2, 0)

        ids, numeric = by_batch(self.ids, np.int32), by_batch(self.numeric, np.float32)
        return map(Batch, ids, numeric.copy(), self.labels[padded], map(len, batches))

    def shuffled(self, order: RowOrder, step: int) -> Iterator[Batch]:
        """The batches of this step and of all later ones."""
        batch_size = min(order.batch_size, len(self))
        count = max(1, min(_BATCHES_AT_ONCE, _ROWS_AT_ONCE // batch_size))
        for first in itertools.count(step, count):
            yield from self.take([order.batch(first + i) for i in range(count)], batch_size)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self), batch_size):
            yield from self.take([np.arange(start, min(start + batch_size, len(self)))], batch_size)
