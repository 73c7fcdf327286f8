"""The PostgreSQL, Redis, RabbitMQ and S3 servers that tests use, when there are any."""

import os
import shutil
import signal
import socket
import subprocess
import uuid
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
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
        (parent := psutil.Process(self._process.pid)).suspend()
        children = parent.children(recursive=True)
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (*children, parent):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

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


def redis_server_with_tls(folder):
    """Its certificate, `cert.pem` in the folder, is for `localhost` and signed by itself."""
    if not shutil.which("redis-server") or not shutil.which("openssl"):
        missing("redis-server or openssl is not installed.")
    cert, key, port = folder / "cert.pem", folder / "key.pem", str(free_port())
    subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    assert succeeds("openssl", "req", "-x509", "-nodes", *subject, "-keyout", key, "-out", cert)
    tls = "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key
    settings = "--bind", "127.0.0.1", "--port", "0", "--save", "", "--tls-auth-clients", "no"
    answers = partial(succeeds, "redis-cli", "--tls", "--insecure", "-p", port, "-e", "ping")
    return OwnServer(f"rediss://localhost:{port}", ["redis-server", *tls, *settings], answers)


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rabbitmq_server(settings):
    """The URL of a node of our own. `settings` are Erlang terms, for its `rabbit` application."""
    debian = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")  # The one on the path changes user.
    if not (program := debian if debian.exists() else shutil.which("rabbitmq-server")):
        missing("rabbitmq-server is not installed.")
    port = free_port()
    with TemporaryDirectory() as folder:
        listener = f'{{tcp_listeners, [{{"127.0.0.1", {port}}}]}}'
        Path(folder, "advanced.config").write_text(f"[{{rabbit, [{listener}, {settings}]}}].")
        Path(folder, "plugins").write_text("[].")
        own = {
            "NODENAME": f"rowwise_{port}@localhost",
            "DIST_PORT": str(free_port()),
            "CONF_ENV_FILE": f"{folder}/none",
            "CONFIG_FILE": f"{folder}/none",
            "ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
            "ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "MNESIA_BASE": folder,
            "LOG_BASE": folder,
        }
        env = os.environ | {"HOME": folder} | {f"RABBITMQ_{key}": x for key, x in own.items()}
        with subprocess.Popen([program], env=env, stdout=subprocess.DEVNULL) as process:
            try:
                until(partial(accepts, port))
                yield f"amqp://guest:guest@127.0.0.1:{port}"
            finally:
                process.terminate()


def free_port_pair():
    """SeaweedFS takes the port 10,000 above each that it is given, too."""
    while accepts(port := free_port() - 10_000):
        pass
    return port


@contextmanager
def s3_server(monkeypatch):
    """SeaweedFS with a bucket `data`, as a file system. The environment then points at it."""
    if not shutil.which("weed"):
        missing("SeaweedFS (weed) is not installed.")
    import s3fs

    ports = {f"{part}.port": free_port_pair() for part in ("master", "volume", "filer", "s3")}
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "rowwise",
        "AWS_SECRET_ACCESS_KEY": "swordfish",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    with TemporaryDirectory() as folder:
        command = [
            *("weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-s3.port.iceberg=0"),
            *(
                "-master.telemetry=false",
                "-master.peers=none",
                "-master.volumeSizeLimitMB=16",
                "-volume.max=50",
            ),
            *("-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items())),
        ]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                until(partial(accepts, ports["s3.port"]))
                s3fs.S3FileSystem.clear_instance_cache()
                (system := s3fs.S3FileSystem()).mkdir("data")
                yield system
            finally:
                process.kill()


on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
