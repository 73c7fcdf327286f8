"""Monitors, calibration, downsampling and the metrics of segments, in real jobs."""

import numpy as np
import pytest

from tests.clicks import HELD_OUT, as_csv, click_rows, click_spec, exported, metrics_of
from tests.conftest import BACKEND

FITTED = {
    "data": {
        "numeric": ["price", "at"],
        "transforms": {"at": {"type": "calendar"}, "price": {"missing_indicator": True}},
    }
}
OVERFITTING = {
    "optimizer": {"all": {"variables": ["*"], "type": "adam", "learning_rate": 0.05}},
    "model": {"hidden_units": [64]},
    "training": {"epochs": 12},
}


def test_a_calibrated_model_gives_the_reported_probabilities_wherever_it_predicts(
    api, train, tmp_path
):
    unseen = click_rows(200, seed=2)
    data = {"group_column": "user", "segments": ["country"], "test": api.upload(as_csv(unseen))}
    training = {"calibration": "platt", "top_k": 3, "monitor": "gauc", "keep_checkpoints": 1}
    job = train(
        api.post(click_spec(api, FITTED, OVERFITTING, {"data": data, "training": training}))
    )
    curve = [x["value"] for x in api.list(job, "metrics") if x["name"] == "gauc"]
    assert job["monitor"] == "gauc" and job["best_metrics"]["gauc"] == max(curve) > curve[-1]
    assert job["best_metrics"]["prediction_ratio"] == pytest.approx(1, abs=0.01)
    served = api.predict(job, HELD_OUT)
    assert metrics_of(served, HELD_OUT, k=3) == pytest.approx(job["best_metrics"], abs=1e-4)
    assert metrics_of(api.predict(job, unseen), unseen, k=3) == pytest.approx(
        job["test_metrics"], abs=1e-4
    )

    report = api.client.report(job["id"])
    assert sum(x["share"] for x in report["validation"]["reliability"]["click"]) == pytest.approx(1)
    segments = report["validation"]["segments"]["country"]
    assert {x["value"] for x in segments} == {"de", "fr", ""}
    for segment in segments:
        own = [i for i, row in enumerate(HELD_OUT) if row["country"] == segment["value"]]
        expected = metrics_of([served[i] for i in own], [HELD_OUT[i] for i in own], k=3)
        assert (segment["rows"], segment["metrics"]) == (
            len(own),
            pytest.approx(expected, abs=1e-4),
        )
    evaluation = train(api.evaluate(job, data["test"]))
    assert evaluation["test_metrics"] == pytest.approx(job["test_metrics"], abs=1e-4)
    assert api.client.report(evaluation["id"])["test"].keys() == report["test"].keys()
    assert api.client.report(api.restore(job)["id"])["validation"] == report["validation"]

    model = api.download(job, tmp_path / "model")
    assert model.predict(HELD_OUT) == pytest.approx(served)
    ((best,),) = model.recommend(HELD_OUT[:1], 1, "item", exclude_seen=False)
    assert [best["score"]] == pytest.approx(model.predict([HELD_OUT[0] | {"item": best["id"]}]))
    spelled = ["2024-03-04 05:30", "4 March 2024 5:30 am", 1709530200, 1709530200000]
    with pytest.raises(ValueError, match="not a time in seconds"):
        model.predict([HELD_OUT[0] | {"at": 20240304}])
    assert len(set(np.round(model.predict([HELD_OUT[0] | {"at": x} for x in spelled]), 6))) == 1
    if BACKEND == "tensorflow":
        answer = exported(model, HELD_OUT, tmp_path / "saved")
        assert answer["predictions"].numpy() == pytest.approx(served, abs=1e-5)


def test_a_warm_start_keeps_or_refits_the_calibration(api, train):
    judged = {"data": {"group_column": "user", "segments": ["country"]}}
    spec = click_spec(api, judged, {"training": {"calibration": "platt", "top_k": 3, "epochs": 1}})
    parent, strangers = train(api.post(spec)), [row | {"user": "new"} for row in click_rows(200, 3)]
    start = {"warm_start": {"job": parent["id"]}, "training": {"max_steps": 0}}
    kept = train(
        api.post(start | {"data": {"train": spec["data"]["train"], "validation_fraction": 0}})
    )
    assert api.predict(kept, HELD_OUT) == api.predict(parent, HELD_OUT)
    refitted = train(api.post(start | {"data": {"validation": api.upload(as_csv(strangers))}}))
    answer = api.client.predict(refitted["id"], strangers)
    assert answer["unknown_ids"] == {"user": 200}
    rate = np.mean([row["click"] for row in strangers])
    assert np.mean(answer["predictions"]) == pytest.approx(rate, abs=0.005)


def test_a_job_that_chose_an_overconfident_checkpoint_by_its_auc_says_so(api, train):
    """The held-out rows are the training rows, with a few labels flipped."""
    rows = [row | {"user": f"u{index}"} for index, row in enumerate(click_rows(200))]
    noisy = [row | {"click": row["click"] ^ (index % 12 == 0)} for index, row in enumerate(rows)]
    data = {"train": api.upload(as_csv(rows)), "validation": api.upload(as_csv(noisy))}
    job = train(api.post(click_spec(api, OVERFITTING, {"data": data})))
    losses = {
        x["value"]: x["iterations"] for x in api.list(job, "metrics") if x["name"] == "log_loss"
    }
    assert job["monitor"] == "auc" and job["best_metrics"]["log_loss"] > 1.05 * min(losses)
    assert f"against {min(losses):.4g} at step {losses[min(losses)]}," in str(
        api.list(job, "events")
    )


def test_fewer_negatives_make_a_shorter_epoch_and_the_same_probabilities(api, train):
    rows = click_rows(4000)
    data = {"train": api.upload(as_csv(rows)), "negative_sample_rate": 0.25}
    settling = {"all": OVERFITTING["optimizer"]["all"] | {"schedule": {"type": "cosine"}}}
    job = train(api.post(click_spec(api, {"data": data, "optimizer": settling})))
    positives = sum(row["click"] for row in rows)
    kept = positives + (len(rows) - positives) / 4
    assert job["iterations"] == pytest.approx(3 * kept / 64, rel=0.07)
    assert np.mean(api.predict(job, rows)) == pytest.approx(positives / len(rows), rel=0.1)
    had = {row["item"] for row in rows if row["user"] == "u1"}
    assert len(api.recommend(job, [{"user": "u1"}], k=12)[0]) == 12 - len(had)
    assert job["baseline_metrics"]["prediction_ratio"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("patch", "pointer", "words"),
    [
        ({"training": {"monitor": "logloss"}}, "/training/monitor", "Did you mean 'log_loss'"),
        ({"training": {"monitor": "gauc"}}, "/training/monitor", "needs data.group_column"),
        ({"training": {"monitor": "prediction_ratio"}}, "/training/monitor", "cannot monitor"),
        ({"training": {"top_k": 5}}, "/training/top_k", "data.group_column"),
        ({"data": {"segments": ["region"]}}, "/data/segments/0", "no column 'region'"),
        ({"data": {"task": "regression", "group_column": "user"}}, "/data/group_column", "binary"),
        (
            {"data": {"task": "regression", "negative_sample_rate": 0.5}},
            "/data/negative_sample_rate",
            "'binary'",
        ),
        (
            {
                "data": {"validation": None, "validation_fraction": 0},
                "training": {"calibration": "platt"},
            },
            "/training/calibration",
            "validation rows",
        ),
        (
            {"data": {"numeric": ["user"], "transforms": {"*": {"type": "calendar"}}}},
            "/data/train",
            "not a date",
        ),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(api, patch, pointer, words):
    assert words in api.faults("/v1/jobs", click_spec(api, patch))[pointer]
