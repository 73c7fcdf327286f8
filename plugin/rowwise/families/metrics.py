"""The arithmetic of the metrics by which models are judged."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rowwise.arrays import Array

LIST_LENGTH = 10
"""The k of `recall_at_10` and `ndcg_at_10`."""
_GAINS = 1 / np.log2(np.arange(LIST_LENGTH) + 2)
_IDEAL_GAINS = np.cumsum(_GAINS)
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


def auc(scores: Array, labels: Array, weights: Array) -> float:
    """Return the exact, weighted area under the ROC curve. A tied pair counts as half."""
    order = np.argsort(scores)
    scores, is_positive, weights = scores[order], labels[order] == 1, weights[order]
    negatives, positives = scores[~is_positive], scores[is_positive]
    below = np.append(0, np.cumsum(weights[~is_positive], dtype=np.float64))
    beaten = sum(below[np.searchsorted(negatives, positives, side)] for side in ("left", "right"))
    of_positives = weights[is_positive].astype(np.float64)
    return float(np.sum(beaten * of_positives) / (2 * below[-1] * of_positives.sum()))


def recall_and_ndcg(lists: Iterable[Array], relevant: Sequence[Array]) -> tuple[float, float]:
    """Return the mean recall and NDCG of each user's list, given the items that the user chose."""
    recall = ndcg = 0.0
    for listed, wanted in zip(lists, relevant, strict=True):
        hits = np.flatnonzero((listed[:, None] == wanted).any(axis=1))
        recall += len(hits) / len(wanted)
        ndcg += float(_GAINS[hits].sum() / _IDEAL_GAINS[min(LIST_LENGTH, len(wanted)) - 1])
    return recall / len(relevant), ndcg / len(relevant)
