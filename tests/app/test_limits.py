from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from rowwise_app.api import bodies
from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.size import MAX_ENTRIES
from tests.api import Api
from tests.servers import on_both_databases

JSON = {"content-type": "application/json"}


def api_with(tmp_path, **settings):
    return Api(TestClient(create_app(Service.open(Config(home=tmp_path, **settings)))))


@pytest.mark.parametrize("is_chunked", [False, True])
def test_too_large_an_upload_is_refused_and_leaves_nothing(tmp_path, is_chunked):
    api = api_with(tmp_path, upload_limit="2KiB")
    kept = api.upload(b"x" * 1500)
    form = api.http.build_request("POST", "/", files={"file": ("a.csv", b"x" * 2100)})
    content = iter([form.read()]) if is_chunked else form.read()
    headers = {"content-type": form.headers["content-type"]}
    problem = api.call("POST", "/v1/datasets", 413, content=content, headers=headers)
    assert "2.0 KiB. Raise ROWWISE_UPLOAD_LIMIT" in problem["detail"]
    assert [each["id"] for each in api.call("GET", "/v1/datasets", 200)["items"]] == [kept]


def test_rows_to_predict_may_be_larger_than_a_spec(api, monkeypatch):
    predict = f"/v1/jobs/{api.submit()['id']}/predict"
    body = {"rows": [{"user": "u" * bodies.MAX_JSON_BYTES}]}
    api.call("POST", "/v1/jobs", 413, json=body)
    assert "no checkpoint" in api.call("POST", predict, 409, json=body)["detail"]
    monkeypatch.setattr(bodies, "MAX_PREDICTION_BYTES", bodies.MAX_JSON_BYTES)
    assert "fewer rows" in api.call("POST", predict, 413, json=body)["detail"]


@pytest.mark.parametrize("depth", [32, 33, 600, 100_000])
def test_deep_nesting_is_a_fault(api, depth):
    content = '{"name":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    problem = api.call("POST", "/v1/jobs", 422, content=content, headers=JSON)
    assert ("32 levels" in str(problem)) == (depth > 32)


def test_too_many_tables_or_columns_are_faults(api):
    names = [f"c{number}" for number in range(MAX_ENTRIES + 1)]
    patch = {"data": {"numeric": names}, "embedding": {"tables": dict.fromkeys(names, {})}}  # noqa: RUF024
    for path in ("/v1/jobs", "/v1/jobs/validate"):
        assert set(api.faults(path, api.spec(patch))) == {"/data/numeric", "/embedding/tables"}
    faults = api.faults(f"/v1/jobs/{api.submit()['id']}/restore", {"overrides": patch})
    assert "at most 5,000" in faults["/overrides/data/numeric"]


def test_a_full_queue_refuses_new_jobs_but_not_a_repeated_request(tmp_path):
    api = api_with(tmp_path, queue_limit=1)
    keyed = {"json": api.spec(), "headers": {"Idempotency-Key": "k"}}
    job = api.call("POST", "/v1/jobs", 202, **keyed)
    assert "ROWWISE_QUEUE_LIMIT" in api.call("POST", "/v1/jobs", 429, json=api.spec())["detail"]
    assert api.call("POST", "/v1/jobs", 202, **keyed)["id"] == job["id"]
    api.cancel(job)
    api.submit()


@on_both_databases
def test_one_key_sent_many_times_at_once_makes_one_job(api, service):
    object.__setattr__(service, "config", service.config.model_copy(update={"queue_limit": 1}))
    keyed = {"json": api.spec(), "headers": {"Idempotency-Key": "k"}}
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(lambda _: api.call("POST", "/v1/jobs", 202, **keyed)["id"], range(8)))
    assert [job["id"] for job in api.call("GET", "/v1/jobs", 200)["items"]] == list(made)
