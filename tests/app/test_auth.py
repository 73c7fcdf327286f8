import pytest
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service


def test_a_token_guards_every_route_with_data(tmp_path):
    http = TestClient(create_app(Service.open(Config(home=tmp_path, api_token="sesame"))))
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = http.request(method, path, headers={"Authorization": "Bearer barley"})
            assert response.status_code == (200 if path == "/healthz" else 401)
    assert http.get("/v1/jobs", headers={"Authorization": "Bearer sesame"}).status_code == 200


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:8000", None, 201),
        ("LocalHost:9000", None, 201),
        ("[::1]:8000", "http://[::1]:8000", 201),
        ("workstation:8000", "http://workstation:8000", 201),
        ("shop.example:8000", "http://shop.example:8000", 403),
        ("127.0.0.1.example", None, 403),
        ("a{b.example", None, 403),
        ("[", None, 403),
        ("localhost:8000", "https://shop.example", 403),
        ("localhost:8000", "http://localhost:3000", 403),
        ("localhost:8000", "null", 403),
    ],
)
def test_without_a_token_no_other_site_gets_in(service, host, origin, status):
    http = TestClient(create_app(service, "workstation"), "http://localhost")
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    response = http.post("/v1/datasets", headers=headers, files={"file": ("a.csv", b"a")})
    assert response.status_code == status
    assert len(http.get("/v1/datasets").json()["items"]) == (status == 201)


def test_with_a_token_any_name_serves(tmp_path):
    app = create_app(Service.open(Config(home=tmp_path, api_token="sesame")), "localhost")
    headers = {"Authorization": "Bearer sesame", "Origin": "https://shop.example"}
    assert TestClient(app, "http://ml.example").get("/v1/jobs", headers=headers).status_code == 200
