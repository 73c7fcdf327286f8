"""Random numbers for a training step, as a hash of each example's key.

They need no state, so a restored job draws what an unbroken one does. They are also the same on
every backend, and however a batch is divided among devices.
"""

import math
import zlib
from typing import Any

_MULTIPLIERS = 0x7FEB352D, 0x846CA68B - 2**32  # Those of Wellons' "lowbias32" hash.
_BITS_KEPT = 24
"""The bits of a hash that become a number, which are as many as a float32 holds exactly."""


def uniform(ops: Any, key: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return float32 numbers from 0 to below 1, of shape (batch, *shape).

    Args:
        ops: `keras.ops`.
        key: An int32 for each example.
        shape: The shape of one example's numbers.
        name: Names the draw. Different names give independent numbers.
    """
    salted = _mix(ops, ops.bitwise_xor(key, zlib.crc32(name.encode()) >> 1))
    hashes = _mix(ops, salted[:, None] + ops.arange(math.prod(shape), dtype="int32"))
    numbers = ops.cast(_high_bits(ops, hashes, _BITS_KEPT), "float32") * 2.0**-_BITS_KEPT
    return ops.reshape(numbers, (-1, *shape))


def _mix(ops: Any, x: Any) -> Any:
    for bits, multiplier in zip((16, 17), _MULTIPLIERS, strict=True):
        x = ops.bitwise_xor(x, _high_bits(ops, x, bits)) * multiplier
    return ops.bitwise_xor(x, _high_bits(ops, x, 16))


def _high_bits(ops: Any, x: Any, count: int) -> Any:
    """Shift an int32's highest bits down, without the copies of its sign that a shift brings."""
    return ops.bitwise_and(ops.right_shift(x, 32 - count), 2**count - 1)
