from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store import jobs
from rowwise_tasks.store.schema import Job, Metric
from rowwise_tasks.sweeps import running
from tests.api import Api
from tests.leases import claim
from tests.ratings import ratings_csv
from tests.servers import on_both_databases

RATE, TYPE = "/optimizer/tables/learning_rate", "/optimizer/tables/type"
ANY_RATE = {RATE: {"low": 0.01, "high": 0.5, "log": True}}


def start(api, space, *patches, **fields):
    return api.call(
        "POST", "/v1/sweeps", 202, json={"spec": api.spec(*patches), "space": space, **fields}
    )


def state(api, service, sweep):
    running.advance_all(service)
    return api.call("GET", f"/v1/sweeps/{sweep['id']}", 200)


def waiting(sweep):
    return [{"id": t["job_id"]} for t in sweep["trials"] if t["status"] == "running"]


@pytest.mark.long
def test_a_sweep_outlasts_failed_trials_and_chooses_by_the_validation_rows(api, service, train):
    layouts = {
        TYPE: {"choices": ["sparse_adagrad", "sparse_adam"]},
        RATE: {"choices": [0.1, 1e30, -1]},
    }
    sweep = start(api, layouts, {"training": {"epochs": 1}}, trials=6, parallel=2)
    assert "With -1, the spec is invalid" in sweep["warnings"][0]
    assert "'sparse_adam' takes no initial_accumulator" in sweep["warnings"][1]
    done = []
    while (sweep := state(api, service, sweep))["status"] == "running":
        assert 1 <= len(waiting(sweep)) <= 2
        done.append(train(waiting(sweep)[0]))
    ended = sorted((t["values"][RATE], t["status"], bool(t["job_id"])) for t in sweep["trials"])
    assert ended == sorted(
        [(-1, "failed", False), (0.1, "succeeded", True), (1e30, "failed", True)] * 2
    )
    best = min(
        (job for job in done if not job["error"]), key=lambda job: job["best_metrics"]["rmse"]
    )
    assert (sweep["status"], sweep["best_job_id"]) == ("succeeded", best["id"])
    assert best["spec"]["optimizer"]["tables"]["type"] == sweep["best_values"][TYPE]
    # The trials share one parsed file, one encoder and one set of encoded rows.
    assert len(list((service.config.folder / "cache").iterdir())) == 3
    api.call("DELETE", f"/v1/jobs/{best['id']}", 204)
    assert state(api, service, sweep)["best_metrics"] == best["best_metrics"]


@pytest.mark.parametrize(("monitor", "winner"), [(None, 0), ("log_loss", 1)])
def test_the_monitor_picks_the_best_trial(api, service, monitor, winner):
    binary = {"data": {"label": "liked", "task": "binary"}, "training": {"monitor": monitor}}
    sweep = start(api, ANY_RATE, binary, trials=2, parallel=2)
    trials = waiting(state(api, service, sweep))
    for trial, auc, log_loss in zip(trials, (0.9, 0.8), (0.5, 0.4), strict=True):
        lease = claim(service, trial)
        with service.database.write() as session:
            (job := jobs.hold(session, lease)).best_metrics = {"auc": auc, "log_loss": log_loss}
            jobs.succeed(session, job, "")
    ended = state(api, service, sweep)
    assert (ended["monitor"], ended["best_job_id"]) == (monitor or "auc", trials[winner]["id"])


def test_a_trial_behind_the_median_is_pruned_at_a_checkpoint(api, service, train):
    sweep = start(api, ANY_RATE, {"training": {"epochs": 9}}, trials=5, parallel=5)
    *others, last = waiting(state(api, service, sweep))
    for other in others:  # They stand for trials that no real one could match.
        claim(service, other)
        with service.database.write() as session:
            session.add_all(
                Metric(job_id=other["id"], iterations=n, name="rmse", value=0.01) for n in range(9)
            )
            (job := session.get(Job, other["id"])).best_metrics = {"rmse": 0.01}
            jobs.succeed(session, job, "")
    state(api, service, sweep)
    last = train(last)
    assert (last["status"], last["iterations"]) == ("cancelled", 45)
    assert api.list(last, "checkpoints")[-1]["iterations"] == 45
    sweep = state(api, service, sweep)
    assert (sweep["status"], sweep["trials"][-1]["status"]) == ("succeeded", "pruned")


@on_both_databases
def test_many_processes_add_each_trial_once_and_cancelling_ends_them(api, service):
    space = {
        "/model/embedding_l2": {"low": 0, "high": 1},
        "/training/batch_size": {"low": 8, "high": 99},
    }
    sweep = start(api, space | ANY_RATE, {"optimizer": None}, trials=9, parallel=4)
    api.cancel(waiting(state(api, service, sweep))[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(running.advance_all, [service] * 4))
    trials = state(api, service, sweep)["trials"]
    assert len(api.call("GET", "/v1/jobs", 200)["items"]) == len(trials) == 5
    assert {tuple(type(t["values"][pointer]) for pointer in space) for t in trials} == {
        (float, int)
    }
    api.call("DELETE", f"/v1/jobs/{trials[0]['job_id']}", 409)
    api.call("DELETE", f"/v1/sweeps/{sweep['id']}", 409)
    assert api.call("POST", f"/v1/sweeps/{sweep['id']}/cancel", 200)["status"] == "cancelled"
    assert [t["status"] for t in state(api, service, sweep)["trials"]] == ["cancelled"] * 5
    api.call("DELETE", f"/v1/sweeps/{sweep['id']}", 204)


def test_a_sweep_that_cannot_work_is_refused_whole(api):
    def faults(space, *patches):
        return list(
            api.faults("/v1/sweeps", {"spec": api.spec(*patches), "space": space, "trials": 2})
        )

    some = {"choices": [1, 2]}
    for pointer in (
        "/training/epoch",
        "training.epochs",
        "/data/validation_fraction",
        "/training/seed",
        "/name/x",
    ):
        assert faults({pointer: some}) == ["/space/" + pointer.replace("/", "~1")]
    for bad in (
        {"low": 0, "high": 1, "log": True},
        {"low": 2, "high": 1},
        {"low": -1, "high": 1},
        {},
    ):
        assert faults({RATE: bad}) == ["/space/" + RATE.replace("/", "~1")]
    assert faults(ANY_RATE, {"data": {"label": "stars"}}) == ["/spec/data/label"]
    assert faults(ANY_RATE, {"data": {"validation_fraction": 0}}) == [
        "/spec/data/validation_fraction"
    ]
    assert (
        api.call("GET", "/v1/sweeps", 200)["items"]
        == api.call("GET", "/v1/jobs", 200)["items"]
        == []
    )


def test_a_choice_that_the_cells_do_not_fit_fails_its_trial_and_a_parent_is_kept(
    api, service, train
):
    sweep = start(api, {"/data/numeric": {"choices": [["age"], ["item"]]}}, trials=2, parallel=2)
    assert sorted(t["status"] for t in state(api, service, sweep)["trials"]) == [
        "failed",
        "running",
    ]
    assert (
        "no effect"
        in start(api, {"/embedding/embedding_dim": {"choices": [8, 16]}}, trials=1)["warnings"][0]
    )
    seeds = {"spec": api.spec(), "space": {"/training": {"choices": [{"seed": 1}, {"seed": 2}]}}}
    assert list(api.faults("/v1/sweeps", seeds | {"trials": 2})) == ["/space/~1training"]

    parent = train(api.submit({"training": {"max_steps": 1}}))
    start(api, ANY_RATE, {"warm_start": {"job": parent["id"]}}, trials=2)
    assert "needs this job" in api.call("DELETE", f"/v1/jobs/{parent['id']}", 409)["detail"]


def test_a_sweep_waits_while_its_file_is_out_of_reach(tmp_path):
    (rows := tmp_path / "ratings.csv").write_bytes(ratings_csv())
    service = Service.open(Config(home=tmp_path / "home", data_roots=(str(tmp_path),)))
    api = Api(TestClient(create_app(service)))
    sweep = start(api, ANY_RATE, {"data": {"train": str(rows)}}, trials=2)
    api.cancel(waiting(state(api, service, sweep))[0])
    away = rows.rename(tmp_path / "away")
    assert "The next trial waits" in state(api, service, sweep)["error"]
    away.rename(rows)
    assert len(waiting(state(api, service, sweep))) == 1
