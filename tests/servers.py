"""The PostgreSQL and Redis servers that tests use, when there are any."""

import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager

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


@contextmanager
def redis_server(folder):
    """The URL of a server of our own."""
    if not shutil.which("redis-server"):
        missing("redis-server is not installed.")
    socket = folder / "redis.sock"
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(socket.exists)
            yield f"redis+socket://{socket}"
        finally:
            server.terminate()


on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
