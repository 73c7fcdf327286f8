"""Jobs that train on a click and a watch time at once, with dropout."""

from dataclasses import replace

import numpy as np
import pytest

from rowwise.families.registry import family_named
from rowwise.families.several_labels import Head, SeveralLabels
from rowwise.settings.parameters import AdagradParameters
from rowwise_app.client import ApiError
from tests.clicks import HELD_OUT, SEVERAL, as_csv, click_rows, click_spec
from tests.conftest import BACKEND
from tests.tasks.training import kit

TASK = SeveralLabels({"a": Head("binary"), "b": Head("regression", 2)})
MMOE = {
    "data": {"numeric": ["price"], "transforms": {"*": {"type": "piecewise_linear", "buckets": 4}}},
    "model": {"type": "mmoe", "experts": 2, "tower_units": [8], "dropout": 0.1},
    "optimizer": {"all": {"variables": ["*"], "type": "adam", "learning_rate": 0.02}},
    "training": {"epochs": 5, "checkpoint_every_steps": 20, "calibration": "platt"},
}


def with_two_labels(batch, second):
    labels = np.stack([batch.labels, np.full(len(batch.labels), second, "f")], 1)
    return batch._replace(labels=labels, keys=np.arange(len(labels), dtype=np.int32))


def two_headed(family):
    return replace(kit.FACTORIZATION, family=family_named(family)(dropout=0.3), task=TASK)


def initial_weights(architecture):
    return kit.InitialWeights(architecture, [kit.Scale(0.4, 1)] * 2, 0)


@pytest.mark.parametrize("family", ["mlp", "deepfm", "dcn", "dlrm", "mmoe"])
def test_a_blank_label_leaves_its_head_as_it_was(family):
    model = two_headed(family)
    learner = kit.Learner(
        model, kit.layout_for(model, AdagradParameters(0.1)), initial_weights(model)
    )
    (batch,) = kit.batches([16], 16)
    before = kit.values(learner.variables.weights)
    assert np.isfinite(learner.train(with_two_labels(batch, np.nan)))
    for name, after in kit.values(learner.variables.weights).items():
        if name.startswith("dense/output/"):
            changed = (after != before[name]).reshape(-1, 2).any(axis=0)
            assert changed.tolist() == [True, False], name


def test_several_labels_train_restore_predict_rank_and_export(api, train, tmp_path):
    job = train(api.post(click_spec(api, SEVERAL, MMOE)))
    best, baseline = job["best_metrics"], job["baseline_metrics"]
    assert job["monitor"] == "total_loss" and best["click/auc"] > 0.7
    assert best["seconds/rmse"] < baseline["seconds/rmse"] / 2
    middle = next(x for x in api.list(job, "checkpoints") if x["iterations"] == 60)
    assert api.outcome(train(api.restore(job, checkpoint_id=middle["id"]))) == api.outcome(job)

    served = api.predict(job, HELD_OUT)
    errors = [
        x["seconds"] - row["seconds"]
        for x, row in zip(served, HELD_OUT, strict=True)
        if row["click"]
    ]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(best["seconds/rmse"], rel=1e-4)
    assert api.client.report(job["id"])["validation"]["reliability"].keys() == {"click"}

    row, items = {"user": "u1", "price": 1}, [f"i{x}" for x in range(12)]
    each = api.predict(job, [row | {"item": item} for item in items])
    for rank_by, (click, seconds) in (
        ("click", (1, 0)),
        ({"click": 90, "seconds": -1}, (90, -1)),
        (None, (1, 0)),
    ):
        expected = sorted(
            (
                (click * x["click"] + seconds * x["seconds"], item)
                for x, item in zip(each, items, strict=True)
            ),
            reverse=True,
        )
        answer = api.client.recommend(job["id"], [row], 3, exclude_seen=False, rank_by=rank_by)
        listed = [(x["score"], x["id"]) for x in answer["recommendations"][0]]
        assert listed == [(pytest.approx(score, abs=1e-3), item) for score, item in expected[:3]]
    with pytest.raises(ApiError, match="Did you mean 'click'"):
        api.client.recommend(job["id"], [row], rank_by="clicks")

    model = api.download(job, tmp_path / "model")
    assert model.predict(HELD_OUT[:9]) == [pytest.approx(x, rel=1e-5) for x in served[:9]]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model.export_saved_model(tmp_path / "saved")
        columns = {name: [row[name] for row in HELD_OUT] for name in ("user", "item", "price")}
        columns["price"] = np.array(columns["price"], float)
        serve = tf.saved_model.load(tmp_path / "saved").signatures["serving_default"]
        exported = serve(**{name: tf.constant(x) for name, x in columns.items()})
        for label in ("click", "seconds"):
            assert exported[f"predictions/{label}"].numpy() == pytest.approx(
                [x[label] for x in served], rel=1e-4
            )


def test_text_labels_may_be_blank_too(api):
    rows = [row | {"kind": ["paid", "free", ""][i % 3]} for i, row in enumerate(click_rows(90))]
    labels = {"kind": {"task": "binary", "positive_label": "paid"}}
    data = {
        "train": api.upload(as_csv(rows)),
        "validation": api.upload(as_csv(rows[::-1])),
        "labels": labels,
    }
    plan = api.client.validate(click_spec(api, SEVERAL, {"data": data}))
    assert {x["path"]: x["shape"] for x in plan["variables"]}["dense/output/bias"] == [3]
    data["validation"] = api.upload(as_csv([*rows, rows[0] | {"kind": "trial"}]))
    faults = api.faults("/v1/jobs", click_spec(api, SEVERAL, {"data": data}))
    assert (
        "line 92" in faults["/data/validation"]
        and "data.labels.kind.positive_label" in faults["/data/validation"]
    )


@pytest.mark.parametrize(
    ("patch", "pointer"),
    [
        ({"data": {"task": "binary"}}, "/data/task"),
        ({"data": {"labels": {"bought": {"task": "binary"}}}}, "/data/labels/bought"),
        ({"data": {"labels": {"click": {"task": "retrieval"}}}}, "/data/labels/click/task"),
        ({"data": {"numeric": ["seconds"]}}, "/data/numeric/0"),
        ({"model": {"type": "factorization", "hidden_units": None}}, "/model/type"),
        ({"training": {"monitor": "auc"}}, "/training/monitor"),
    ],
)
def test_a_misfit_among_the_labels_is_named(api, patch, pointer):
    assert api.faults("/v1/jobs", click_spec(api, SEVERAL, patch)).keys() == {pointer}
