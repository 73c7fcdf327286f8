"""A model's figures on the validation or the test rows."""

from collections.abc import Callable

import numpy as np

from rowwise.models.numbers import Array, Scale
from rowwise.settings.models import Task
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.spec.memory import EVALUATION_BATCH


def evaluate(
    score: Callable[[Batch], Array], examples: ExampleFile, task: Task, label: Scale
) -> dict[str, float]:
    """Each row counts by its sample weight."""
    scores, labels, weights = np.empty((3, len(examples)), np.float32)
    start, losses = 0, 0.0
    with np.errstate(all="ignore"):  # The caller reports a figure that is not finite.
        for batch in examples.in_order(min(EVALUATION_BATCH, len(examples))):
            assert batch.weights is not None
            span, real = slice(start, start := start + batch.size), slice(batch.size)
            scores[span], labels[span] = score(batch), batch.labels[real]
            weights[span], x = batch.weights[real], scores[span].astype(np.float64)
            y = labels[span]
            each = (x - y) ** 2 if task == "regression" else np.logaddexp(0, x) - y * x
            losses += float(np.sum(each * weights[span]))
        mean = losses / weights.sum(dtype=np.float64)
        if task == "regression":
            return {"rmse": label.stddev * float(np.sqrt(mean))}
        return {"auc": auc(scores, labels, weights), "log_loss": float(mean)}


def baseline(examples: ExampleFile, task: Task, label: Scale) -> dict[str, float]:
    """The figures of always predicting the training rows' mean, or their base rate."""
    if not len(examples):
        return {}
    constant = label.trivial_score(task == "binary")
    return evaluate(lambda batch: np.full(batch.size, constant), examples, task, label)


def against_baseline(metrics: dict[str, float], trivial: dict[str, float]) -> str | None:
    """A warning, if the model is no better."""
    name = "rmse" if "rmse" in metrics else "log_loss"
    if not metrics or metrics[name] < trivial[name]:
        return None
    return (
        f"The best {name}, {metrics[name]:.4g}, is no better than the {trivial[name]:.4g} of "
        "predicting the mean. Try a lower learning_rate, a higher embedding_l2, or other columns."
    )


def merit(metrics: dict[str, float]) -> float:
    """The figure by which the best checkpoint is chosen, signed so that more is better."""
    return metrics["auc"] if "auc" in metrics else -metrics["rmse"]


def auc(scores: Array, labels: Array, weights: Array) -> float:
    """The exact weighted share of (positive, negative) pairs in the right order. A tie is half."""
    order = np.argsort(scores)
    scores, is_positive, weights = scores[order], labels[order] == 1, weights[order]
    negatives, positives = scores[~is_positive], scores[is_positive]
    below = np.append(0, np.cumsum(weights[~is_positive], dtype=np.float64))
    beaten = sum(below[np.searchsorted(negatives, positives, side)] for side in ("left", "right"))
    of_positives = weights[is_positive].astype(np.float64)
    return float(np.sum(beaten * of_positives) / (2 * below[-1] * of_positives.sum()))
