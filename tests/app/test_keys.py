"""API keys and their roles."""

import re

import pytest
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_app.client import ApiError
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store.schema import ApiKey
from tests.api import Api
from tests.ratings import ratings_csv
from tests.servers import on_both_databases

ROLES = [None, "predict", "read", "train", "admin"]
ROUTES = {
    None: "health",
    "predict": """get_caller predict recommend similar predict_by_name recommend_by_name
        similar_by_name""",
    "read": """list_datasets get_dataset describe_columns get_spec_schema list_jobs
        list_job_revisions get_job get_tpu_config download_model list_metrics get_curves get_report
        list_events list_log_lines list_checkpoints get_layout list_sweeps get_sweep list_models
        get_model list_workers list_queues prometheus_metrics""",
    "train": """upload_dataset set_dataset_format delete_dataset suggest_spec validate_job
        list_variables submit_job tag_job cancel_job delete_job restore_job validate_restore
        evaluate evaluate_by_name submit_sweep cancel_sweep delete_sweep""",
    "admin": """point_model roll_model_back delete_model create_key list_keys revoke_key
        list_deliveries retry_delivery""",
}


@pytest.fixture
def further_settings():
    return {"api_token": "sesame"}


def holder(api, name, role):
    secret = api.client.create_key(name, role)["secret"]
    return Api(TestClient(api.http.app, headers={"Authorization": f"Bearer {secret}"}))


def test_every_route_admits_just_the_roles_that_it_should(api):
    needs = {name: role for role, names in ROUTES.items() for name in names.split()}
    routes = {
        route["operationId"]: (method, re.sub("{.*?}", "x", path))
        for path, methods in api.call("GET", "/openapi.json", 200)["paths"].items()
        for method, route in methods.items()
    }
    assert routes.keys() == needs.keys(), "Choose a role for each new route, in api/roles.py."
    api.http.app.get("/v1/new", include_in_schema=False)(lambda: None)
    for rank, role in enumerate(ROLES):
        http = holder(api, f"a-{role}", role).http if role else TestClient(api.http.app)
        for name, request in routes.items():
            status = http.request(*request).status_code
            if rank < ROLES.index(needs[name]):
                assert status == (403 if role else 401), (role, name)
            else:
                assert status in (200, 404, 422), (role, name)
        # A route that nobody has thought about, in the schema or not, is an admin's.
        assert http.get("/v1/new").status_code == {None: 401, "admin": 200}.get(role, 403)
        mistyped = [http.get(f"/v1/models/x/{end}").status_code for end in ("predicts", "predict")]
        assert mistyped == ([404, 405] if role else [401, 401])


@on_both_databases
def test_a_key_is_hashed_recorded_and_revoked(api, service):
    ada, bob = (holder(api, name, "train") for name in ("ada@shop", "bob"))
    with service.database.read() as session:
        stored = str(vars(session.get(ApiKey, "bob")))
    assert bob.http.headers["Authorization"][-20:] not in stored
    assert "secret" not in str(list(api.client.keys()))
    api.call("POST", "/v1/keys", 409, json={"name": "bob", "role": "admin"})
    for name in ("", "a b", "a/b", "Admin", "x" * 101):
        assert api.faults("/v1/keys", {"name": name, "role": "read"}).keys() == {"/name"}

    job = ada.cancel(ada.submit())
    space = {"/training/epochs": {"choices": [1]}}
    sweep = bob.client.submit_sweep({"spec": bob.spec(), "space": space, "trials": 1})
    bob.client.cancel_sweep(sweep["id"])
    assert [x["created_by"] for x in api.client.jobs()] == ["bob", "ada@shop"]
    assert [x["id"] for x in api.client.jobs(created_by="ada@shop")] == [job["id"]]
    for owner, other, path in (
        (ada, bob, f"/v1/jobs/{job['id']}"),
        (ada, bob, f"/v1/datasets/{job['spec']['data']['train']}"),
        (bob, ada, f"/v1/sweeps/{sweep['id']}"),
    ):
        assert "only what it made" in other.call("DELETE", path, 403)["detail"]
        owner.call("DELETE", path, 204)
    api.client.revoke_key("bob")
    with pytest.raises(ApiError, match="revoked"):
        bob.client.me()
    assert next(api.client.jobs())["created_by"] == "bob"


def test_restores_evaluations_and_moves_of_a_name_record_whose_they_are(api, train):
    ada, cy = holder(api, "ada", "admin"), holder(api, "cy", "train")
    first = train(cy.submit({"tags": ["old"], "training": {"max_steps": 1}}))
    api.client.tag(first["id"], ["new"])
    second = train(ada.restore(first))
    evaluation = ada.evaluate(first, first["spec"]["data"]["train"])
    warm = ada.post(
        {"warm_start": {"job": first["id"]}, "data": {"train": api.upload(ratings_csv())}}
    )
    for job in (second, evaluation, warm):
        assert (job["created_by"], job["tags"]) == ("ada", ["new"])
    for version, job in enumerate((first, second)):
        api.call("PUT", "/v1/models/shop", 409, json={"job_id": job["id"], "expected_version": 7})
        for _ in range(2):  # The answer to the first may have been lost.
            assert api.client.point_model("shop", job["id"], version)["version"] == version + 1
    assert "only an admin" in cy.call("DELETE", f"/v1/jobs/{first['id']}", 403)["detail"]
    path = "/v1/models/shop/rollback"
    ada.call("POST", path, 409, json={"expected_version": 1})
    ada.call("POST", path, 409, json={"expected_version": 2, "expected_job_id": second["id"]})
    history = ada.client.roll_back("shop", expected_version=2)["history"]
    assert [x["created_by"] for x in history] == ["admin", "admin", "ada"]
    assert api.get(first)["served_as"] == ["shop"]


def test_without_a_token_a_key_still_has_its_role_and_comes_with_a_warning(service):
    config = service.config.model_copy(update={"api_token": None})
    api = Api(TestClient(create_app(Service(config, service.database, service.broker))))
    assert "no ROWWISE_API_TOKEN" in api.client.create_key("first", "read")["warnings"][0]
    holder(api, "web", "predict").call("GET", "/v1/jobs", 403)
    assert api.client.me() == {"name": None, "role": "admin"}
