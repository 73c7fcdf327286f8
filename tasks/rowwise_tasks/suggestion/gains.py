"""Measures how well a column of numbers predicts the label, as ids and as quantities."""

from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array

_BUCKETS = 16


class Gains(NamedTuple):
    """The share of the label's variance that a column explains, when it is read in two ways."""

    by_value: float
    """The share when each distinct value is a group, as for ids."""
    by_size: float
    """The share when values of similar size form a group, as for a quantity."""


def gains_of(numbers: Array, label: Array) -> Gains:
    """Return a column's gains over the rows in which it has a value."""
    is_present = ~np.isnan(numbers)
    _, ranks, counts = np.unique(numbers[is_present], return_inverse=True, return_counts=True)
    buckets = (np.cumsum(counts) - counts) * _BUCKETS // counts.sum()
    return Gains(_gain(ranks, label[is_present]), _gain(buckets[ranks], label[is_present]))


def _gain(groups: Array, label: Array) -> float:
    """Return the share of the label's variance that the other rows of each row's group explain."""
    centred = label - label.mean()
    others = (np.bincount(groups, centred)[groups] - centred) / (np.bincount(groups)[groups] + 9)
    return float(1 - np.sum((centred - others) ** 2) / (np.sum(centred**2) or 1))
