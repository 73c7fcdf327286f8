"""Computes a model's metrics on the validation or the test rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture
from rowwise.families.tasks import Task
from rowwise.inference.catalog import Catalog
from rowwise.inference.scorer import Scorer
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.training.evaluation.held_out_lists import HeldOutLists
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.validation.device_memory import evaluation_batch

_SEEN_SHARE_TO_WARN = 0.2


class HeldOut:
    """The validation or the test split. If it has no rows, its metrics are empty."""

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
        is_ranked = architecture.task.ranks_items and len(examples)
        self._lists = HeldOutLists(rows, examples, encoder, catalog, devices) if is_ranked else None
        rows_per_call = evaluation_batch(architecture, devices.accelerator, examples.ids_per_bag)
        self._batch_size = min(rows_per_call, len(examples))

    def __len__(self) -> int:
        return len(self._examples)

    def metrics(
        self, score: Callable[[Batch], Array], read: Callable[[str], Any]
    ) -> dict[str, float]:
        """Return the model's metrics on these rows.

        Args:
            score: Scores a batch. A task with labels uses this.
            read: Gives a weight by its logical name. Retrieval uses this, to rank all items.
        """
        if not self._lists:
            return self._label_metrics(score)
        weights = {path: read(path) for path in sorted(self._architecture.shapes())}
        return self._lists.metrics(Scorer(self._architecture, self._encoder, weights))

    def baseline(self) -> dict[str, float]:
        """Return the metrics of predicting the mean label, or listing the most popular items."""
        if self._lists:
            return self._lists.baseline()
        constant = self._architecture.task.baseline_score(self._encoder.label)
        return self._label_metrics(lambda batch: np.full(batch.size, constant))

    def warnings(self, split: str) -> Iterator[str]:
        """Yield a warning if many held-out pairs were also trained on."""
        if self._lists and (share := self._lists.share_seen_before) > _SEEN_SHARE_TO_WARN:
            yield (
                f"{share:.0%} of the {split} pairs are among the rows that the model was trained "
                "on. A list leaves those out, so they count as misses."
            )

    def _label_metrics(self, score: Callable[[Batch], Array]) -> dict[str, float]:
        if not len(self):
            return {}
        scores, labels, weights = np.empty((3, len(self)), np.float32)
        start = 0
        with np.errstate(all="ignore"):  # The caller reports a metric that is not finite.
            for batch in self._examples.in_order(self._batch_size):
                assert batch.weights is not None
                span, real = slice(start, start := start + batch.size), slice(batch.size)
                scores[span] = score(batch)
                labels[span], weights[span] = batch.labels[real], batch.weights[real]
            return self._architecture.task.metrics(scores, labels, weights, self._encoder.label)


def against_baseline(
    task: Task, metrics: dict[str, float], baseline: dict[str, float]
) -> str | None:
    """Return a warning if the model is no better than its task's baseline."""
    name, direction = task.baseline_metric
    if name not in metrics or direction * metrics[name] > direction * baseline[name]:
        return None
    return (
        f"The best {name}, {metrics[name]:.4g}, is no better than the {baseline[name]:.4g} of "
        f"{task.baseline}. Try a lower learning_rate, a higher embedding_l2, or other columns."
    )
