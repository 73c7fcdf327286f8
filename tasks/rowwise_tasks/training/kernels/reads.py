"""What a batch reads from one stack, in the form that the kernels take."""

from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np

from rowwise.embedding.lookups import Reader
from rowwise.models.numbers import Array
from rowwise_tasks.data.batches import Bags

_DIGIT_BITS = 11
_DIGITS = 1 << _DIGIT_BITS


class Reads(NamedTuple):
    """Bags of a stack's rows, feature by feature. A single id is a bag of one."""

    rows: Array
    weights: Array
    starts: Array
    """Where each bag starts in `rows`, and then the end."""
    shape: tuple[int, int]
    """The number of examples and of features."""

    def by_row(self) -> tuple[Array, Array]:
        """`row << 32 | position` in order, and `bags`."""
        return sorted_keys(self.rows), self.bags()

    def bags(self) -> Array:
        """Each position's bag, counted by example first."""
        places = _counting(self.shape[0] * self.shape[1]).reshape(self.shape).T.ravel()
        return np.repeat(places, np.diff(self.starts))


def reads_of(ids: Array | Bags, reader: Reader) -> Reads:
    features, first_rows = list(reader.features), np.array(reader.first_rows, np.int32)
    if not isinstance(ids, Bags):
        rows = (ids.T[features] + first_rows[:, None]).ravel()
        starts = _counting(len(rows) + 1)
        return Reads(rows, np.ones(len(rows), np.float32), starts, (len(ids), len(features)))
    ends = np.cumsum(ids.lengths.sum(axis=1))[:-1]
    each_ids, each_weights = np.split(ids.ids, ends), np.split(ids.weights, ends)
    return Reads(
        np.concatenate(
            [each_ids[f] + first for f, first in zip(features, first_rows, strict=True)]
        ),
        np.concatenate([each_weights[f] for f in features]),
        np.cumsum(np.append(0, ids.lengths[features]), dtype=np.int32),
        (ids.lengths.shape[1], len(features)),
    )


@lru_cache(maxsize=16)
def _counting(size: int) -> Array:
    return np.arange(size, dtype=np.int32)


@numba.njit(nogil=True)
def sorted_keys(rows: Array) -> Array:
    """`row << 32 | position`, by a radix sort. NumPy's takes eight times as long on some CPUs."""
    keys, spare = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    highest = 0
    for position in range(len(rows)):
        keys[position] = np.int64(rows[position]) << 32 | position
        highest = max(highest, rows[position])
    shift = 32
    while highest >> shift - 32:
        starts = np.zeros(_DIGITS, np.uint64)
        for key in keys:
            starts[key >> shift & _DIGITS - 1] += 1
        total = np.uint64(0)
        for index in range(_DIGITS):
            starts[index], total = total, total + starts[index]
        for key in keys:
            digit = key >> shift & _DIGITS - 1
            spare[starts[digit]] = key
            starts[digit] += 1
        keys, spare, shift = spare, keys, shift + _DIGIT_BITS
    return keys
