import itertools
import json
import re

import pytest

from tests.ratings import STEPS_AN_EPOCH


def rate(value):
    return {"optimizer": {name: {"learning_rate": value} for name in ("tables", "dense")}}


def series(api, job, name):
    return {m["iterations"]: m["value"] for m in api.list(job, "metrics") if m["name"] == name}


def test_a_job_learns_and_shows_its_counts_and_figures(api, train):
    job = train(api.submit({"training": {"epochs": 6}}))
    assert (job["status"], job["iterations"], job["total_iterations"]) == ("succeeded", 90, 90)
    assert job["optimizers"] == [{"name": name, "iterations": 90} for name in ("dense", "tables")]
    rmse = series(api, job, "rmse")
    assert list(rmse) == [15, 30, 45, 60, 75, 90]
    assert (job["metrics"], job["best_metrics"]) == (
        {"rmse": rmse[90]},
        {"rmse": min(rmse.values())},
    )
    assert rmse[90] < 0.3  # The noise is 0.2, and the ratings' own spread is 1.


@pytest.mark.parametrize("model", ["factorization", "mlp"])
def test_a_binary_job_with_the_default_layout_learns(api, train, model):
    patch = {"data": {"label": "liked", "task": "binary"}, "model": {"type": model}}
    job = train(api.submit(patch, {"optimizer": None, "training": {"epochs": 6}}))
    assert job["metrics"]["auc"] > 0.95 and job["metrics"]["log_loss"] < 0.4


def test_the_order_of_keys_changes_no_result(api, train):
    spec = api.spec({"model": {"type": "mlp"}})
    backwards = json.loads(json.dumps(spec), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    first, second = (train(api.call("POST", "/v1/jobs", 202, json=s)) for s in (spec, backwards))
    assert api.outcome(first) == api.outcome(second)


def test_patience_stops_a_job_and_the_best_outlives_retention(api, train):
    training = {"epochs": 99, "early_stopping_patience": 3, "checkpoint_every_steps": 5}
    job = train(api.submit(rate(0), {"training": training | {"keep_checkpoints": 2}}))
    assert (job["status"], job["iterations"]) == ("succeeded", 4 * STEPS_AN_EPOCH)
    kept = [(c["iterations"], c["best"]) for c in api.list(job, "checkpoints")]
    assert kept == [(15, True), (55, False), (60, False)]


def test_the_last_step_is_evaluated_and_saved_wherever_it_falls(api, train):
    job = train(api.submit({"training": {"epochs": None, "max_steps": 23, "eval_every_steps": 10}}))
    assert list(series(api, job, "rmse")) == [10, 20, 23]
    assert api.list(job, "checkpoints")[-1]["metrics"] == job["metrics"]


def test_a_job_may_train_on_all_its_rows_and_save_by_the_clock(api, train):
    training = {"epochs": 1, "checkpoint_every_seconds": 1e-9}
    job = train(api.submit({"data": {"validation_fraction": 0}, "training": training}))
    assert (job["status"], job["metrics"], job["best_metrics"]) == ("succeeded", {}, {})
    assert [c["iterations"] for c in api.list(job, "checkpoints")] == [14, 15, 16]


def test_a_diverging_job_fails_at_its_step_and_leaves_a_good_checkpoint(api, train):
    sgd = {"type": "sparse_sgd", "initial_accumulator": None, "learning_rate": 100}
    training = {"checkpoint_every_steps": 1, "keep_checkpoints": 99}
    job = train(api.submit({"optimizer": {"tables": sgd}, "training": training}))
    step = int(re.search(r"NaN.* at step (\d+)", job["error"])[1])
    checkpoints = api.list(job, "checkpoints")
    assert (job["status"], job["attempt"], job["iterations"]) == ("failed", 1, step)
    assert checkpoints[-1]["iterations"] == step - 1
    mended = api.restore(job, checkpoint_id=checkpoints[0]["id"], overrides=rate(0.01))
    assert train(mended)["status"] == "succeeded"


def test_weights_that_overflow_never_reach_a_checkpoint(api, train):
    sgd = {"type": "sparse_sgd", "initial_accumulator": None, "learning_rate": 1e39}
    job = train(
        api.submit({"optimizer": {"tables": sgd}, "training": {"checkpoint_every_steps": 1}})
    )
    assert re.match(r"tables/items/bias became .* at step 1\.", job["error"])
    assert api.list(job, "checkpoints") == []


def test_a_worker_that_must_leave_loses_no_step(api, train):
    job, steps = api.submit(), itertools.count()
    left = train(job, should_stop=lambda: next(steps) == 20)
    assert (left["status"], left["iterations"]) == ("queued", 20)
    unbroken = train(api.submit())
    assert api.outcome(train(job)) == api.outcome(unbroken)
    assert series(api, job, "loss") == series(api, unbroken, "loss")


def test_the_trainer_holds_the_real_vocabulary_against_the_limit(api, service, train):
    job = api.submit()
    object.__setattr__(service, "config", service.config.model_copy(update={"memory_limit": 1}))
    assert "the limit is 1 bytes" in train(job)["error"]
