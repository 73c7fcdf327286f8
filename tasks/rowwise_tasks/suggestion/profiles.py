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
_JUDGED_CELLS = 2000


class Strays(NamedTuple):
    """The cells of a column that are not numbers, among those that were judged."""

    share: float
    distinct: int


@dataclass(frozen=True)
class Profile:
    name: str
    texts: pa.Array
    """Blank where a cell is missing. The ids of a list are joined."""
    numbers: Array | None
    """NaN where a cell is missing. None unless all the others are numbers."""
    is_list: bool
    why_no_numbers: str = ""
    """What a job would say of the column as numbers, if some of its cells are numbers."""
    first_blank: str = ""
    """For the label, the file and line of its first blank cell."""

    @property
    def filled(self) -> pa.Array:
        has_value = (
            pc.not_equal(self.texts, "") if self.numbers is None else ~np.isnan(self.numbers)
        )
        return self.texts.filter(has_value)

    @cached_property
    def distinct(self) -> int:
        return pc.count_distinct(self.filled).as_py()

    @property
    def present(self) -> Array:
        assert self.numbers is not None
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def is_whole(self) -> bool:
        return self.numbers is not None and bool(np.all(self.present % 1 == 0))

    @cached_property
    def strays(self) -> Strays:
        judged = evenly(self.filled, _JUDGED_CELLS)
        found = [text for text in judged if not is_amount(text)]
        return Strays(len(found) / max(1, len(judged)), len(set(found)))

    def share_like(self, pattern: str) -> float:
        filled = self.filled
        return pc.match_substring_regex(filled, pattern).true_count / max(1, len(filled))

    def pieces(self, separator: str) -> int:
        """How many distinct ids it has, if its cells are split there."""
        split = pc.list_flatten(
            pc.split_pattern(self.filled, LIST_JOINT if self.is_list else separator)
        )
        return pc.count_distinct(split).as_py()


def evenly(texts: pa.Array, count: int) -> list[str]:
    """About so many of these, from start to end."""
    return texts[:: 1 + len(texts) // count].to_pylist()
