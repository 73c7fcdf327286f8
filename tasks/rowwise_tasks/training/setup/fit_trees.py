"""Gives a job its boosted trees: fitted to its rows, or taken over from a warm start's parent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import sequences_of
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.families.tasks import LabelledTask
from rowwise.inference.trees import Forest, Trees, statistics_of
from rowwise_tasks.data.encoding import Encoded
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.trained import JobTrees
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.training.setup.boosting import Sample, boost, forest_of
from rowwise_tasks.training.setup.id_statistics import FOLDS, id_statistics
from rowwise_tasks.training.setup.tree_rows import TreeRows

_MOST_CELLS = 25_000_000
"""By default the trees' rows have at most this many cells, which bounds the memory for fitting."""


def fit_trees(spec: JobSpec, encoder: Encoder, examples: Encoded, progress: Progress) -> JobTrees:
    """Fit a forest for each label to the training rows, or to a sample if there are many.

    Raises:
        Refusal: If a sample has no row with one of the labels, or LightGBM cannot be loaded.
    """
    assert spec.trees
    grower = _Grower(spec, encoder, progress)
    most = spec.trees.max_rows or _MOST_CELLS // (len(grower.columns) + len(encoder.numeric))
    train = TreeRows.of(examples.train.sample(most), is_training=True)
    validation = TreeRows.of(examples.validation.sample(most), is_training=False)
    grower.require_labels("training", train)
    grower.require_labels("validation", validation)
    trees = grower.until_no_gain(train, validation)
    if not (spec.trees.all_rows and spec.data.holds_out):
        return JobTrees(trees)
    if (share := most / len(examples.train)) < 1:  # Both splits must be sampled alike.
        sample = examples.validation.sample(round(share * len(examples.validation)))
        validation = TreeRows.of(sample, is_training=False)
    return JobTrees(grower.as_many_as(trees, train.followed_by(validation)), trees)


def inherited_trees(parent: JobTrees, moved: Mapping[str, Array], encoder: Encoder) -> JobTrees:
    """Return a parent's trees for tables that have grown. To them, a new id is an unknown one.

    `moved` maps each table's old rows to its new ones.
    """

    def grown(trees: Trees) -> Trees:
        statistics = {}
        for column, before in trees.statistics.items():
            statistics[column] = np.tile(before[0], (encoder.known_in(column).rows, 1))
            statistics[column][moved[encoder.features[column]]] = before
        return replace(trees, statistics=statistics)

    return JobTrees(*(grown(trees) for trees in parent if trees))


class _Grower:
    """Grows a job's trees on rows that are in memory."""

    def __init__(self, spec: JobSpec, encoder: Encoder, progress: Progress) -> None:
        task = spec.task
        assert isinstance(task, LabelledTask)
        self._spec, self._encoder, self._progress = spec, encoder, progress
        self._tasks, self._labels = task.label_tasks, [spec.data.label or x for x in task.labels]
        self._baselines = np.atleast_1d(task.baseline_score(encoder.label)).tolist()
        self.columns = [x for x in encoder.features if x not in sequences_of(encoder.multi)]
        """The id columns that trees read."""

    def require_labels(self, split: str, rows: TreeRows) -> None:
        for index, label in enumerate(self._labels):
            if not rows.counting_for(index).any():
                raise Refusal(
                    f"None of the {len(rows.labels):,} {split} rows that the trees sampled has a "
                    f"{label!r} and a weight above 0. Raise trees.max_rows."
                )

    def until_no_gain(self, train: TreeRows, validation: TreeRows) -> Trees:
        """Grow trees for as long as they lower the loss on the validation rows."""
        statistics, seen = self._statistics(train)
        held_out = EncodedRows(validation.ids, validation.numbers)
        looked_up = statistics_of(held_out, statistics, self._encoder)
        pairs = zip(self._samples(train, seen), self._samples(validation, looked_up), strict=True)
        return Trees([self._boost(i, *pair) for i, pair in enumerate(pairs)], statistics)

    def as_many_as(self, earlier: Trees, rows: TreeRows) -> Trees:
        """Grow on some rows as many trees for each label as an earlier fit has."""
        statistics, seen = self._statistics(rows)
        counts = (len(forest.roots) for forest in earlier.forests)
        pairs = zip(self._samples(rows, seen), counts, strict=True)
        return Trees([self._boost(i, *pair) for i, pair in enumerate(pairs)], statistics)

    def _boost(self, label: int, train: Sample, until: Sample | int) -> Forest:
        stage = partial(self._progress, f"growing the trees of {self._labels[label]!r}")
        booster = boost(self._spec, train, until, self._tasks[label].has_classes, stage)
        return forest_of(booster, self._baselines[label])

    def _statistics(self, rows: TreeRows) -> tuple[dict[str, Array], Array]:
        """Return each column's statistics by id, and those that the rows themselves may see."""
        count, encoder = len(rows.labels), self._encoder
        folds = np.random.default_rng(self._spec.training.seed).integers(FOLDS, size=count)
        statistics, seen = {}, [np.empty((count, 0), np.float32)]
        for done, column in enumerate(self.columns):
            self._progress("describing the ids to the trees", done / len(self.columns))
            ids = rows.ids.take(np.arange(count), encoder.positions_of([column])[0])
            statistics[column], by_example = id_statistics(
                ids, encoder.known_in(column).rows, rows.labels, rows.weights, folds
            )
            seen.append(by_example)
        return statistics, np.hstack(seen)

    def _samples(self, rows: TreeRows, statistics: Array) -> Iterator[Sample]:
        """Yield the rows that count for each label."""
        inputs = np.hstack([statistics, rows.numbers])
        for index, (task, baseline) in enumerate(zip(self._tasks, self._baselines, strict=True)):
            kept = slice(None) if (counts := rows.counting_for(index)).all() else counts
            offsets = baseline + task.sampling_shift * rows.is_training
            yield Sample(*(x[kept] for x in (inputs, rows.labels[:, index], rows.weights, offsets)))
