"""Chooses how much a model's trees count beside its network, from the validation rows."""

import numpy as np

from rowwise.arrays import Array
from rowwise.families.tasks import LabelledTask, Scored

EVEN = 0.5
_CHOICES = np.arange(21) / 20
_PULL = 8
"""The strength of a prior that both parts count the same, which decides where the rows are few."""
_MOST_ROWS = 100_000


def tree_weights(task: LabelledTask, network: Scored, trees: Array) -> list[float]:
    """Return the trees' weight for each label: the one that makes these rows the most likely."""
    scores, labels = (x.reshape(trees.shape) for x in (network.scores, network.labels))
    weights = []
    for index, own in enumerate(task.label_tasks):
        rows = np.flatnonzero(~np.isnan(labels[:, index]) & (network.weights > 0))
        if len(rows) > _MOST_ROWS:
            rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
        ours, theirs, wanted = (x[rows, index].astype(np.float64) for x in (scores, trees, labels))
        blends = (
            Scored(ours + x * (theirs - ours), wanted, network.weights[rows]) for x in _CHOICES
        )
        losses = np.array([own.negative_log_likelihood(blend) for blend in blends])
        weights.append(float(_CHOICES[np.argmin(losses + _PULL * (_CHOICES - EVEN) ** 2)]))
    return weights
