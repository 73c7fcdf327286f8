"""Sorts what a batch reads by row, so that each row's gradients lie together."""

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise_tasks.training.runtimes.tensorflow.kernels.compiling import kernel
from rowwise_tasks.training.step.stack_ids import bag_numbers

_DIGIT_BITS = 11
_DIGITS = 1 << _DIGIT_BITS


def by_row(bags: Bags) -> tuple[Array, Array]:
    """Return the sorted keys `row << 32 | position`, and each position's bag."""
    return sorted_keys(bags.ids), bag_numbers(bags)


@kernel
def sorted_keys(rows: Array) -> Array:
    """Return the keys `row << 32 | position`, sorted.

    It is a radix sort, since NumPy's takes eight times as long on some CPUs.
    """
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
