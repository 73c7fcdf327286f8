"""A model's figures on the validation rows."""

from collections.abc import Callable

import numpy as np

from rowwise.models.encoder import Array, Scale
from rowwise.settings.models import Task
from rowwise_tasks.data.batches import Batch, Examples
from rowwise_tasks.spec.memory import EVALUATION_BATCH


def evaluate(
    score: Callable[[Batch], Array], examples: Examples, task: Task, label: Scale
) -> dict[str, float]:
    batches = examples.in_order(min(EVALUATION_BATCH, len(examples)))
    scores = np.concatenate([score(batch) for batch in batches]).astype(np.float64)
    labels = examples.labels
    with np.errstate(all="ignore"):  # The caller reports a figure that is not finite.
        if task == "regression":
            return {"rmse": label.stddev * float(np.sqrt(np.mean((scores - labels) ** 2)))}
        losses = np.logaddexp(0, scores) - labels * scores
        return {"auc": auc(scores, labels), "log_loss": float(np.mean(losses))}


def merit(metrics: dict[str, float]) -> float:
    """The figure by which the best checkpoint is chosen, signed so that more is better."""
    return metrics["auc"] if "auc" in metrics else -metrics["rmse"]


def auc(scores: Array, labels: Array) -> float:
    """The exact share of (positive, negative) pairs in the right order. A tie counts half."""
    negatives, positives = np.sort(scores[labels == 0]), scores[labels == 1]
    below = sum(
        int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right")
    )
    return below / (2 * len(negatives) * len(positives))
