"""What a model learns to do: each task's loss, link function, metrics and baseline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rowwise.families import metrics
from rowwise.families.base import Tensor

TaskName = Literal["regression", "binary", "retrieval"]
_MASKED_LOGIT = -1e9


class Scale(NamedTuple):
    """The mean and standard deviation of a column, such as the label, in the training rows."""

    mean: float
    stddev: float


class Metric(NamedTuple):
    """A metric's name, with 1 if higher values are better and -1 if lower ones are."""

    name: str
    direction: Literal[1, -1]


class Task(ABC):
    """A kind of prediction. Code outside this module asks a task, and never compares its name.

    Attributes:
        name: Its name in a spec and in a model file.
        monitor: The metric that picks the best checkpoint, and drives early stopping and sweeps.
        baseline: What the model must beat, in words.
        baseline_metric: The metric on which it must beat that.
        has_classes: Whether each label is 0 or 1.
        ranks_items: Whether there is no label, and each row is an item that its user chose. The
            loss then needs the model's towers and the whole batch, and the metrics need lists.
    """

    name: ClassVar[TaskName]
    monitor: ClassVar[Metric]
    baseline: ClassVar[str] = "predicting the mean"
    baseline_metric: ClassVar[Metric]
    has_classes: ClassVar[bool] = False
    ranks_items: ClassVar[bool] = False

    def standardize(self, labels: Any, scale: Scale) -> Any:
        """Convert labels to the values that the loss takes."""
        return (labels - scale.mean) / scale.stddev

    def link(self, xp: Any, scores: Any, scale: Scale) -> Any:
        """Convert scores to predictions. `xp` is NumPy, or a library with its functions."""
        return scale.mean + scale.stddev * scores

    def baseline_score(self, scale: Scale) -> float:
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
    def metrics(self, outputs: Any, labels: Any, weights: Any, scale: Scale) -> dict[str, float]:
        """Return the metrics of held-out rows, from their scores, labels and sample weights."""


class Regression(Task):
    """Predicts a number. Labels are standardized, so that one learning rate suits any scale."""

    name = "regression"
    monitor = baseline_metric = Metric("rmse", -1)

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        return ops.square(outputs - labels)

    def metrics(self, outputs: Any, labels: Any, weights: Any, scale: Scale) -> dict[str, float]:
        squared_error = metrics.mean_loss(lambda x, y: (x - y) ** 2, outputs, labels, weights)
        return {"rmse": scale.stddev * math.sqrt(squared_error)}


class Binary(Task):
    """Predicts the probability of the positive class. A score is a logit."""

    name = "binary"
    monitor, baseline_metric = Metric("auc", 1), Metric("log_loss", -1)
    has_classes = True

    def standardize(self, labels: Any, scale: Scale) -> Any:
        return labels

    def link(self, xp: Any, scores: Any, scale: Scale) -> Any:
        return xp.exp(-xp.logaddexp(xp.zeros_like(scores), -scores))

    def baseline_score(self, scale: Scale) -> float:
        return math.log(scale.mean / (1 - scale.mean))

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        return ops.binary_crossentropy(labels, outputs, from_logits=True)

    def metrics(self, outputs: Any, labels: Any, weights: Any, scale: Scale) -> dict[str, float]:
        rows = outputs, labels, weights
        log_loss = metrics.mean_loss(lambda x, y: np.logaddexp(0, x) - y * x, *rows)
        return {"auc": metrics.auc(*rows), "log_loss": log_loss}


class Retrieval(Task):
    """Ranks items for a user. It trains with a softmax over the items of each batch."""

    name = "retrieval"
    monitor = baseline_metric = Metric("ndcg_at_10", 1)
    baseline = "listing the most popular items"
    ranks_items = True

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        """Return each example's loss in telling its item from the batch's other items.

        `labels` holds the log of each item's share of the training rows. A common item is in more
        batches, so that is subtracted from its score (Bengio and Senécal 2008). An item that
        comes twice counts twice, as this correction assumes.
        """
        user, item = outputs
        logits = ops.cast(ops.matmul(user.vectors, ops.transpose(item.vectors)), "float32")
        offsets = ops.cast(item.offsets[:, 0], "float32") - labels
        own = ops.cast(ops.sum(user.vectors * item.vectors, 1), "float32") + offsets
        return ops.logsumexp(logits + ops.where(is_real, offsets, _MASKED_LOGIT), 1) - own

    def metrics(self, outputs: Any, labels: Any, weights: Any, scale: Scale) -> dict[str, float]:
        """Compare each user's list with the items in `labels`. All users weigh the same."""
        recall, ndcg = metrics.recall_and_ndcg(outputs, labels)
        return {"recall_at_10": recall, "ndcg_at_10": ndcg}


REGRESSION, BINARY, RETRIEVAL = Regression(), Binary(), Retrieval()
TASKS: dict[str, Task] = {task.name: task for task in (REGRESSION, BINARY, RETRIEVAL)}
DIRECTIONS = dict(task.monitor for task in TASKS.values())
"""The direction of each metric that some task monitors."""


def signed_metric(values: Mapping[str, float]) -> float:
    """Return the monitored metric among `values`, negated if need be so that higher is better."""
    return next(sign * values[name] for name, sign in DIRECTIONS.items() if name in values)
