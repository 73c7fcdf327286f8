"""Pads arrays to a few sizes, since XLA compiles anew for each shape."""

import numpy as np

from rowwise.arrays import Array, power_of_two_above

NO_ROW = 2**31 - 1
"""A row past the end of any table. XLA reads the last row in its place, and drops writes to it."""


def padded(values: Array, size: int, padding: float = 0, dtype: type | None = None) -> Array:
    """The values, followed by `padding` along the first axis up to this size."""
    result: Array = np.full((size, *values.shape[1:]), padding, dtype or values.dtype)
    result[: len(values)] = values
    return result


def padded_size(count: int, most: int = NO_ROW) -> int:
    """The first power of two that holds `count`, from 1,024 up, or else `most` if that is less."""
    return min(power_of_two_above(max(count, 1024)), most)


def padded_rows(rows: Array, table_rows: int) -> Array:
    """Distinct row numbers of a table, padded with `NO_ROW`."""
    return padded(rows, padded_size(len(rows), table_rows), NO_ROW, np.int32)
