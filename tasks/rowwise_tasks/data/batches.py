"""Batches, read from memory-mapped columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rowwise.models.encoder import Array
from rowwise_tasks.data.order import Rows


class Batch(NamedTuple):
    ids: Array
    """(batch, features) int32: each id's row in its table."""
    numeric: Array
    """(batch, numeric columns) float32, standardized."""
    labels: Array
    """float32: 0 or 1, or a regression's standardized label."""
    size: int
    """How many examples are real. The rest repeat the first, so that all batches have one shape."""


@dataclass(frozen=True)
class Examples:
    ids: Sequence[Array]
    numeric: Sequence[Array]
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows, batch_size: int) -> Batch:
        padded = np.append(rows, np.full(batch_size - len(rows), rows[0]))

        def matrix(columns: Sequence[Array], dtype: type) -> Array:
            values: Array = np.empty((batch_size, len(columns)), dtype)
            for index, column in enumerate(columns):
                values[:, index] = column[padded]
            return values

        ids, numeric = matrix(self.ids, np.int32), matrix(self.numeric, np.float32)
        return Batch(ids, numeric, self.labels[padded], len(rows))

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))), batch_size)
