"""The parts of a job's trees: the ids' statistics, the forests and the weight in the blend."""

import lightgbm
import numpy as np
import pytest

from rowwise.encoding.bags import Bags
from rowwise.encoding.transforms import Transform
from rowwise.families.tasks import BINARY, REGRESSION, Scored
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.training.evaluation.blending import tree_weights
from rowwise_tasks.training.setup.boosting import Ensemble, Sample, boost, forest_of
from rowwise_tasks.training.setup.id_statistics import FOLDS, id_statistics, without_rare_ids


def spec_with(threads=1, **trees):
    data = {"train": "rows.csv", "label": "y", "task": "binary", "user": "u", "item": "i"}
    return JobSpec.model_validate({"data": data, "trees": trees, "training": {"threads": threads}})


def forest_alone(booster, offset):
    return forest_of([Ensemble(booster, np.arange(booster.num_feature()), 1)], offset)


@pytest.mark.parametrize("seed", range(5))
def test_a_forest_scores_as_lightgbm_does_even_between_neighbouring_floats(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(600, 4)).astype(np.float32)
    inputs[:, 0] = 1 + rng.integers(8, size=600) * np.finfo(np.float32).eps
    inputs[:, 1] = rng.integers(-1, 2, 600)
    labels = (inputs[:, 0] - 1) * 1e6 + inputs[:, 1] * inputs[:, 2] + rng.normal(size=600) / 10
    settings = {"verbose": -1, "num_threads": 1, "num_leaves": 2 + 9 * seed}
    ensembles, expected = [], 7
    for columns, share in (([0, 1, 2, 3], 0.3), ([2, 0], 0.7)):
        booster = lightgbm.train(settings, lightgbm.Dataset(inputs[:, columns], labels), 20)
        ensembles.append(Ensemble(booster, np.array(columns), share))
        expected += share * booster.predict(inputs[:, columns], num_threads=1)
    assert forest_of(ensembles, 7).scores(np, inputs) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("has_classes", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 30, 500])
def test_rows_with_nothing_to_split_on_leave_the_baseline(rows, has_classes):
    sample = Sample(np.zeros((rows, 2), "f"), np.arange(rows) % 2.0, np.ones(rows), np.ones(rows))
    for until in (sample, 3):
        forest = forest_alone(boost(spec_with(), sample, until, has_classes, print), 1)
        assert forest.scores(np, sample.inputs) == pytest.approx(1)


def test_the_trees_are_the_same_with_any_number_of_threads():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(50_000, 40)).astype(np.float32)
    labels, (weights, offsets) = inputs[:, 0] > rng.normal(size=50_000), rng.random((2, 50_000))
    sample = Sample(inputs, labels * 1.0, weights, offsets)
    one, two = (forest_alone(boost(spec_with(n), sample, 3, True, print), 0) for n in (1, 2))
    assert all(map(np.array_equal, one, two))


@pytest.mark.parametrize("seed", range(5))
def test_the_statistics_of_rare_ids_do_not_depend_on_an_examples_own_label(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(4, size=(200, 1))
    bags = Bags(rng.integers(40, size=lengths.sum()), rng.random(lengths.sum()), lengths)
    labels, folds = rng.normal(size=(200, 1)), rng.integers(FOLDS, size=200)
    # Two examples of one fold swap their labels, so that the overall mean stays.
    pair, swapped = np.flatnonzero((folds == 0) & (lengths[:, 0] > 0))[:2], labels.copy()
    swapped[pair] = labels[pair[::-1]]
    before, after = (id_statistics(bags, 41, x, np.ones(200), folds) for x in (labels, swapped))
    assert after.by_example[pair] == pytest.approx(before.by_example[pair], abs=1e-6)
    assert not np.allclose(after.by_id, before.by_id)
    assert not before.by_id[:, without_rare_ids(1)[1:]].any()


def test_a_common_id_has_its_count_and_its_weighted_mean_in_every_example():
    ids = np.repeat([1, 2], [100, 300])
    labels, weights = np.where(ids == 1, 1.0, 0.0)[:, None], np.where(ids == 1, 2.0, 1.0)
    labels[-100:] = np.nan
    found = id_statistics(Bags.of(ids[:, None]), 4, labels, weights, np.arange(400) % FOLDS)
    lead = 0.5 * 200 / (200 + 20)
    expected = [[0] * 4, [100, lead, 1, lead], [300, -lead, 2, -lead], [0] * 4]
    assert found.by_id == pytest.approx(np.array(expected))
    assert np.array_equal(found.by_example, found.by_id[ids])


@pytest.mark.parametrize("task", [BINARY, REGRESSION])
@pytest.mark.parametrize("truth", [0, 0.25, 1])
def test_many_rows_find_the_true_weight_and_few_stay_near_a_half(task, truth):
    rng = np.random.default_rng(0)
    network, trees = 2 * rng.normal(size=(2, 20_000))
    scores = (1 - truth) * network + truth * trees + rng.logistic(size=20_000)
    rows = Scored(network, (scores > 0) * 1.0 if task.has_classes else scores, np.ones(20_000))
    assert tree_weights(task, rows, trees[:, None]) == [truth]
    assert tree_weights(task, rows.take(slice(2)), trees[:2, None]) == pytest.approx([0.5], abs=0.3)


def test_a_trend_does_not_depend_on_the_hour_and_stops_at_the_last_training_time():
    calendar = Transform(type="calendar", edges=[1.6e9, 1.7e9], trend=True)
    for start, expected in ((1.5e9, -0.5), (1.8e9, 0.5 - 2**-16)):
        inputs = calendar.expand(np, calendar.code(start + 3600.0 * np.arange(168)))
        hours, days, trends = calendar.compact(np, inputs).T
        assert set(trends) == {expected} and len(set(zip(hours, days, strict=True))) == 168
