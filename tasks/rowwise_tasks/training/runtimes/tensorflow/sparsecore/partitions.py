"""The limits on a SparseCore's ids, which are fixed when its step is compiled.

Each core takes a run of a batch's bags, and sends each id to the core that holds its row: of n
cores, the one numbered row mod n. A partition is what one core sends to one other.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from rowwise.arrays import Array

_HEADROOM = 1.25
_GRAIN = 8


class Limits(NamedTuple):
    """How many ids a batch may have for one stack.

    Attributes:
        ids: The most ids in a partition.
        unique_ids: The most distinct ids in a partition.
        ids_per_bag: The most ids in a bag.
    """

    ids: int
    unique_ids: int
    ids_per_bag: int

    @classmethod
    def needed(cls, rows: Array, lengths: Array, cores: int) -> Self:
        """Return the smallest limits that allow one batch.

        `rows` has its bags end to end, and `lengths` their sizes. The number of bags must be a
        multiple of `cores`.
        """
        bags = np.repeat(np.arange(len(lengths)), lengths)
        partition = bags // (len(lengths) // cores) * cores + rows % cores
        _, sent = np.unique(bags << 32 | rows, return_index=True)  # A bag's repeats go as one.
        distinct = np.unique(partition << 32 | rows) >> 32
        counts = np.bincount(partition[sent]), np.bincount(distinct), lengths
        return cls(*(int(each.max(initial=1)) for each in counts))

    @classmethod
    def covering(cls, needs: Iterable[Self]) -> Self:
        """Return limits that cover all these needs, with headroom for fuller batches."""
        most = np.max(list(needs), axis=0) * _HEADROOM
        return cls(*(_GRAIN * int(np.ceil(each / _GRAIN)) for each in most))

    def allow(self, needed: Self) -> bool:
        """Return whether a batch with these needs is within the limits."""
        return all(limit >= need for limit, need in zip(self, needed, strict=True))
