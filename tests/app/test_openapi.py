"""Schemathesis sends what the API's own description allows, and what it does not."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import checks
from schemathesis.python import asgi

from tests.servers import on_both_databases

pytestmark = pytest.mark.long

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def session(api):
    """One client for all requests. By default, each would start and stop the application."""
    with asgi.get_client(api.http.app) as client:
        yield client


@on_both_databases
def test_no_request_gets_a_500_or_an_answer_off_the_schema(api, train, session):
    trained, waiting = train(api.submit({"training": {"epochs": 1}})), api.submit()
    api.call("PUT", "/v1/models/shop", 200, json={"job_id": trained["id"]})
    request = {"spec": api.spec(), "space": {"/training/epochs": {"low": 1, "high": 3}}}
    known = {
        "name": ["shop"],
        "delivery_id": [],
        "sweep_id": [api.call("POST", "/v1/sweeps", 202, json=request | {"trials": 1})["id"]],
        "job_id": [trained["id"], waiting["id"]],
        "dataset_id": [trained["spec"]["data"]["train"]],
    }
    schema = schemathesis.openapi.from_dict(api.call("GET", "/openapi.json", 200))
    operations = [each.ok() for each in schema.get_all_operations()]
    statuses = set()
    for operation in sorted(operations, key=lambda each: each.method == "delete"):

        @settings(max_examples=40, suppress_health_check=list(HealthCheck))
        @given(st.one_of(*map(operation.as_strategy, schemathesis.GenerationMode)), st.data())
        def probe(case, data):
            for name, value in (case.path_parameters or {}).items():
                case.path_parameters[name] = data.draw(st.sampled_from([*known[name], value]))
            answer = case.call_and_validate(app=api.http.app, session=session, checks=CHECKS)
            statuses.add(answer.status_code)

        probe()
    assert statuses >= {200, 201, 202, 204, 404, 409, 422}
