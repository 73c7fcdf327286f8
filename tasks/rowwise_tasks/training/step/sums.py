"""Sums rows by segment, with the same bits whatever the order in which a device adds them.

A GPU's threads add their terms as they come, and floats round differently in another order.
Integers do not. So each term is scaled to a 64-bit integer, the integers are added, and the sums
are scaled back. Each segment has a scale of its own, so that an id with a tiny gradient keeps its
precision beside one with a large gradient.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

from rowwise.backends.portable import Tensor
from rowwise_tasks.training.runtime_api.active import runtime

SegmentSum = Callable[[Tensor, Tensor, int], Tensor]
"""A function of (n, width) terms, each one's segment, and the number of segments."""

_EXPONENT_BITS = 0x7F800000
_SMALLEST_NORMAL = 0x00800000


def fixed_point_sum(terms: Tensor, segments: Tensor, count: int) -> Tensor:
    """Sum rows by segment like `ops.segment_sum`, but with the same bits in any order.

    A term keeps all its bits down to about 2⁻²² of its segment's largest, in a batch of 65,536
    terms. A segment with a term that is not finite has no finite sum. It is differentiable.
    """

    @ops.custom_gradient
    def summed(x: Tensor) -> tuple[Tensor, Any]:
        def gradient(upstream: Tensor) -> Tensor:
            return ops.take(upstream, segments, axis=0)

        return _sum_as_integers(x, segments, count), gradient

    return summed(terms)


def _sum_as_integers(terms: Tensor, segments: Tensor, count: int) -> Tensor:
    # A float's exponent bits alone are the power of two at or below it. Those of NaN are infinity.
    exponents = ops.max(ops.bitwise_and(ops.view(terms, "int32"), _EXPONENT_BITS), axis=1)
    highest = ops.maximum(ops.segment_max(exponents, segments, count), _SMALLEST_NORMAL)
    units = ops.view(highest, "float32")[:, None]
    # A term is below 2 units, so all of them together stay below 2⁶³.
    scale = float(2 ** (62 - terms.shape[0].bit_length()))
    scaled = terms / ops.take(units, segments, axis=0) * scale
    with runtime.int64():
        sums = ops.cast(ops.segment_sum(ops.cast(scaled, "int64"), segments, count), "float32")
    return sums * (1 / scale) * units
