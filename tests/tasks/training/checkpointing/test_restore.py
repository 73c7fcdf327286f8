import itertools

import json_merge_patch
import pytest
from sqlalchemy import func, select, update

from rowwise.settings.parameters import PARAMETERS
from rowwise_tasks.store.schema import Blob, Checkpoint, Chunk
from tests.servers import on_both_databases

EVERY_KIND = {
    "model": {"type": "mlp", "hidden_units": [8]},
    "optimizer": {
        "tables": {"variables": ["tables/users/*"]},
        "items": {"variables": ["tables/items/*"], "type": "yogi", "learning_rate": 0.3},
        "dense": {"variables": ["dense/output/*"], "type": "nadam", "learning_rate": 0.3},
        "hidden": {"variables": ["dense/hidden*"], "type": "sm3", "momentum": 0.9},
    },
}
KEEP_ALL = {"training": {"checkpoint_every_steps": 11, "keep_checkpoints": 99}}


def at(api, job, iterations):
    return next(c for c in api.list(job, "checkpoints") if c["iterations"] == iterations)


def damage(service, checkpoint):
    with service.database.write() as session:
        blob_id = session.get(Checkpoint, checkpoint["id"]).manifest["variables"]["blob_id"]
        data = session.get(Chunk, (blob_id, 0)).data
        flipped = bytes([data[0] ^ 1]) + data[1:]
        session.execute(update(Chunk).where(Chunk.blob_id == blob_id).values(data=flipped))


@pytest.mark.long
def test_a_restore_from_any_checkpoint_ends_as_the_unbroken_job(api, train):
    patience = {"training": {"epochs": 30, "early_stopping_patience": 2, "eval_every_steps": 7}}
    unbroken = train(api.submit(EVERY_KIND, KEEP_ALL, patience))
    checkpoints = api.list(unbroken, "checkpoints")
    assert unbroken["iterations"] < unbroken["total_iterations"] and len(checkpoints) > 4
    for checkpoint in checkpoints:
        restored = train(api.restore(unbroken, checkpoint_id=checkpoint["id"]))
        assert api.outcome(restored) == api.outcome(unbroken)
        assert restored["parent_id"] == unbroken["id"]
        assert all(
            m["iterations"] > checkpoint["iterations"] for m in api.list(restored, "metrics")
        )


def test_more_epochs_end_as_a_job_that_always_had_them(api, train):
    short = train(api.submit({"training": {"max_steps": 20}}))
    longer = train(api.restore(short, overrides={"training": {"epochs": 4, "max_steps": None}}))
    unbroken = train(api.submit({"training": {"epochs": 4}}))
    assert api.outcome(longer) == api.outcome(unbroken)
    later, whole = ([m["value"] for m in api.list(job, "metrics")] for job in (longer, unbroken))
    assert later == whole[-len(later) :]


def test_new_rates_take_effect_and_the_best_so_far_comes_along(api, train):
    parent = train(api.submit({"training": {"checkpoint_every_steps": 20}}))
    assert 15 not in [c["iterations"] for c in api.list(parent, "checkpoints")]
    frozen = {"optimizer": {name: {"learning_rate": 0} for name in ("tables", "dense")}}
    source = api.list(parent, "checkpoints")[0]
    child = train(api.restore(parent, checkpoint_id=source["id"], overrides=frozen))
    assert child["iterations"] == 45 and child["metrics"] == child["best_metrics"]
    assert child["metrics"] == source["metrics"] != parent["metrics"]


def test_a_checkpoint_keeps_its_best_after_retention_has_dropped_that(api, train):
    job, steps = api.submit({"training": {"keep_checkpoints": 2, "epochs": 2}}), itertools.count()
    train(job, should_stop=lambda: next(steps) == 20)
    best = at(api, job, 15)
    train(job)
    assert [c["iterations"] for c in api.list(job, "checkpoints")] == [20, 30]
    child = api.restore(job, checkpoint_id=at(api, job, 20)["id"])
    assert api.outcome(child)["best"] == [(15, best["digest"])]
    assert child["best_metrics"] == best["metrics"]


MISFITS = {
    "/embedding/tables/users/min_count": {"embedding": {"tables": {"users": {"min_count": 2}}}},
    "/model/type": {"model": {"type": "mlp"}},
    "/data/label": {"data": {"label": "liked"}},
    "/training/batch_size": {"training": {"batch_size": 32}},
    "/training/seed": {"training": {"seed": 1}},
    "/training/threads": {"training": {"threads": 7}},
    "/training/epochs": {"training": {"epochs": 2}},
    "/training/epoch": {"training": {"epoch": 9}},
    "/optimizer/dense/type": {"optimizer": {"dense": {"type": "adam"}}},
    "/optimizer/dense/beta1": {"optimizer": {"dense": {"beta1": 0}}},
    "/optimizer/tables/initial_accumulator": {"optimizer": {"tables": {"initial_accumulator": 1}}},
    "/optimizer": {"optimizer": {"dense": None, "tables": {"variables": ["*"]}}},
}


def test_a_change_that_cannot_fit_the_checkpoint_is_refused(api, train):
    job = train(api.submit())
    for pointer, overrides in MISFITS.items():
        faults = api.faults(f"/v1/jobs/{job['id']}/restore", {"overrides": overrides})
        assert list(faults) == [f"/overrides{pointer}"]
    several = ["/data/label", "/training/epoch", "/training/epochs", "/optimizer/dense/beta1"]
    overrides = json_merge_patch.merge({}, *(MISFITS[pointer] for pointer in several))
    faults = api.faults(f"/v1/jobs/{job['id']}/restore", {"overrides": overrides})
    assert set(faults) == {f"/overrides{pointer}" for pointer in several}
    assert len(api.call("GET", "/v1/jobs", 200)["items"]) == 1
    again = [
        api.http.post(f"/v1/jobs/{job['id']}/restore", headers={"Idempotency-Key": "k"})
        for _ in "ab"
    ]
    assert again[0].json()["id"] == again[1].json()["id"]
    assert "will take no more" in api.restore(job)["warnings"][-1]


@on_both_databases
def test_a_child_outlives_its_parent_and_deleting_both_frees_everything(api, service, train):
    parent = train(api.submit(KEEP_ALL))
    expected = api.outcome(parent)
    child = api.restore(parent, checkpoint_id=at(api, parent, 22)["id"])
    api.call("DELETE", f"/v1/jobs/{parent['id']}", 204)
    assert api.outcome(train(child)) == expected

    api.call("DELETE", f"/v1/jobs/{child['id']}", 204)
    api.call("DELETE", f"/v1/datasets/{child['spec']['data']['train']}", 204)
    with service.database.read() as session:
        assert [session.scalar(select(func.count()).select_from(t)) for t in (Blob, Chunk)] == [
            0,
            0,
        ]
    assert list((service.config.folder / "cache").iterdir()) == []


@pytest.mark.parametrize("damaged", [[33], [11, 15, 22, 30, 33]])
@pytest.mark.long
def test_recovery_passes_over_damaged_checkpoints_and_says_so(api, service, train, damaged):
    job, steps = api.submit(KEEP_ALL), itertools.count()
    train(job, should_stop=lambda: next(steps) == 33)
    for step in damaged:
        damage(service, at(api, job, step))
    assert api.outcome(train(job)) == api.outcome(train(api.submit(KEEP_ALL)))
    warnings = [e["message"] for e in api.list(job, "events") if e["kind"] == "warning"]
    assert sum("does not match its hash" in warning for warning in warnings) == len(damaged)


def test_a_checkpoint_of_a_later_format_is_refused(api, service, train):
    job = train(api.submit())
    with service.database.write() as session:
        row = session.get(Checkpoint, at(api, job, 45)["id"])
        row.manifest = row.manifest | {"format_version": 99}
    assert "format 99" in api.call("POST", f"/v1/jobs/{job['id']}/restore", 409)["detail"]


@pytest.mark.long
def test_every_table_rule_is_a_job_type_that_learns_and_restores(api, train):
    arguments = {
        "sparse_sgd": {"learning_rate": 1},
        "sparse_momentum": {"learning_rate": 0.2, "momentum": 0.5},
        "sparse_rmsprop": {"learning_rate": 0.01, "rho": 0.9, "momentum": 0.1, "epsilon": 1e-6},
        "sparse_adagrad_momentum": {"learning_rate": 0.05, "momentum": 0.5},
        "sparse_adam": {"learning_rate": 0.01, "lazy_adam": False},
    }
    tables = {name: {"embedding_dim": 2} for name in PARAMETERS}
    header = ",".join([*PARAMETERS, "age", "rating"])
    lines = [",".join(map(str, [*[row % 7] * 9, row, row % 7])) for row in range(200)]
    spec = api.spec({"model": {"type": "mlp"}}, KEEP_ALL, {"training": {"epochs": 9}})
    spec["data"]["train"] = api.upload("\n".join([header, *lines]).encode())
    spec["embedding"] = {"tables": tables, "features": {name: {"table": name} for name in tables}}
    spec["optimizer"] = {"dense": spec["optimizer"]["dense"]} | {
        name: {"variables": [f"tables/{name}/*"], "type": name, "learning_rate": 0.05}
        | arguments.get(name, {})
        for name in PARAMETERS
    }
    job = train(api.call("POST", "/v1/jobs", 202, json=spec))
    assert job["best_metrics"]["rmse"] < 0.5
    restored = train(api.restore(job, checkpoint_id=at(api, job, 11)["id"]))
    assert api.outcome(restored) == api.outcome(job)
