"""A model's figures on the validation or the test rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rowwise.models.catalog import Catalog
from rowwise.models.encoder import Encoder
from rowwise.models.numbers import Array, Scale
from rowwise.models.scorer import Scorer
from rowwise.settings.models import Architecture, Task
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.spec.device_memory import evaluation_batch
from rowwise_tasks.training.held_out_lists import HeldOutLists
from rowwise_tasks.training.runtimes.base import Devices

_MANY_SEEN_BEFORE = 0.2


class HeldOut:
    """The rows of one split. With none, its figures are empty."""

    def __init__(
        self,
        rows: Parsed,
        examples: ExampleFile,
        architecture: Architecture,
        encoder: Encoder,
        catalog: Catalog,
        devices: Devices,
    ) -> None:
        self._examples, self._architecture, self._encoder = examples, architecture, encoder
        is_ranked = architecture.task == "retrieval" and len(examples)
        self._lists = HeldOutLists(rows, examples, encoder, catalog, devices) if is_ranked else None
        rows_a_call = evaluation_batch(architecture, devices.accelerator, examples.ids_a_bag)
        self._batch_size = min(rows_a_call, len(examples))

    def __len__(self) -> int:
        return len(self._examples)

    def figures(
        self, score: Callable[[Batch], Array], read: Callable[[str], Any]
    ) -> dict[str, float]:
        """Labels need the scores of batches. Lists need the weights, which `read` gives by name."""
        if not self._lists:
            return self._of_labels(score)
        weights = {path: read(path) for path in sorted(self._architecture.shapes())}
        return self._lists.figures(Scorer(self._architecture, self._encoder, weights))

    def baseline(self) -> dict[str, float]:
        """Of always predicting the training rows' mean or base rate, or the most popular items."""
        if self._lists:
            return self._lists.baseline()
        constant = self._encoder.label.trivial_score(self._architecture.task == "binary")
        return self._of_labels(lambda batch: np.full(batch.size, constant))

    def warnings(self, split: str) -> Iterator[str]:
        if self._lists and (share := self._lists.share_seen_before) > _MANY_SEEN_BEFORE:
            yield (
                f"{share:.0%} of the {split} pairs are among the rows that the model was trained "
                "on. A list leaves those out, so they count as misses."
            )

    def _of_labels(self, score: Callable[[Batch], Array]) -> dict[str, float]:
        task, label = self._architecture.task, self._encoder.label
        return evaluate(score, self._examples, self._batch_size, task, label) if len(self) else {}


def evaluate(
    score: Callable[[Batch], Array],
    examples: ExampleFile,
    batch_size: int,
    task: Task,
    label: Scale,
) -> dict[str, float]:
    """Each row counts by its sample weight."""
    scores, labels, weights = np.empty((3, len(examples)), np.float32)
    start, losses = 0, 0.0
    with np.errstate(all="ignore"):  # The caller reports a figure that is not finite.
        for batch in examples.in_order(batch_size):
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


def against_baseline(metrics: dict[str, float], trivial: dict[str, float]) -> str | None:
    """A warning, if the model is no better."""
    name = next((x for x in ("rmse", "log_loss", "ndcg_at_10") if x in metrics), None)
    if name is None:
        return None
    is_ranked = name == "ndcg_at_10"
    if metrics[name] > trivial[name] if is_ranked else metrics[name] < trivial[name]:
        return None
    return (
        f"The best {name}, {metrics[name]:.4g}, is no better than the {trivial[name]:.4g} of "
        f"{'listing the most popular items' if is_ranked else 'predicting the mean'}. Try a lower "
        "learning_rate, a higher embedding_l2, or other columns."
    )


def auc(scores: Array, labels: Array, weights: Array) -> float:
    """The exact weighted share of (positive, negative) pairs in the right order. A tie is half."""
    order = np.argsort(scores)
    scores, is_positive, weights = scores[order], labels[order] == 1, weights[order]
    negatives, positives = scores[~is_positive], scores[is_positive]
    below = np.append(0, np.cumsum(weights[~is_positive], dtype=np.float64))
    beaten = sum(below[np.searchsorted(negatives, positives, side)] for side in ("left", "right"))
    of_positives = weights[is_positive].astype(np.float64)
    return float(np.sum(beaten * of_positives) / (2 * below[-1] * of_positives.sum()))
