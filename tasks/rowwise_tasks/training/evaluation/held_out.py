"""Computes a model's metrics on the validation or the test rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture
from rowwise.families.calibration import Calibration
from rowwise.families.metrics import Bin
from rowwise.families.tasks import LabelledTask, Scored
from rowwise.inference.catalog import Catalog
from rowwise.inference.scorer import Scorer
from rowwise.inference.trees import Trees, blended, statistics_of
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.encoded_columns import encoded_column
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import RunState
from rowwise_tasks.store.report import Parts, Report, Segment
from rowwise_tasks.training.evaluation import blending
from rowwise_tasks.training.evaluation.groups import Groups
from rowwise_tasks.training.evaluation.held_out_lists import HeldOutLists, of_new_items
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.validation.device_memory import evaluation_batch

Metrics = dict[str, float]

_SEEN_SHARE_TO_WARN = 0.2


class Evaluation(NamedTuple):
    """How a model did on one split."""

    metrics: Metrics
    tree_weights: list[float] | None
    """How much its trees counted in its scores."""
    calibration: Calibration | None
    """What was then applied to those."""
    report: Callable[[], Report]
    """Computes the details, which only a new best model needs."""


class HeldOut:
    """The validation or the test split. If it has no rows, its metrics are empty."""

    def __init__(
        self,
        rows: Parsed,
        examples: ExampleFile,
        spec: JobSpec,
        architecture: Architecture,
        encoder: Encoder,
        catalog: Catalog,
        devices: Devices,
        trees: Trees | None,
    ) -> None:
        self._examples, self._architecture, self._encoder = examples, architecture, encoder
        self._data, self._k = spec.data, spec.top_k
        self._trees, self._calibrates = trees, bool(spec.training.calibration)
        self._lists, self._catalog, self._is_new = None, catalog, np.zeros(0, bool)
        if architecture.task.ranks_items and len(examples):
            self._lists = HeldOutLists(rows, examples, encoder, catalog, devices, spec.top_k)
        elif spec.data.items and (item := spec.data.item) and len(examples):
            item_rows = np.concatenate(list(encoded_column(rows, item, encoder, respell=True)))
            self._is_new = catalog.items[item].is_new[item_rows]
        columns = spec.data.groupings if len(examples) else []
        self._groups = {column: Groups.of(rows, index) for index, column in enumerate(columns)}
        rows_per_call = evaluation_batch(architecture, devices.accelerator, examples.ids_per_bag)
        self._batch_size = min(rows_per_call, len(examples))

    def __len__(self) -> int:
        return len(self._examples)

    def evaluate(
        self,
        score: Callable[[Batch], Array],
        read: Callable[[str], Any],
        fitted: RunState | None = None,
    ) -> Evaluation:
        """Evaluate a model on these rows, of which there must be some.

        Args:
            score: Scores a batch with the network. A task with labels uses this.
            read: Gives a weight by its logical name. Retrieval uses this, to rank all items.
            fitted: The state that has the model's tree weights and calibration. By default, those
                that the spec asks for are fitted to these rows.
        """
        if not self._lists:
            return self._with_labels(score, fitted)
        weights = {path: read(path) for path in sorted(self._architecture.shapes())}
        lists = self._lists.lists(Scorer(self._architecture, self._encoder, weights, self._catalog))
        of_users = partial(self._lists.metrics, lists)
        report = partial(self._report, of_users, self._lists.first_rows, dict)
        return Evaluation(of_users(), None, None, report)

    def baseline(self) -> Metrics:
        """Return the metrics of predicting the mean label, or listing the most popular items."""
        if self._lists:
            return self._lists.metrics(self._lists.most_popular())
        constant = self._architecture.task.baseline_score(self._encoder.label)
        return self._metrics(self._scored(lambda _: np.array(constant))) if len(self) else {}

    def warnings(self, split: str, baseline: Metrics) -> Iterator[str]:
        """Yield a warning for each way in which these rows suit their metrics badly."""
        if self._lists and (share := self._lists.share_seen_before) > _SEEN_SHARE_TO_WARN:
            yield (
                f"{share:.0%} of the {split} pairs are among the rows that the model was trained "
                "on. A list leaves those out, so they count as misses."
            )
        column = self._data.group_column
        names = self._architecture.task.metric_names(self._k, has_groups=bool(column))
        if baseline and (lacking := [name for name in names if name not in baseline]):
            yield (
                f"No {column!r} has both classes among the {split} rows, so they have no "
                f"{', '.join(lacking)}."
            )

    @cached_property
    def _task(self) -> LabelledTask:
        task = self._architecture.task
        assert isinstance(task, LabelledTask)
        return task

    def _with_labels(self, score: Callable[[Batch], Array], fitted: RunState | None) -> Evaluation:
        weights, calibration = (fitted.tree_weights, fitted.calibration) if fitted else (None, None)
        with np.errstate(all="ignore"):  # The caller reports a metric that is not finite.
            rows = network = self._scored(score)
            if self._trees:
                weights = weights or blending.tree_weights(self._task, network, self._tree_scores)
                rows = rows._replace(scores=blended(rows.scores, self._tree_scores, weights))
            if self._calibrates and not fitted and np.isfinite(rows.scores).all():
                calibration = self._task.calibration(rows)
            if calibration:
                rows = rows._replace(scores=calibration(rows.scores))
            metrics = self._metrics(rows)

        def report() -> Report:
            curves = partial(self._task.reliability, rows)
            found = self._report(partial(self._of_segment, rows), slice(None), curves)
            found.parts = self._parts(network, weights) if weights else None
            return found

        return Evaluation(metrics, weights, calibration, report)

    def _metrics(self, rows: Scored) -> Metrics:
        of_new = of_new_items(self._of_segment(rows, self._is_new)) if self._is_new.any() else {}
        return self._task.metrics(rows, self._encoder.label, self._k) | of_new

    def _of_segment(self, rows: Scored, is_in: Array) -> Metrics:
        own = rows.take(is_in)
        return self._task.metrics(own, self._encoder.label, self._k) if own.weights.any() else {}

    @cached_property
    def _tree_scores(self) -> Array:
        """The trees' scores, with a column for each label. They are the same at every step."""
        trees, encoder, scores = self._trees, self._encoder, []
        assert trees
        for batch in self._examples.in_order(self._batch_size):
            statistics = statistics_of(batch.rows, trees.statistics, encoder)
            scores.append(trees.scores(statistics, batch.numeric, encoder)[: batch.size])
        return np.concatenate(scores)

    def _parts(self, network: Scored, weights: list[float]) -> Parts:
        assert self._trees
        labels = [self._data.label or label for label in self._task.labels]
        counts = [len(forest.roots) for forest in self._trees.forests]
        trees = network._replace(scores=self._tree_scores.reshape(network.scores.shape))
        return Parts(
            tree_counts=dict(zip(labels, counts, strict=True)),
            tree_weights=dict(zip(labels, weights, strict=True)),
            network=self._metrics(network),
            trees=self._metrics(trees),
        )

    def _scored(self, score: Callable[[Batch], Array]) -> Scored:
        shape = len(self), *np.shape(self._encoder.label)[:-1]
        (scores, labels), weights = np.empty((2, *shape), np.float32), np.empty(len(self), "f")
        start = 0
        for batch in self._examples.in_order(self._batch_size):
            assert batch.weights is not None
            span, real = slice(start, start := start + batch.size), slice(batch.size)
            scores[span] = score(batch)
            labels[span], weights[span] = batch.labels[real], batch.weights[real]
        groups = self._groups.get(self._data.group_column or "")
        return Scored(scores, labels, weights, groups.numbers if groups else None)

    def _report(
        self,
        metrics_of: Callable[[Array], Metrics],
        judged: Array | slice,
        curves: Callable[[], Mapping[str, list[Bin]]],
    ) -> Report:
        """Make the report. `metrics_of` takes a mask over the rows that are `judged`."""
        segments = {}
        for column in self._data.segments or ():
            values, numbers = self._groups[column]
            segments[column] = [
                Segment(value=value, rows=int(is_in.sum()), metrics=metrics_of(is_in))
                for value, is_in in Groups(values, numbers[judged]).segments()
            ]
        reliability = {
            self._data.label or label: [each._asdict() for each in bins]
            for label, bins in curves().items()
        }
        return Report.model_validate({"reliability": reliability, "segments": segments})
