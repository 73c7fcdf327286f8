"""Each metric and calibration, against its definition written out plainly."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowwise.families.metrics import sigmoid
from rowwise.families.tasks import BINARY, REGRESSION, Scale, Scored

ROWS = st.lists(
    st.tuples(st.integers(-2, 2), st.integers(0, 1), st.integers(0, 3), st.integers(-1, 2)),
    max_size=12,
)
BOTH_CLASSES = [(0, 0, 1, 0), (1, 1, 2, 0)]


def scored(rows):
    scores, labels, weights, groups = np.array(rows).T
    return Scored(scores.astype("f"), labels.astype("f"), weights.astype("f"), groups)


def auc_of(rows):
    pairs = [(p, n) for p in rows if p[1] for n in rows if not n[1]]
    won = sum(p[2] * n[2] * ((p[0] > n[0]) + (p[0] == n[0]) / 2) for p, n in pairs)
    return won / sum(p[2] * n[2] for p, n in pairs)


def top_two_of(rows):
    """Recall and NDCG, as means over every way to fill the first two places."""
    best, gains = sorted((row[0] for row in rows), reverse=True)[:2], 1 / np.log2([2, 3])
    orders = [x for x in itertools.permutations(rows, len(best)) if [r[0] for r in x] == best]
    hits, count = np.mean([[r[1] for r in x] for x in orders], 0), sum(row[1] for row in rows)
    return hits.sum() / count, hits @ gains[: len(hits)] / gains[:count].sum()


@given(ROWS)
def test_binary_metrics_follow_their_definitions_with_ties_weights_and_blank_groups(rows):
    found = BINARY.metrics(scored(rows := rows + BOTH_CLASSES), Scale(0.5, 1), k=2)
    rows = [row for row in rows if row[2]]
    scores, labels, weights, _ = np.array(rows).T
    chances, mean = sigmoid(scores), np.average(labels, weights=weights)
    precisions = [np.average(labels[scores >= x], weights=weights[scores >= x]) for x in scores]
    log_loss = -np.average(np.log(np.where(labels, chances, 1 - chances)), weights=weights)
    groups = [own for group in range(3) if (own := [row for row in rows if row[3] == group])]
    mixed = [own for own in groups if len({row[1] for row in own}) == 2]
    recall, ndcg = np.mean([top_two_of(own) for own in groups if any(x[1] for x in own)], 0)
    sizes = [sum(row[2] for row in own) for own in mixed]
    expected = {
        "auc": auc_of(rows),
        "log_loss": log_loss,
        "pr_auc": np.average(precisions, weights=weights * labels),
        "normalized_entropy": log_loss / -(mean * np.log(mean) + (1 - mean) * np.log(1 - mean)),
        "prediction_ratio": np.average(chances, weights=weights) / mean,
        "gauc": np.average(list(map(auc_of, mixed)), weights=sizes),
        "recall_at_2": recall,
        "ndcg_at_2": ndcg,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_the_calibration_error_is_the_mean_gap_in_ten_bins_of_equal_size():
    rng = np.random.default_rng(0)
    logits, labels = np.sort(rng.normal(size=200)), rng.integers(0, 2, 200).astype(float)
    gaps = (sigmoid(logits) - labels).reshape(10, 20).mean(axis=1)
    found = BINARY.metrics(Scored(logits, labels, np.ones(200)), Scale(0.5, 1), k=10)
    assert found["calibration_error"] == pytest.approx(np.abs(gaps).mean())


def test_rows_of_one_class_have_only_the_metrics_that_they_define():
    found = BINARY.metrics(scored([(0, 0, 1, 0), (1, 0, 1, 1)]), Scale(0.5, 1), k=10)
    assert found.keys() == {"log_loss", "calibration_error"}


@pytest.mark.parametrize(("slope", "intercept"), [(0.3, -1), (3, 0.5), (0.05, -4)])
def test_calibration_finds_the_line_that_made_the_labels(slope, intercept):
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(0, 1 / slope, 300_000), np.ones(300_000)
    truth = slope * scores + intercept
    for task, labels in (BINARY, rng.random(300_000) < sigmoid(truth)), (REGRESSION, truth):
        (found,), (shift,) = task.calibration(Scored(scores, labels, weights))
        assert (found / slope, shift) == pytest.approx((1, intercept), abs=0.07)


@given(ROWS)
def test_calibration_is_finite_and_keeps_the_order_on_any_rows(rows):
    for task in (BINARY, REGRESSION):
        (slope,), (intercept,) = task.calibration(scored(rows + BOTH_CLASSES))
        assert 0 < slope < 1000 and np.isfinite(intercept)
