"""Boosted trees beside a network, in real jobs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.clicks import HELD_OUT, SEVERAL, as_csv, click_rows, click_spec, exported, metrics_of
from tests.conftest import BACKEND

EVERY_KIND_OF_INPUT = {
    "data": {
        "numeric": ["price", "at"],
        "transforms": {
            "at": {"type": "calendar", "trend": True},
            "price": {"type": "piecewise_linear"},
        },
    },
    "embedding": {
        "tables": {"seen": {"embedding_dim": 4}},
        "features": {"seen": {"table": "seen", "separator": "|"}},
    },
}
TREES = {"trees": {"max_trees": 60}}


def test_a_blend_gives_the_reported_predictions_wherever_it_predicts(api, train, tmp_path):
    unseen = click_rows(200, seed=2)
    more = {
        "data": {"test": (test := api.upload(as_csv(unseen)))},
        "model": {"type": "factorization", "hidden_units": None},
        "training": {"calibration": "platt", "checkpoint_every_steps": 7, "keep_checkpoints": 20},
    }
    job = train(api.post(click_spec(api, EVERY_KIND_OF_INPUT, TREES, more)))
    report = api.client.report(job["id"])
    parts = report["validation"]["parts"]
    assert 0 < parts["tree_weights"]["click"] < 1 and 5 < parts["tree_counts"]["click"] <= 120
    assert job["best_metrics"]["log_loss"] < min(parts[x]["log_loss"] for x in ("network", "trees"))
    served = api.predict(job, HELD_OUT)
    assert metrics_of(served, HELD_OUT) == pytest.approx(job["best_metrics"], abs=1e-4)
    tested = pytest.approx(job["test_metrics"], abs=1e-4)
    assert metrics_of(api.predict(job, unseen), unseen) == tested
    evaluation = train(api.evaluate(job, test))
    assert evaluation["test_metrics"] == tested
    assert api.client.report(evaluation["id"])["test"]["parts"]["trees"] == pytest.approx(
        report["test"]["parts"]["trees"]
    )

    first = min(api.list(job, "checkpoints"), key=lambda checkpoint: checkpoint["iterations"])
    restored = train(api.restore(job, checkpoint_id=first["id"]))
    assert first["iterations"] == 7 and api.predict(restored, HELD_OUT) == served
    assert api.client.report(restored["id"]) == report

    model = api.download(job, tmp_path / "model")
    assert model.predict(HELD_OUT) == pytest.approx(served)
    (listed,) = model.recommend(HELD_OUT[:1], 12, "item", exclude_seen=False)
    scores = model.predict([HELD_OUT[0] | {"item": each["id"]} for each in listed])
    assert [each["score"] for each in listed] == pytest.approx(sorted(scores, reverse=True))
    with pytest.raises(ValueError, match="without trees"):
        model.item_vectors("item")
    if BACKEND == "tensorflow":
        later = [row | {"at": row["at"].replace("2024", "2025")} for row in HELD_OUT]
        answer = exported(model, HELD_OUT + later, tmp_path / "saved")["predictions"].numpy()
        assert answer == pytest.approx(served + model.predict(later), abs=1e-5)


def test_each_label_has_its_own_trees_and_a_sequence_is_left_to_the_network(api, train, tmp_path):
    sequence = {"embedding": {"features": {"seen": {"max_sequence_length": 2}}}}
    job = train(api.post(click_spec(api, SEVERAL, EVERY_KIND_OF_INPUT, sequence, TREES)))
    parts = api.client.report(job["id"])["validation"]["parts"]
    assert parts["tree_weights"]["seconds"] > 0.8
    assert parts["trees"]["seconds/rmse"] < job["baseline_metrics"]["seconds/rmse"] / 3
    model = api.download(job, tmp_path / "model")
    assert list(model.blend.trees.statistics) == ["item", "user"]
    seconds = [x["seconds"] for x in model.predict(HELD_OUT)]
    errors = [x - row["seconds"] for x, row in zip(seconds, HELD_OUT, strict=True) if row["click"]]
    rmse = np.sqrt(np.mean(np.square(errors)))
    assert rmse == pytest.approx(job["best_metrics"]["seconds/rmse"], rel=1e-4)
    if BACKEND == "tensorflow":
        answer = exported(model, HELD_OUT, tmp_path / "saved")
        assert answer["predictions/seconds"].numpy() == pytest.approx(seconds, rel=1e-5)


@pytest.mark.parametrize("all_rows", [False, True])
def test_trees_on_a_sample_with_fewer_negatives_give_the_true_probabilities(api, train, all_rows):
    data = {"train": api.upload(as_csv(click_rows(8000))), "negative_sample_rate": 0.25}
    data |= {"validation": None, "validation_fraction": 0.4, "test": api.upload(as_csv(HELD_OUT))}
    trees = {"max_rows": 1000, "all_rows": all_rows}
    job = train(
        api.post(click_spec(api, {"data": data, "trees": trees, "training": {"epochs": 1}}))
    )
    for report in api.client.report(job["id"]).values():
        alone = report["parts"]["trees"]
        assert alone["prediction_ratio"] == pytest.approx(1, abs=0.2) and alone["auc"] > 0.7


def test_trees_of_all_rows_learn_from_the_held_out_ones_but_are_not_judged_on_them(
    api, train, tmp_path
):
    """The latest rows are held out, and only they show that an item on sale gets clicked."""
    rows = [row | {"time": index, "sale": 0} for index, row in enumerate(click_rows())]
    rows[-30:] = [row | {"sale": 1, "click": 1} for row in rows[-30:]]
    data = {"train": api.upload(as_csv(rows)), "validation": None, "validation_fraction": 0.2}
    spec = click_spec(api, {"data": data | {"time_column": "time", "numeric": ["sale"]}})
    spec["training"] |= {"checkpoint_every_steps": 7, "keep_checkpoints": 20}
    plain, job = (train(api.post(spec | {"trees": {"all_rows": x}})) for x in (False, True))
    assert job["best_metrics"] == plain["best_metrics"]

    def trees_effect_of_a_sale(job):
        model = api.download(job, tmp_path / job["id"])
        alone = replace(model, blend=model.blend._replace(weights=[1.0]))
        return np.subtract(*alone.predict([rows[0] | {"sale": sale} for sale in (1, 0)]))

    assert trees_effect_of_a_sale(job) > trees_effect_of_a_sale(plain) == 0

    first = min(api.list(job, "checkpoints"), key=lambda checkpoint: checkpoint["iterations"])
    again = {"warm_start": {"job": job["id"]}, "training": {"max_steps": 0}}
    for later in map(train, (api.restore(job, checkpoint_id=first["id"]), api.post(again))):
        assert later["best_metrics"] == pytest.approx(job["best_metrics"])
        assert api.predict(later, rows) == pytest.approx(api.predict(job, rows))

    unseen = api.upload(as_csv([row | {"sale": 0} for row in HELD_OUT]))
    judged = train(api.post(again | {"data": {"validation": unseen}}))
    evaluation = train(api.evaluate(judged, unseen))
    assert judged["best_metrics"] == pytest.approx(evaluation["test_metrics"], abs=1e-4)


def test_a_sample_for_the_trees_draws_on_all_of_a_sorted_file(api, train):
    rows = sorted(click_rows(4000), key=lambda row: row["click"])
    sampled = {"data": {"train": api.upload(as_csv(rows))}, "trees": {"max_rows": 1000}}
    job = train(api.post(click_spec(api, sampled, {"training": {"epochs": 1}})))
    alone = api.client.report(job["id"])["validation"]["parts"]["trees"]
    assert alone["prediction_ratio"] == pytest.approx(1, abs=0.2) and alone["auc"] > 0.7


def test_a_warm_start_warns_if_its_parents_trees_or_calibration_may_not_suit_it(api, train):
    parent = train(api.post(click_spec(api, TREES, {"training": {"calibration": "platt"}})))
    rows = api.upload(as_csv([row | {"tap": row["click"]} for row in HELD_OUT]))
    start = {"warm_start": {"job": parent["id"]}, "training": {"max_steps": 0}}
    start["data"] = {"train": rows, "validation_fraction": 0}
    renamed = start | {"data": start["data"] | {"label": "tap"}}
    assert "they predict 'click'" in str(api.client.validate(renamed)["warnings"])
    assert "loses its parent's calibration" in str(api.client.validate(start | {"trees": None}))
    alone = metrics_of(api.predict(train(api.post(start | {"trees": None})), HELD_OUT), HELD_OUT)
    network = api.client.report(parent["id"])["validation"]["parts"]["network"]
    assert alone == pytest.approx(network, abs=1e-4)


def test_a_warm_start_keeps_its_parents_trees_unless_it_refits_them(api, train):
    parent = train(api.post(click_spec(api, TREES, {"training": {"epochs": 1}})))
    # These ids sort before the parent's, which therefore move to other rows.
    rows = [row | {"item": f"a{row['item']}"} for row in click_rows(200, 3)]
    start = {
        "warm_start": {"job": parent["id"]},
        "data": {"train": api.upload(as_csv(rows)), "validation_fraction": 0},
        "optimizer": {name: {"learning_rate": 1e-30} for name in ("tables", "dense")},
    }
    kept = train(api.post(start))
    assert api.predict(kept, HELD_OUT) == pytest.approx(api.predict(parent, HELD_OUT))

    changed = start | {"trees": {"max_trees": 2}}
    assert "Set trees.refit" in api.faults("/v1/jobs", changed)["/trees/max_trees"]
    changed["trees"]["refit"] = True
    assert "validation rows" in api.faults("/v1/jobs", changed)["/trees"]
    changed["data"]["validation_fraction"] = 0.3
    refitted = train(api.post(changed))
    assert api.client.report(refitted["id"])["validation"]["parts"]["tree_counts"]["click"] <= 4
    tonight = {
        "warm_start": {"job": refitted["id"]},
        "data": {"train": parent["spec"]["data"]["train"]},
    }
    assert "refit" not in api.client.validate(tonight)["spec"]["trees"]


@pytest.mark.parametrize(
    ("patch", "pointer", "words"),
    [
        ({"data": {"validation": None, "validation_fraction": 0}}, "/trees", "validation rows"),
        ({"trees": {"refit": True}}, "/trees/refit", "needs a warm start"),
        (
            {"data": {"task": "retrieval", "label": None, "user": "user", "item": "item"}},
            "/trees",
            "Retrieval has no label",
        ),
        (
            {"data": {"numeric": ["price"], "transforms": {"price": {"trend": True}}}},
            "/data/transforms/price/trend",
            "'calendar'",
        ),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(api, patch, pointer, words):
    assert words in api.faults("/v1/jobs", click_spec(api, TREES, patch))[pointer]
