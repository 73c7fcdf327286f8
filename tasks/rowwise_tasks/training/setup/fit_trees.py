"""Gives a job its boosted trees: fitted to its rows, or taken over from a warm start's parent."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import sequences_of
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.families.tasks import LabelledTask, Scored
from rowwise.inference.trees import Trees, statistics_of, statistics_width
from rowwise_tasks.data.encoding import Encoded
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.trained import JobTrees
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.training.evaluation.blending import tree_weights
from rowwise_tasks.training.setup.boosting import Ensemble, Sample, boost, forest_of
from rowwise_tasks.training.setup.id_statistics import (
    FOLDS,
    id_statistics,
    with_rare_ids,
    without_rare_ids,
)
from rowwise_tasks.training.setup.tree_rows import TreeRows

_ROWS_TO_RECOGNIZE = 10_000


def fit_trees(spec: JobSpec, encoder: Encoder, examples: Encoded, progress: Progress) -> JobTrees:
    """Fit a forest for each label to the training rows, or to a sample if there are many.

    Raises:
        Refusal: If a sample has no row with one of the labels, or LightGBM cannot be loaded.
    """
    assert spec.trees
    grower = _Grower(spec, encoder, progress)
    most = spec.trees.most_rows(len(grower.columns) + len(encoder.numeric))
    seed = spec.training.seed
    train = TreeRows.sampled(examples.train, encoder, most, seed, is_training=True)
    validation = TreeRows.sampled(examples.validation, encoder, most, seed, is_training=False)
    grower.require_labels("training", train)
    grower.require_labels("validation", validation)
    trees, ensembles = grower.until_no_gain(train, validation)
    if not (spec.trees.all_rows and spec.data.holds_out):
        return JobTrees(trees)
    if (share := most / len(examples.train)) < 1:  # Both splits must be sampled alike.
        count = math.ceil(share * len(examples.validation))
        validation = TreeRows.sampled(examples.validation, encoder, count, seed, is_training=False)
    return JobTrees(grower.as_many_as(ensembles, TreeRows.stacked([train, validation])), trees)


def validation_digest(encoder: Encoder, examples: Encoded) -> str | None:
    """Return a hash by which a warm start can tell that it has the same validation rows."""
    if not len(examples.validation):
        return None
    return TreeRows.sampled(examples.validation, encoder, _ROWS_TO_RECOGNIZE, 0, False).digest()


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
    """Grows a job's trees on rows that are in memory.

    Each label's forest mixes two ensembles. The first reads the mean label of every id. Those of
    rare ids are noisy, and can keep trees from finding an exact rule, so the second does without.
    """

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

    def until_no_gain(
        self, train: TreeRows, validation: TreeRows
    ) -> tuple[Trees, list[list[Ensemble]]]:
        """Grow trees while they lower the validation loss. Return each label's ensembles too."""
        statistics, seen = self._statistics(train)
        held_out = EncodedRows(validation.ids, validation.numbers)
        looked_up = statistics_of(held_out, statistics, self._encoder)
        pairs = zip(self._samples(train, seen), self._samples(validation, looked_up), strict=True)
        ensembles = [self._mixed(label, *pair) for label, pair in enumerate(pairs)]
        return self._joined(ensembles, statistics), ensembles

    def as_many_as(self, earlier: list[list[Ensemble]], rows: TreeRows) -> Trees:
        """Grow ensembles on some rows, with the sizes and shares of each label's earlier ones."""
        statistics, seen = self._statistics(rows)
        ensembles = []
        for label, sample in enumerate(self._samples(rows, seen)):
            ensembles.append(
                [
                    Ensemble(
                        self._boost(label, sample.only(columns), x.num_trees()), columns, share
                    )
                    for x, columns, share in earlier[label]
                ]
            )
        return self._joined(ensembles, statistics)

    def _mixed(self, label: int, train: Sample, validation: Sample) -> list[Ensemble]:
        """Grow both of a label's ensembles, and return those that get a share of its score."""
        grown, scores = [], []
        for columns in self._inputs_of_ensembles(train.inputs.shape[1]):
            booster = self._boost(label, train.only(columns), held_out := validation.only(columns))
            grown.append((booster, columns))
            predicted = booster.predict(held_out.inputs, raw_score=True, num_threads=1)
            scores.append(validation.offsets + predicted)
        first = Scored(scores[0], validation.labels, validation.weights)
        (second,) = tree_weights(self._tasks[label], first, scores[1][:, None])
        shares = zip(grown, (1 - second, second), strict=True)
        return [Ensemble(*each, share) for each, share in shares if share]

    def _inputs_of_ensembles(self, count: int) -> tuple[Array, Array]:
        """Return which of `count` inputs each ensemble reads. Both read all the numbers."""
        labels, numeric = len(self._labels), self._encoder.numeric
        width = statistics_width(labels)
        starts = {column: index * width for index, column in enumerate(self.columns)}
        first = [start + at for start in starts.values() for at in with_rare_ids(labels)]
        # To the second, a column that is both an id and a number is only a number.
        second = [
            starts[x] + at for x in starts if x not in numeric for at in without_rare_ids(labels)
        ]
        numbers = range(len(starts) * width, count)
        return np.array([*first, *numbers]), np.array([*second, *numbers])

    def _boost(self, label: int, train: Sample, until: Sample | int) -> Any:
        stage = partial(self._progress, f"growing the trees of {self._labels[label]!r}")
        return boost(self._spec, train, until, self._tasks[label].has_classes, stage)

    def _joined(self, ensembles: list[list[Ensemble]], statistics: dict[str, Array]) -> Trees:
        return Trees(list(map(forest_of, ensembles, self._baselines)), statistics)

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
