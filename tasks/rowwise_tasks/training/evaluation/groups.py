"""Divides held-out rows by the values of a column, for GAUC and for the metrics of segments."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.vocabulary import Vocabulary
from rowwise_tasks.data import ids
from rowwise_tasks.data.parsed import Parsed

MOST_SEGMENTS = 50
_LONGEST_VALUE = 200


class Groups(NamedTuple):
    """A column's distinct values, and each row's index among them, which is -1 for a blank."""

    values: Vocabulary
    numbers: Array

    @classmethod
    def of(cls, rows: Parsed, index: int) -> Self:
        """Read one of the columns of `Data.groupings`."""
        values = ids.vocabulary_of(rows.column(field := f"group_{index}"))
        pieces = ids.rows_by_piece(values, rows.column(field), respell=False)
        return cls(values, np.concatenate([own for _, own in pieces]) - 1)

    def segments(self) -> Iterator[tuple[str | None, Array]]:
        """Yield the most common values with masks of their rows, and then None with any others."""
        counts = np.bincount(self.numbers + 1)
        common = (
            np.argsort(-counts, kind="stable")[: min(MOST_SEGMENTS, np.count_nonzero(counts))] - 1
        )
        for number in common.tolist():
            text = self.values[number].decode() if number >= 0 else ""
            yield text[:_LONGEST_VALUE], self.numbers == number
        if (others := ~np.isin(self.numbers, common)).any():
            yield None, others
