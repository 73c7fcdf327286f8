"""The API and its local workers, in the foreground or embedded in another program."""

import gc
import ipaddress
import logging
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from pydantic import SecretStr

from rowwise_app.api.application import create_app
from rowwise_app.client import Client
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store.schema import new_id
from rowwise_tasks.store.workers import alive
from rowwise_tasks.worker import processes
from rowwise_tasks.worker.hardware import Hardware
from rowwise_tasks.worker.main import devices_of

_RESTART_SECONDS = 2
_IDLE_SECONDS = 75
"""Longer than clients keep a connection, or one might send a request just as we close it."""

log = logging.getLogger(__name__)


def serve(config: Config, host: str, port: int, workers: int) -> None:
    """Run until SIGINT or SIGTERM."""
    if config.cluster and workers > 1:
        raise Refusal("A cluster serves one worker. Use --workers 1, or unset ROWWISE_CLUSTER.")
    with _listen(config, host, port) as listener:
        server = _server(config, host, "info")
        gc.freeze()  # Or parsing a large body would have the collector walk our libraries often.
        log.info(
            "Rowwise and its dashboard are at %s, with its files in %s.",
            _url(listener),
            config.folder,
        )
        with _local_workers(config, ["cpu"] * workers, "INFO"):
            server.run([listener])


@contextmanager
def embedded(config: Config, workers: int = 1, accelerator: str = "cpu") -> Iterator[Client]:
    """A service on a free loopback port, for as long as the block runs.

    Jobs that were waiting before it began are left for `rowwise serve`.
    """
    # Other users of this machine can reach loopback too.
    config = config.model_copy(update={"api_token": SecretStr(secrets.token_urlsafe())})
    if accelerator != "cpu":
        with Service.open(config).database.read() as session:
            if any(worker.accelerator == accelerator for worker in alive(session)):
                workers = 0  # It may hold the device.
    with _listen(config, "127.0.0.1", 0) as listener:
        server = _server(config, "127.0.0.1", "warning")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with (
                _local_workers(config, [accelerator] * workers, "WARNING", since=new_id("job")),
                Client(_url(listener), config.token) as client,
            ):
                yield client
        finally:
            server.should_exit = True
            thread.join()


def _server(config: Config, host: str, log_level: str) -> uvicorn.Server:
    app = create_app(Service.open(config), host)
    settings = uvicorn.Config(
        app, log_level=log_level, access_log=False, timeout_keep_alive=_IDLE_SECONDS
    )
    return uvicorn.Server(settings)


def _listen(config: Config, host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not config.token and not ipaddress.ip_address(address[0]).is_loopback:
            raise Refusal(f"Set ROWWISE_API_TOKEN to listen on {host}, which others can reach.")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise Refusal(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _local_workers(
    config: Config, accelerators: list[str], log_level: str, since: str = ""
) -> Iterator[None]:
    """Keep a worker of each alive. On leaving, each saves its job and hands it back."""

    def start(accelerator: str) -> subprocess.Popen[str]:
        # A worker logs to standard error. Standard output stays ours, for `train --json`.
        arguments = "rowwise_tasks.worker.main", accelerator, log_level, since
        hardware = Hardware(accelerator)
        return processes.spawn(config, *arguments, hardware=hardware, stdout=subprocess.DEVNULL)

    for accelerator in set(accelerators):
        devices_of(config, Hardware(accelerator))  # Or each new worker would refuse, for good.
    workers, done = list(map(start, accelerators)), threading.Event()

    def replace_the_dead() -> None:
        while not done.wait(_RESTART_SECONDS):
            for index, worker in enumerate(workers):
                if worker.poll() is not None:
                    log.warning("A worker exited with %d. Starting another.", worker.returncode)
                    workers[index] = start(accelerators[index])

    watcher = threading.Thread(target=replace_the_dead, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.wait()
