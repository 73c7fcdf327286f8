"""What the sampled cells of one column show about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise_tasks.data.amounts import is_amount

LIST_JOINT = "\x1f"
"""Joins the elements of a list cell into one text."""
_JUDGED_CELLS = 2000


class Strays(NamedTuple):
    """The cells of a column that are not numbers: their share, and how many distinct ones."""

    share: float
    distinct: int


@dataclass(frozen=True)
class Profile:
    """The sampled cells of one column, and statistics of them."""

    name: str
    texts: pa.Array
    """The cells as text, blank where one is missing. The ids of a list are joined by
    `LIST_JOINT`."""
    numbers: Array | None
    """The cells as numbers, with NaN where one is missing, or None unless all the others are
    numbers."""
    is_list: bool
    why_no_numbers: str = ""
    """The error that a job would give for the column as numbers, if some of its cells are
    numbers."""
    first_blank: str = ""
    """For the label, the file and line of its first blank cell."""

    @property
    def filled(self) -> pa.Array:
        """The texts of the cells that are not missing."""
        has_value = (
            pc.not_equal(self.texts, "") if self.numbers is None else ~np.isnan(self.numbers)
        )
        return self.texts.filter(has_value)

    @cached_property
    def distinct(self) -> int:
        """The number of distinct texts among the cells that are not missing."""
        return pc.count_distinct(self.filled).as_py()

    @property
    def present(self) -> Array:
        """The numbers that are not missing. The column must be numeric."""
        assert self.numbers is not None
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def is_whole(self) -> bool:
        """Whether the column holds only whole numbers."""
        return self.numbers is not None and bool(np.all(self.present % 1 == 0))

    @cached_property
    def strays(self) -> Strays:
        """The cells that are not numbers, judged from an even sample."""
        judged = evenly(self.filled, _JUDGED_CELLS)
        others = [text for text in judged if not is_amount(text)]
        return Strays(len(others) / max(1, len(judged)), len(set(others)))

    def share_like(self, pattern: str) -> float:
        """Return the share of the filled cells in which a regular expression finds a match."""
        filled = self.filled
        return pc.match_substring_regex(filled, pattern).true_count / max(1, len(filled))

    def pieces(self, separator: str) -> int:
        """Return how many distinct ids the column has if its cells are split at `separator`."""
        split = pc.list_flatten(
            pc.split_pattern(self.filled, LIST_JOINT if self.is_list else separator)
        )
        return pc.count_distinct(split).as_py()


def evenly(texts: pa.Array, count: int) -> list[str]:
    """Return up to `count` texts, evenly spaced from start to end."""
    return texts[:: 1 + len(texts) // count].to_pylist()
