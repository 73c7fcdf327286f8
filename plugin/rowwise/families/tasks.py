"""What a model learns to do: each task's loss, link function, metrics and baseline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.families import calibration, metrics
from rowwise.families.base import Tensor
from rowwise.families.calibration import Calibration
from rowwise.families.metrics import Bin
from rowwise.families.monitor import Metric
from rowwise.families.softmax import MASKED_LOGIT, Contrast

TaskName = Literal["regression", "binary", "retrieval"]


class Scale(NamedTuple):
    """The mean and standard deviation of a column, such as the label, in the training rows."""

    mean: float
    stddev: float


LabelScale = Any
"""The label's `Scale` or, with several labels, a list that has each one's."""


class Scored(NamedTuple):
    """Held-out rows with a model's scores. With several labels, each has a column of both."""

    scores: Array
    labels: Array
    weights: Array
    groups: Array | None = None
    """Each row's number for its value of `data.group_column`, which is negative for a blank."""

    def take(self, rows: Array) -> "Scored":
        """Return the rows that an index or a mask selects."""
        groups = None if self.groups is None else self.groups[rows]
        return Scored(self.scores[rows], self.labels[rows], self.weights[rows], groups)


class Task(ABC):
    """A kind of prediction. Code outside this module asks a task, and never compares its name.

    Attributes:
        name: Its name in a spec and in a model file.
        labels: The name of each of a row's scores.
        monitor: The default of `training.monitor`.
        baseline: What the model must beat, in words.
        baseline_metrics: The metrics on which it must beat that.
        has_heads: Whether scores and labels are matrices, with a column for each label.
        has_classes: Whether each label is 0 or 1.
        ranks_items: Whether there is no label, and each row is an item that its user chose. The
            loss then needs the model's towers and the whole batch, and the metrics need lists.
    """

    name: ClassVar[str]
    labels: tuple[str, ...] = ("label",)
    monitor: ClassVar[Metric]
    baseline: ClassVar[str] = "predicting the mean"
    baseline_metrics: Sequence[Metric]
    has_heads: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    ranks_items: ClassVar[bool] = False

    def standardize(self, labels: Any, scale: LabelScale) -> Any:
        """Convert labels to the values that the loss takes."""
        return (labels - scale.mean) / scale.stddev

    def link(self, xp: Any, scores: Any, scale: LabelScale) -> Any:
        """Convert scores to predictions. `xp` is NumPy, or a library with its functions."""
        return scale.mean + scale.stddev * scores

    def baseline_score(self, scale: LabelScale) -> Any:
        """Return the score whose prediction is the mean of the training labels."""
        return 0.0

    @abstractmethod
    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        """Return each example's loss.

        Args:
            ops: `keras.ops`.
            outputs: What `Architecture.outputs` returned.
            labels: The batch's labels.
            is_real: Which examples are not padding. Only a loss across the batch reads it.
        """

    @abstractmethod
    def metric_names(self, k: int, has_groups: bool) -> list[str]:
        """Return the names of the metrics, given `training.top_k` and whether rows have groups."""


class LabelledTask(Task):
    """A task whose rows have labels, so that its metrics compare those with the rows' scores."""

    @property
    @abstractmethod
    def label_tasks(self) -> Sequence["SingleLabel"]:
        """The task of each of `labels`."""

    @abstractmethod
    def metrics(self, rows: Scored, scale: LabelScale, k: int) -> dict[str, float]:
        """Return the metrics of held-out rows, without any that these rows do not define."""

    @abstractmethod
    def calibration(self, rows: Scored) -> Calibration:
        """Fit the line through the scores that gives these rows the lowest loss."""

    def reliability(self, rows: Scored) -> dict[str, list[Bin]]:
        """Return the reliability curve of each binary label, by the label's name."""
        return {}


class SingleLabel(LabelledTask):
    """A task with one label, which may also be one of several."""

    sampling_shift = 0.0
    """How far a score that fits the training rows lies above one that fits all rows."""

    @property
    def label_tasks(self) -> Sequence["SingleLabel"]:
        return [self]

    @abstractmethod
    def negative_log_likelihood(self, rows: Scored) -> float:
        """Return how unlikely these rows' labels are under their scores, up to a constant."""


class Regression(SingleLabel):
    """Predicts a number. Labels are standardized, so that one learning rate suits any scale."""

    name = "regression"
    monitor = Metric.named("rmse")
    baseline_metrics = (monitor,)

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        return ops.square(outputs - labels)

    def metric_names(self, k: int, has_groups: bool) -> list[str]:
        return ["rmse"]

    def metrics(self, rows: Scored, scale: Scale, k: int) -> dict[str, float]:
        return {"rmse": scale.stddev * math.sqrt(_squared_error(rows))}

    def negative_log_likelihood(self, rows: Scored) -> float:
        """Take the errors to be normal, with the variance that they have in these rows."""
        return len(rows.labels) / 2 * math.log(_squared_error(rows) + 1e-30)

    def calibration(self, rows: Scored) -> Calibration:
        return _fitted(calibration.least_squares, rows)


class Binary(SingleLabel):
    """Predicts the probability of the positive class. A score is a logit."""

    name = "binary"
    monitor, baseline_metrics = Metric.named("auc"), (Metric.named("log_loss"),)
    has_classes = True

    def __init__(self, negative_sample_rate: float = 1) -> None:
        """Make the task for training rows that have kept only this share of the negatives.

        The odds in such rows are too high by a known factor (He et al. 2014). The loss allows for
        it, so that a score is the logit of the true probability.
        """
        self.sampling_shift = -math.log(negative_sample_rate)

    def standardize(self, labels: Any, scale: LabelScale) -> Any:
        return labels

    def link(self, xp: Any, scores: Any, scale: LabelScale) -> Any:
        return xp.exp(-xp.logaddexp(xp.zeros_like(scores), -scores))

    def baseline_score(self, scale: LabelScale) -> float:
        return math.log(scale.mean / (1 - scale.mean))

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        logits = outputs + self.sampling_shift if self.sampling_shift else outputs
        return ops.binary_crossentropy(labels, logits, from_logits=True)

    def metric_names(self, k: int, has_groups: bool) -> list[str]:
        names = ["auc", "log_loss", "pr_auc", "normalized_entropy", "calibration_error"]
        return [
            *names,
            "prediction_ratio",
            *["gauc", f"recall_at_{k}", f"ndcg_at_{k}"] * has_groups,
        ]

    def metrics(self, rows: Scored, scale: Scale, k: int) -> dict[str, float]:
        bins = (summed := metrics.Thresholds.of(*rows[:3])).reliability()
        error = sum(each.share * abs(each.prediction - each.label) for each in bins)
        found = {"log_loss": _log_loss(rows), "calibration_error": error}
        if summed.positives.any() and summed.negatives.any():
            mean = sum(each.share * each.label for each in bins)
            entropy = -mean * math.log(mean) - (1 - mean) * math.log1p(-mean)
            found |= {
                "auc": summed.auc(),
                "pr_auc": summed.average_precision(),
                "normalized_entropy": found["log_loss"] / entropy,
                "prediction_ratio": sum(each.share * each.prediction for each in bins) / mean,
            }
        if rows.groups is not None:
            found |= metrics.within_groups(*rows[:3], rows.groups, k)
        return {name: found[name] for name in self.metric_names(k, True) if name in found}

    def negative_log_likelihood(self, rows: Scored) -> float:
        return len(rows.labels) * _log_loss(rows)

    def calibration(self, rows: Scored) -> Calibration:
        return _fitted(calibration.platt, rows)

    def reliability(self, rows: Scored) -> dict[str, list[Bin]]:
        return {self.labels[0]: metrics.Thresholds.of(*rows[:3]).reliability()}


def _squared_error(rows: Scored) -> float:
    return metrics.mean_loss(lambda x, y: (x - y) ** 2, *rows[:3])


def _log_loss(rows: Scored) -> float:
    return metrics.mean_loss(lambda x, y: np.logaddexp(0, x) - y * x, *rows[:3])


def _fitted(fit: Callable[[Array, Array, Array], calibration.Line], rows: Scored) -> Calibration:
    slope, intercept = fit(
        *(x.astype(np.float64) for x in (rows.scores, rows.labels, rows.weights))
    )
    return Calibration([slope], [intercept])


class Retrieval(Task):
    """Ranks items for a user. It trains with a softmax over the items of each batch."""

    name = "retrieval"
    monitor = Metric.named("ndcg_at_10")
    baseline_metrics = (monitor,)
    baseline = "listing the most popular items"
    ranks_items = True

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        """Return each example's loss in telling its item from the batch's other items.

        `labels` holds the log of each item's share of the training rows. A common item is in more
        batches, so that is subtracted from its score (Bengio and Senécal 2008). An item that
        comes twice counts twice, as this correction assumes. A `Contrast` has a loss and labels of
        its own.
        """
        if isinstance(outputs, Contrast):
            return outputs.losses(ops, labels)
        user, item = outputs
        logits = ops.cast(ops.matmul(user.vectors, ops.transpose(item.vectors)), "float32")
        offsets = ops.cast(item.offsets[:, 0], "float32") - labels
        own = ops.cast(ops.sum(user.vectors * item.vectors, 1), "float32") + offsets
        return ops.logsumexp(logits + ops.where(is_real, offsets, MASKED_LOGIT), 1) - own

    def metric_names(self, k: int, has_groups: bool) -> list[str]:
        return [f"{name}_at_{n}" for n in self.list_lengths(k) for name in ("recall", "ndcg")]

    def list_lengths(self, k: int) -> list[int]:
        """Return the lengths at which lists are judged: 10, and `training.top_k`."""
        return sorted({metrics.LIST_LENGTH, k})

    def list_metrics(
        self, lists: Sequence[Array], relevant: Sequence[Array], k: int
    ) -> dict[str, float]:
        """Compare each user's list with the items that the user chose. All users weigh the same."""
        pairs = (metrics.recall_and_ndcg(lists, relevant, n) for n in self.list_lengths(k))
        return dict(zip(self.metric_names(k, False), chain(*pairs), strict=True))


REGRESSION, BINARY, RETRIEVAL = Regression(), Binary(), Retrieval()
TASKS: dict[str, Task] = {task.name: task for task in (REGRESSION, BINARY, RETRIEVAL)}
