"""The service in this process."""

import pytest
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.training.trainer import attempt
from tests.api import Api
from tests.leases import claim
from tests.servers import postgresql_database


@pytest.fixture
def database_url(request):
    """SQLite, unless a test is marked with `on_both_databases`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
    else:
        with postgresql_database() as url:
            yield url


@pytest.fixture
def service(tmp_path, database_url):
    config = Config(home=tmp_path / "home", database_url=database_url, lease_seconds=3600)
    opened = Service.open(config)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def api(service):
    """The API in this process, with no worker."""
    with TestClient(create_app(service)) as http:
        yield Api(http)


@pytest.fixture
def train(api, service):
    """Runs one attempt of a queued job in this process, which spares TensorFlow's start-up."""

    def run(job, must_leave=lambda: False):
        attempt(service.database, service.config, claim(service, job), must_leave)
        return api.get(job)

    return run
