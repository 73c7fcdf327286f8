"""The PostgreSQL, Redis and RabbitMQ servers that tests use, when there are any."""

import os
import shutil
import signal
import socket
import subprocess
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import sqlalchemy as sa

from tests.api import until

POSTGRESQL = os.environ.get("TEST_POSTGRESQL_URL", "postgresql://postgres@127.0.0.1/postgres")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def postgresql_database():
    """The URL of a new, empty database."""
    server = sa.create_engine(POSTGRESQL, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    name = f"rowwise_test_{uuid.uuid4().hex}"
    try:
        with server.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
    except sa.exc.OperationalError:
        missing(f"No PostgreSQL server at {server.url}. Set TEST_POSTGRESQL_URL.")
    try:
        yield server.url.set(database=name).render_as_string(hide_password=False)
    finally:
        with server.connect() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


class OwnServer:
    """One that a test may stop and start again. It is stopped on leaving."""

    def __init__(self, url, command, answers, **options):
        self.url, self._command, self._answers, self._options = url, command, answers, options

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, **self._options)
        until(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # PostgreSQL then waits for no client.
        self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def succeeds(*command):
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def redis_server(password="swordfish"):
    if not shutil.which("redis-server"):
        missing("redis-server is not installed.")
    port = str(free_port())
    settings = "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", password
    answers = partial(succeeds, "redis-cli", "-p", port, "-a", password, "-e", "ping")
    return OwnServer(f"redis://:{password}@127.0.0.1:{port}", ["redis-server", *settings], answers)


@contextmanager
def postgresql_server():
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = shutil.which("initdb") or max(debian, default=None)
    if not initdb:
        missing("PostgreSQL's initdb is not installed.")
    programs, port = Path(initdb).resolve().parent, str(free_port())
    with TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = "postgres"
            shutil.chown(folder, "postgres")
        setup = [initdb, folder, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **options)
        command = [programs / "postgres", "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port]
        answers = partial(succeeds, programs / "pg_isready", "-h", "127.0.0.1", "-p", port)
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        with OwnServer(url, command, answers, **options) as server:
            yield server


@contextmanager
def rabbitmq_vhost():
    """The URL of a new virtual host on this machine's server."""
    name = f"rowwise_test_{uuid.uuid4().hex}"
    if not shutil.which("rabbitmqctl") or not succeeds("rabbitmqctl", "add_vhost", name):
        missing("No RabbitMQ server here that rabbitmqctl can manage.")
    try:
        assert succeeds("rabbitmqctl", "set_permissions", "-p", name, "guest", ".*", ".*", ".*")
        yield f"amqp://guest:guest@127.0.0.1/{name}"
    finally:
        succeeds("rabbitmqctl", "delete_vhost", name)


on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
