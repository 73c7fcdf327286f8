"""Pads arrays to a few sizes, since XLA compiles anew for each shape."""

import numpy as np

from rowwise.arrays import Array, power_of_two_above

NO_ROW = 2**31 - 1
"""A row past the end of any table. XLA reads the last row in its place, and drops writes to it."""


def padded(values: Array, size: int, padding: float = 0, dtype: type | None = None) -> Array:
    """Return the values, extended with `padding` along the first axis to this size."""
    result: Array = np.full((size, *values.shape[1:]), padding, dtype or values.dtype)
    result[: len(values)] = values
    return result


def padded_size(count: int, most: int = NO_ROW) -> int:
    """Return the smallest power of two that holds `count`, at least 1,024 and at most `most`."""
    return min(power_of_two_above(max(count, 1024)), most)


def padded_rows(rows: Array, table_rows: int) -> Array:
    """Pad a table's distinct row numbers with `NO_ROW`, to one of a few lengths."""
    return padded(rows, padded_size(len(rows), table_rows), NO_ROW, np.int32)
