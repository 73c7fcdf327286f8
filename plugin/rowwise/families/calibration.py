"""Calibration: a line through a model's scores, fitted on rows that it did not train on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.families.metrics import sigmoid

Line = tuple[float, float]
"""A slope and an intercept."""

_LEAST_SLOPE = 0.01
"""A slope stays above 0, so that calibration never changes a ranking."""
_PULL = 1e-2
"""How many rows' worth of pull there is towards no change, which decides if the rows do not."""
_NEWTON_STEPS = 50


class Calibration(NamedTuple):
    """Each label's slope and intercept. The default changes nothing."""

    slopes: Sequence[float] = (1.0,)
    intercepts: Sequence[float] = (0.0,)

    def __call__(self, scores: Any) -> Any:
        """Return the calibrated scores, in float64."""
        return scores * np.array(self.slopes) + np.array(self.intercepts)


def least_squares(scores: Array, labels: Array, weights: Array) -> Line:
    """Fit a line to a regression's scores."""
    x, y = (np.average(each, weights=weights) for each in (scores, labels))
    spread = weights @ (scores - x) ** 2
    slope = max((weights @ ((scores - x) * (labels - y)) + _PULL) / (spread + _PULL), _LEAST_SLOPE)
    return float(slope), float(y - slope * x)


def platt(logits: Array, labels: Array, weights: Array) -> Line:
    """Fit a logistic regression to logits (Platt 1999), by Newton's method.

    As in the paper, the labels are moved a little from 0 and 1, so that the fit stays finite even
    if the scores separate the classes.
    """
    positives, negatives = weights @ labels, weights @ (1 - labels)
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre = np.average(logits, weights=weights)
    inputs = np.stack([logits - centre, np.ones(len(logits))])

    def loss(line: Array) -> float:
        z = line @ inputs
        return float(weights @ (np.logaddexp(0, z) - targets * z) + _PULL / 2 * (line[0] - 1) ** 2)

    flat = np.array([_LEAST_SLOPE, np.log((positives + 1) / (negatives + 1))])
    line, least = flat, loss(flat)
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(line @ inputs)
        gradient = inputs @ (weights * (p - targets)) + [_PULL * (line[0] - 1), 0]
        hessian = inputs * (weights * p * (1 - p)) @ inputs.T + _PULL * np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        while (tried := loss(line - step)) > least and np.abs(step).max() > 1e-9:
            step /= 2
        line, least = line - step, tried
        if not np.abs(step).max() > 1e-7:
            break
    slope, intercept = flat if line[0] < _LEAST_SLOPE else line
    return float(slope), float(intercept - slope * centre)
