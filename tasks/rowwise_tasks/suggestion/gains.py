"""How much a column of numbers tells about the label: by each value, and by their size alone."""

from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array

_BUCKETS = 16


class Gains(NamedTuple):
    by_value: float
    by_size: float


def gains_of(numbers: Array, label: Array) -> Gains:
    is_present = ~np.isnan(numbers)
    _, ranks, counts = np.unique(numbers[is_present], return_inverse=True, return_counts=True)
    buckets = (np.cumsum(counts) - counts) * _BUCKETS // counts.sum()
    return Gains(_gain(ranks, label[is_present]), _gain(buckets[ranks], label[is_present]))


def _gain(groups: Array, label: Array) -> float:
    """The share of the label's variance that the other rows of each row's group explain."""
    centred = label - label.mean()
    others = (np.bincount(groups, centred)[groups] - centred) / (np.bincount(groups)[groups] + 9)
    return float(1 - np.sum((centred - others) ** 2) / (np.sum(centred**2) or 1))
