"""Operations on NumPy arrays of ids, which encoding, inference and training share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def spans(starts: Array, lengths: Array) -> Array:
    """Concatenate the ranges that begin at `starts` and have these `lengths`."""
    lengths = lengths.ravel()
    return np.repeat(starts.ravel() - starts_of(lengths), lengths) + np.arange(lengths.sum())


def starts_of(lengths: Array) -> Array:
    """Return where each run begins, if runs of these lengths lie end to end in row-major order."""
    return (np.cumsum(lengths, dtype=np.int64) - lengths.ravel()).reshape(lengths.shape)


def distinct(ids: Array) -> Array:
    """Return the distinct values of non-negative ids, in order. It sorts `ids` in place."""
    ids.sort()
    return ids[_is_first(ids)]


def distinct_with_inverse(ids: Array) -> tuple[Array, Array]:
    """Return the distinct values of non-negative int32 ids, and each id's index among them.

    This is `np.unique(ids, return_inverse=True)` in half the time, since it sorts each id and
    its position as one 64-bit word, with no argsort.
    """
    packed = np.sort(ids.ravel().astype(np.int64) << 32 | np.arange(ids.size))
    ordered = (packed >> 32).astype(np.int32)
    is_first, inverse = _is_first(ordered), np.empty(ids.size, np.int32)
    inverse[packed & 0xFFFFFFFF] = np.cumsum(is_first, dtype=np.int32) - 1
    return ordered[is_first], inverse.reshape(ids.shape)


def power_of_two_above(count: int) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << max(int(count) - 1, 0).bit_length()


def power_of_two_below(count: int) -> int:
    """Return the largest power of two that is at most `count`, or 1."""
    return 1 << max(int(count), 1).bit_length() - 1


def _is_first(ordered: Array) -> Array:
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first
