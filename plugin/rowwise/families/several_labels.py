"""The task of predicting several labels at once, each with a task of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.families.base import Tensor
from rowwise.families.calibration import Calibration
from rowwise.families.metrics import Bin
from rowwise.families.monitor import TOTAL_LOSS, Metric
from rowwise.families.tasks import BINARY, REGRESSION, LabelledTask, Scale, Scored, SingleLabel

_TASKS = {task.name: task for task in (BINARY, REGRESSION)}


class Head(NamedTuple):
    """One of several labels: its task's name, and its weight in the loss."""

    task: str
    weight: float = 1.0


class SeveralLabels(LabelledTask):
    """Gives each label one column of the scores, in the order of the labels' names.

    A blank label is NaN, and counts in neither the loss nor the metrics. The loss is the weighted
    sum of the labels' own.
    """

    name = "several_labels"
    monitor = Metric.named(TOTAL_LOSS)
    has_heads = True

    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.heads = dict(sorted(heads.items()))
        self.labels = tuple(self.heads)
        self._tasks = [_TASKS[head.task] for head in self.heads.values()]
        self.baseline_metrics = [
            Metric.named(f"{label}/{metric.name}")
            for label, task in zip(self.labels, self._tasks, strict=True)
            for metric in task.baseline_metrics
        ]

    @property
    def label_tasks(self) -> Sequence[SingleLabel]:
        return self._tasks

    def standardize(self, labels: Any, scale: Sequence[Scale]) -> Any:
        each = [task.standardize(labels[:, i], scale[i]) for i, task in enumerate(self._tasks)]
        return np.stack(each, axis=1)

    def link(self, xp: Any, scores: Any, scale: Sequence[Scale]) -> Any:
        each = [task.link(xp, scores[:, i], scale[i]) for i, task in enumerate(self._tasks)]
        return xp.stack(each, axis=1)

    def baseline_score(self, scale: Sequence[Scale]) -> list[float]:
        return [task.baseline_score(own) for task, own in zip(self._tasks, scale, strict=True)]

    def losses(self, ops: Any, outputs: Any, labels: Tensor, is_real: Tensor = None) -> Tensor:
        is_blank = ops.isnan(labels)
        filled = ops.where(is_blank, 0.0, labels)  # A NaN would reach the gradient even if masked.
        each = [
            head.weight * task.losses(ops, outputs[:, i], filled[:, i])
            for i, (task, head) in enumerate(zip(self._tasks, self.heads.values(), strict=True))
        ]
        return ops.sum(ops.where(is_blank, 0.0, ops.stack(each, axis=1)), axis=1)

    def metric_names(self, k: int, has_groups: bool) -> list[str]:
        pairs = zip(self.labels, self._tasks, strict=True)
        own = [f"{label}/{x}" for label, task in pairs for x in task.metric_names(k, has_groups)]
        return [TOTAL_LOSS, *own]

    def metrics(self, rows: Scored, scale: Sequence[Scale], k: int) -> dict[str, float]:
        found = {TOTAL_LOSS: 0.0}
        for index, task, own in self._by_label(rows):
            label, values = self.labels[index], task.metrics(own, scale[index], k)
            found |= {f"{label}/{name}": value for name, value in values.items()}
            loss = (
                values["log_loss"]
                if task.has_classes
                else (values["rmse"] / scale[index].stddev) ** 2
            )
            share = float(own.weights.sum(dtype=float) / rows.weights.sum(dtype=float))
            found[TOTAL_LOSS] += self.heads[label].weight * share * loss
        return found

    def calibration(self, rows: Scored) -> Calibration:
        slopes, intercepts = [1.0] * len(self.labels), [0.0] * len(self.labels)
        for index, task, own in self._by_label(rows):
            (slopes[index],), (intercepts[index],) = task.calibration(own)
        return Calibration(slopes, intercepts)

    def reliability(self, rows: Scored) -> dict[str, list[Bin]]:
        return {
            self.labels[index]: curve
            for index, task, own in self._by_label(rows)
            for curve in task.reliability(own).values()
        }

    def _by_label(self, rows: Scored) -> Iterator[tuple[int, LabelledTask, Scored]]:
        """Yield each label's column, its task and the rows that have it, unless there are none."""
        for index, task in enumerate(self._tasks):
            own = rows._replace(scores=rows.scores[:, index], labels=rows.labels[:, index])
            if (has_label := ~np.isnan(own.labels) & (own.weights > 0)).any():
                yield index, task, own.take(has_label)
