import csv
import io
import json
import re

import numpy as np
import pytest

from tests.ratings import ratings_csv
from tests.servers import on_both_databases


def test_an_upload_shows_its_first_rows_as_text(api):
    dataset_id = api.upload("\ufeffuser;rating\r\n007;1\r\n".encode(), name="<b>é.csv")
    shown = api.call("GET", f"/v1/datasets/{dataset_id}", 200)
    assert (shown["name"], shown["size_bytes"]) == ("<b>é.csv", 23)
    assert (shown["columns"], shown["rows"]) == (["user", "rating"], [["007", "1"]])
    assert "empty" in str(api.call("POST", "/v1/datasets", 422, files={"file": ("a.csv", b"")}))


@on_both_databases
def test_lists_come_in_pages(api):
    made = [api.submit()["id"] for _ in range(5)]
    seen, params = [], {"limit": 2}
    for _ in range(3):
        page = api.call("GET", "/v1/jobs", 200, params=params)
        seen += [job["id"] for job in page["items"]]
        params["after"] = page["next"]
    assert (seen, page["next"]) == (made[::-1], None)


@on_both_databases
def test_what_is_in_use_cannot_be_deleted(api):
    job = api.submit()
    job_path, data_path = f"/v1/jobs/{job['id']}", f"/v1/datasets/{job['spec']['data']['train']}"
    assert job["id"] in api.call("DELETE", data_path, 409)["detail"]
    assert "Cancel it" in api.call("DELETE", job_path, 409)["detail"]
    api.cancel(job)
    for path in (job_path, data_path):
        api.call("DELETE", path, 204)
        api.call("GET", path, 404)


def test_a_repeated_key_gives_the_same_job(api):
    def submit(status, *patches):
        headers = {"Idempotency-Key": "k"}
        return api.call("POST", "/v1/jobs", status, json=api.spec(*patches), headers=headers)

    assert submit(202)["id"] == submit(202)["id"]
    assert "another request" in submit(409, {"name": "other"})["detail"]


def test_errors_are_problem_documents(api):
    job = f"/v1/jobs/{api.submit()['id']}"
    as_json = {"content-type": "application/json"}
    cases = [
        (api.http.get("/v1/jobs/nope/events"), 404, "no job 'nope'"),
        (api.http.get("/v1/jobs?colour=red"), 422, "Unknown query parameter"),
        (api.http.get("/nowhere"), 404, "Not Found"),
        (api.http.get("/v1/jobs?limit=0"), 422, "/limit"),
        (api.http.post("/v1/jobs", content="{", headers=as_json), 422, "not JSON"),
        (api.http.post("/v1/jobs", data={"name": "x"}), 422, "Content-Type: application/json"),
        (api.http.post(f"{job}/restore"), 409, "has no checkpoint"),
        (api.http.post(f"{job}/restore", json={"checkpoint_id": "x"}), 404, "no checkpoint 'x'"),
        (api.http.post(f"{job}/restore", json={"override": {}}), 422, "Unknown field 'override'"),
        (api.http.post(f"{job}/predict", json={"rows": []}), 409, "has no checkpoint"),
    ]
    for response, status, words in cases:
        assert (response.status_code, response.json()["status"]) == (status, status)
        assert response.headers["content-type"] == "application/problem+json"
        assert words in response.text


def test_openapi_describes_the_spec_and_every_reference_resolves(api):
    document = api.call("GET", "/openapi.json", 200)
    schemas = document["components"]["schemas"]
    assert "JobSpec" in json.dumps(document["paths"]["/v1/jobs"]["post"]["requestBody"])
    assert set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(document))) <= set(schemas)


def test_predictions_come_from_the_best_checkpoint(api, train):
    content = ratings_csv()
    rows = list(csv.DictReader(io.StringIO(content.decode())))
    validation = {"data": {"validation": api.upload(content)}}
    wild = {"optimizer": {"dense": {"learning_rate": 2}}, "training": {"eval_every_steps": 1}}
    job = train(api.submit(validation, wild))
    assert job["metrics"] != job["best_metrics"]
    errors = np.subtract(api.predict(job, rows), [float(row["rating"]) for row in rows])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(job["best_metrics"]["rmse"], rel=1e-5)

    binary = {"data": {"label": "liked", "task": "binary"}, "model": {"type": "mlp"}}
    job = train(api.submit(validation, binary))
    chances = np.array(api.predict(job, rows))
    of_truth = np.where([row["liked"] == "1" for row in rows], chances, 1 - chances)
    assert -np.log(of_truth).mean() == pytest.approx(job["best_metrics"]["log_loss"], rel=1e-5)

    strangers = [{"user": user, "item": "?", "age": None} for user in ("new", None)]
    assert len(set(api.predict(job, strangers))) == 1
    assert api.predict(job, []) == []
    answer = api.call(
        "POST",
        f"/v1/jobs/{job['id']}/predict",
        200,
        json={"rows": [rows[0] | {"user": 1, "age": "NA"}]},
    )
    assert answer["unknown_ids"] == {"user": 1}  # The file spells it 001.
    faulty = {"rows": [rows[0], {"user": [], "age": "old"}]}
    faults = api.faults(f"/v1/jobs/{job['id']}/predict", faulty)
    assert set(faults) == {"/rows/1/age", "/rows/1/item", "/rows/1/user"}
