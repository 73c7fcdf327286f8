"""The service in this process."""

import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store.database import Database
from rowwise_tasks.training.trainer import attempt
from tests.api import Api
from tests.leases import claim
from tests.predicting import with_predictor_here
from tests.servers import postgresql_database


@pytest.fixture
def database_url(request):
    """SQLite, unless a test is marked with `on_both_databases`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
    else:
        with postgresql_database() as url:
            yield url


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    """A home folder whose SQLite database has the schema and no rows. Tests work on copies."""
    home = tmp_path_factory.mktemp("home")
    database = Database(Config(home=home).database)
    database.upgrade()
    database.engine.dispose()
    return home


@pytest.fixture
def further_settings():
    """The service's other settings. A module overrides this fixture to give some."""
    return {}


@pytest.fixture
def service(tmp_path, database_url, migrated_home, further_settings):
    config = Config(
        home=tmp_path / "home", database_url=database_url, lease_seconds=3600, **further_settings
    )
    if database_url is None:
        shutil.copytree(migrated_home, config.home)
    opened = Service.open(config)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def api(service):
    """The API and its predictor in this process, with no worker."""
    with TestClient(with_predictor_here(create_app(service), service.config)) as http:
        if service.config.token:
            http.headers["Authorization"] = f"Bearer {service.config.token}"
        yield Api(http)


@pytest.fixture
def network(api):
    """What `site` serves. The dashboard's tests put something in front of the API."""
    return api.http.app


@pytest.fixture
def site(network):
    """The address at which a browser or a command reaches this process's API."""
    server = uvicorn.Server(uvicorn.Config(network, log_level="warning", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def train(api, service):
    """Runs one attempt of a queued job in this process, which spares TensorFlow's start-up."""

    def run(job, should_stop=lambda: False):
        attempt(service.database, service.config, claim(service, job), should_stop)
        return api.get(job)

    return run
