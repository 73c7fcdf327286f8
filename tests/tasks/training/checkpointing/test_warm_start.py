import re

import numpy as np
import pytest

from rowwise_tasks.jobs import trained
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from tests.servers import on_both_databases
from tests.shop import (
    RATED,
    SIDE_FEATURES,
    TWO_TOWER,
    UNNAMED,
    as_csv,
    described,
    items_of,
    purchases,
    shop_spec,
)
from tests.storage import assert_whole_with_no_orphans

MONDAY = purchases(range(10, 50), range(10, 40))
# New ids sort before, among and after the known ones, and some known ones are absent.
TUESDAY = purchases(range(0, 70, 2), range(0, 50, 3), seed=1)
WHOLE = {"data": {"validation_fraction": 0}}
NO_STEP = {"training": {"max_steps": 0}}


def tomorrow(api, job, rows=TUESDAY, **more):
    return {"warm_start": {"job": job["id"]}, "data": {"train": api.upload(as_csv(rows))}} | more


def state_by_id(service, job):
    """Each weight and slot. Those of the items go by id."""
    saved = Manifest.load(trained.best(service.database, trained.of_job(job["id"]))["manifest"])
    read, items = (
        VariableReader(service.database, saved),
        trained.encoder_of(service.database, saved).known_in("item"),
    )
    state = {name: read(name) for name in saved.variables.arrays if "tables/user" not in name}
    for name in [
        name
        for name, x in state.items()
        if name.startswith("tables/item") and x.shape[:1] == (items.rows,)
    ]:
        state |= {
            (name, id_): row
            for id_, row in zip(
                [b"", *(items[i] for i in range(len(items)))], state.pop(name), strict=True
            )
        }
    return state


@pytest.mark.parametrize(
    ("kind", "distribution"),
    [("sparse_adam", "single"), ("sm3", "single"), ("adafactor", "single"), ("nadam", "mirrored")],
)
def test_rows_and_slots_are_kept_by_id(api, service, train, kind, distribution):
    layout = {"optimizer": {"all": {"variables": ["*"], "type": kind, "learning_rate": 0.05}}}
    more = {"data": {"numeric": ["price"]}, "training": {"epochs": 1}}
    parent = train(api.post(shop_spec(api, MONDAY, RATED, UNNAMED, WHOLE, layout, more)))
    child = train(
        api.post(tomorrow(api, parent, distribution={"strategy": distribution}, **NO_STEP))
    )
    assert (child["status"], child["iterations"], child["kind"]) == ("succeeded", 0, "warm_start")
    assert (child["parent_id"], child["optimizers"]) == (parent["id"], parent["optimizers"])
    before, after = state_by_id(service, parent), state_by_id(service, child)
    assert ("tables/item/embeddings", "00é".encode()) in after.keys() - before.keys()
    for key, value in before.items():
        np.testing.assert_array_equal(after[key], value, err_msg=str(key))
    if kind == "sparse_adam":
        assert api.predict(child, MONDAY) == api.predict(parent, MONDAY)


@on_both_databases
def test_a_warm_start_outlives_its_parent_and_restores_exactly(api, service, train):
    schedule = {
        "variables": ["*"],
        "type": "sparse_adam",
        "learning_rate": 0.05,
        "schedule": {"type": "linear"},
    }
    spec = shop_spec(api, MONDAY, SIDE_FEATURES, TWO_TOWER, WHOLE, {"optimizer": {"all": schedule}})
    parent = train(api.post(spec))
    query = [{"user": "011", "age": 23}]
    (before,) = api.recommend(parent, query, k=99)
    saving = {"training": {"epochs": 3, "checkpoint_every_steps": 4, "keep_checkpoints": 99}}
    still, child = (api.post(tomorrow(api, parent, **more)) for more in (NO_STEP, saving))
    api.call("DELETE", f"/v1/jobs/{parent['id']}", 204)
    api.call("DELETE", f"/v1/datasets/{spec['data']['train']}", 204)

    (after,) = api.recommend(still := train(still), query, k=99)
    assert not re.search("warm-up|epochs", str([still["warnings"], child["warnings"]]))
    assert "warm-up" not in str(api.list(still, "events"))
    scores = {each["id"]: each["score"] for each in after}
    assert {x["id"]: scores[x["id"]] for x in before} == pytest.approx(
        {x["id"]: x["score"] for x in before}, abs=1e-5
    )

    child = train(child)
    assert (child["iterations"], child["optimizers"][0]["iterations"]) == (15, 115)
    first, middle, *_ = api.list(child, "checkpoints")
    assert first["iterations"] == 0
    pair = [described(3) | {"user": "002", "age": 22}]
    assert api.predict(child, pair) != api.predict(still, pair)  # The rate began anew.
    (found,) = api.recommend(child, [{"user": "012", "age": 20}], k=99)
    both = MONDAY + TUESDAY
    assert {x["id"] for x in found} == {r["item"] for r in both} - items_of(both, "012")
    assert api.outcome(train(api.restore(child, checkpoint_id=middle["id"]))) == api.outcome(child)
    assert_whole_with_no_orphans(service)


def test_the_best_score_starts_afresh_and_an_id_with_a_point_is_the_known_one(api, train):
    monday = [row | {"user": int(row["user"])} for row in MONDAY]
    patient = {"training": {"early_stopping_patience": 1}}
    parent = train(api.post(shop_spec(api, monday, RATED, patient)))
    harder = [row | {"user": float(row["user"]), "stars": 9 * row["stars"]} for row in monday]
    child = train(api.post(tomorrow(api, parent, harder)))
    assert child["best_metrics"]["rmse"] > 5 * parent["best_metrics"]["rmse"]
    assert child["iterations"] > 5 and "user 40." in str(api.list(child, "events"))
    assert "/training/epochs: epochs is the parent's" in str(child["warnings"])


def test_what_cannot_fit_the_saved_state_is_refused(api, train):
    parent = train(api.post(shop_spec(api, MONDAY, RATED, {"training": {"epochs": 1}})))
    waiting, base = api.submit(), tomorrow(api, parent)
    for pointer, patch in {
        "/embedding/embedding_dim": {"embedding": {"embedding_dim": 4}},
        "/embedding/columns": {"embedding": {"columns": ["user", "item", "time"]}},
        "/model/type": {"model": {"type": "mlp"}},
        "/data/numeric": {"data": base["data"] | {"numeric": ["age"]}},
        "/optimizer/dense/type": {"optimizer": {"dense": {"type": "adam"}}},
        "/optimizer/dense/beta1": {"optimizer": {"dense": {"beta1": 0}}},
        "/warm_start": {"warm_start": {"job": parent["id"], "model": "shop"}},
        "/warm_start/job": {"warm_start": {"job": waiting["id"]}},
        "/warm_start/model": {"warm_start": {"model": "shop"}},
        "/warm_start/checkpoint_id": {"warm_start": {"job": parent["id"], "checkpoint_id": "c"}},
    }.items():
        assert list(api.faults("/v1/jobs", base | patch)) == [pointer]
    assert "/warm_start/jobs" in api.faults("/v1/jobs", base | {"warm_start": {"jobs": "x"}})
    wider = {"embedding": {"columns": ["user"], "tables": {"item": {"embedding_dim": 99}}}}
    wider["embedding"]["features"] = {"item": {"table": "item"}}
    assert "/embedding/tables/item/embedding_dim" in api.faults("/v1/jobs", base | wider)
    assert list(api.faults("/v1/jobs", api.spec(NO_STEP))) == ["/training/max_steps"]
    free = {"model": {"embedding_l2": 0.2}, "training": {"batch_size": 32, "seed": 4}}
    api.call(
        "POST",
        "/v1/jobs/validate",
        200,
        json=parent["spec"] | free | {"warm_start": base["warm_start"]},
    )


def test_histories_and_items_that_the_parent_did_not_keep_are_read_from_its_files(api, train):
    features = {column: {"table": "all"} for column in ("user", "item")}
    embedding = {"columns": ["age"], "tables": {"all": {}}, "features": features}
    more = {"embedding": embedding, "training": {"epochs": 1}}
    parent = train(api.post(shop_spec(api, MONDAY, RATED, UNNAMED, WHOLE, more)))
    child = train(api.post(tomorrow(api, parent, **NO_STEP)))
    for job, rows in ((parent, MONDAY), (child, MONDAY + TUESDAY)):
        (found,) = api.recommend(job, [{"user": "012", "age": 20}], k=999)
        assert {x["id"] for x in found} == {row["item"] for row in rows} - items_of(rows, "012")
    other = {"rows": [{"user": "012", "item": "03é"}]}
    assert (
        "parent's rows" in api.faults(f"/v1/jobs/{child['id']}/recommend", other)["/exclude_seen"]
    )
