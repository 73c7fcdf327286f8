"""The arithmetic of the metrics by which models are judged."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array

LIST_LENGTH = 10
"""The usual k of recall and NDCG."""
_BINS = 10
_ROWS_AT_ONCE = 1 << 16


def mean_loss(
    loss: Callable[[Array, Array], Array], scores: Array, labels: Array, weights: Array
) -> float:
    """Return the weighted mean of a loss, computed in float64 on some rows at a time."""
    total = 0.0
    for first in range(0, len(scores), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        total += np.sum(loss(scores[rows].astype(np.float64), labels[rows]) * weights[rows])
    return float(total / weights.sum(dtype=np.float64))


def sigmoid(logits: Array) -> Array:
    """Return the probabilities of logits."""
    return np.exp(-np.logaddexp(0, -logits))


class Bin(NamedTuple):
    """One point of a reliability curve: some rows with similar predictions."""

    prediction: float
    """Their mean prediction."""
    label: float
    """The share of them that is positive."""
    share: float
    """Their share of all the rows."""


class Thresholds(NamedTuple):
    """Binary rows, summed for each distinct score in ascending order. Every sum is of weights."""

    logits: Array
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, logits: Array, labels: Array, weights: Array) -> "Thresholds":
        """Sum the rows that have any weight."""
        order = np.argsort(logits)
        order = order[weights[order] > 0]
        logits, labels, weights = logits[order], labels[order], weights[order]
        firsts = np.flatnonzero(_changes(logits))
        sums = (np.add.reduceat(weights * x, firsts, dtype=float) for x in (labels, 1 - labels))
        return cls(logits[firsts], *sums)

    def auc(self) -> float:
        """Return the exact area under the ROC curve. A tied pair counts as half."""
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        return float(beaten @ self.positives / (self.positives.sum() * self.negatives.sum()))

    def average_precision(self) -> float:
        """Return the area under the precision-recall curve, as a sum of steps."""
        found, wrong = (np.cumsum(x[::-1])[::-1] for x in (self.positives, self.negatives))
        return float(found / (found + wrong) @ self.positives / found[0])

    def reliability(self) -> list[Bin]:
        """Divide the rows into ten bins of about equal weight. Equal scores stay together."""
        weights = self.positives + self.negatives
        bins = (_BINS * (np.cumsum(weights) - weights / 2) / weights.sum()).astype(int)
        predicted = sigmoid(self.logits.astype(np.float64)) * weights
        sums = (np.bincount(bins, x).tolist() for x in (predicted, self.positives, weights))
        total = float(weights.sum())
        return [Bin(p / n, y / n, n / total) for p, y, n in zip(*sums, strict=True) if n]


def within_groups(
    scores: Array, labels: Array, weights: Array, groups: Array, k: int
) -> dict[str, float]:
    """Return GAUC, recall and NDCG from ranking each group's rows, such as a user's, by themselves.

    GAUC is the mean AUC of the groups that have both classes, weighted by their rows. Recall and
    NDCG are plain means over the groups that have a positive. Equal scores share their ranks, so
    the order of the rows does not matter. A row in a negative group number is left out, and so is
    a metric that no group has.
    """
    order = np.lexsort((-scores, groups))
    order = order[(groups[order] >= 0) & (weights[order] > 0)]
    scores, labels, weights, groups = (x[order] for x in (scores, labels, weights, groups))
    starts_group = _changes(groups)
    group, tie = np.cumsum(starts_group) - 1, np.cumsum(starts_group | _changes(scores)) - 1
    found = {}

    positive, negative = (np.bincount(tie, weights * x) for x in (labels, 1 - labels))
    group_of_tie = group[_changes(tie)]
    positives, negatives = (np.bincount(group_of_tie, x) for x in (positive, negative))
    if (is_mixed := (positives > 0) & (negatives > 0)).any():
        beaten = np.cumsum(negatives)[group_of_tie] - np.cumsum(negative) + negative / 2
        pairs = np.bincount(group_of_tie, positive * beaten)[is_mixed]
        aucs = pairs / (positives * negatives)[is_mixed]
        found["gauc"] = float(np.average(aucs, weights=(positives + negatives)[is_mixed]))

    counts = np.bincount(group, labels).astype(int)
    if (has_positive := counts > 0).any():
        rank = np.arange(len(group)) - np.flatnonzero(starts_group)[group]
        hits = (np.bincount(tie, labels) / np.bincount(tie))[tie] * (rank < k)
        ideal = np.cumsum(_gains(np.arange(k)))[np.minimum(counts[has_positive], k) - 1]
        recalls = np.bincount(group, hits)[has_positive] / counts[has_positive]
        ndcgs = np.bincount(group, hits * _gains(rank))[has_positive] / ideal
        found |= {f"recall_at_{k}": float(recalls.mean()), f"ndcg_at_{k}": float(ndcgs.mean())}
    return found


def recall_and_ndcg(
    lists: Iterable[Array], relevant: Sequence[Array], k: int = LIST_LENGTH
) -> tuple[float, float]:
    """Return the mean recall and NDCG of each user's first k items, given those the user chose."""
    recall = ndcg = 0.0
    ideal = np.cumsum(gains := _gains(np.arange(k)))
    for listed, wanted in zip(lists, relevant, strict=True):
        hits = np.flatnonzero((listed[:k, None] == wanted).any(axis=1))
        recall += len(hits) / len(wanted)
        ndcg += float(gains[hits].sum() / ideal[min(k, len(wanted)) - 1])
    return recall / len(relevant), ndcg / len(relevant)


def _gains(ranks: Array) -> Array:
    return 1 / np.log2(ranks + 2)


def _changes(values: Array) -> Array:
    """Return whether each value is the first, or differs from the one before it."""
    return np.append(np.ones(len(values[:1]), bool), values[1:] != values[:-1])
