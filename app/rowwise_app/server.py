"""Runs the API and its local workers, in the foreground or embedded in another program."""

import asyncio
import gc
import ipaddress
import logging
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import SecretStr
from sqlalchemy import select

from rowwise_app.api.application import create_app, create_file_app
from rowwise_app.api.keys import NO_TOKEN
from rowwise_app.client import Client
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving.frames import SWITCH_SECONDS
from rowwise_tasks.serving.sources import Wanted
from rowwise_tasks.store.schema import ApiKey, new_id
from rowwise_tasks.store.workers import alive
from rowwise_tasks.worker import processes
from rowwise_tasks.worker.hardware import Hardware
from rowwise_tasks.worker.main import devices_of

_RESTART_SECONDS = 2
_IDLE_SECONDS = 75
"""How long an idle connection stays open. It is longer than clients keep one, or a client might
send a request just as we close it."""

log = logging.getLogger(__name__)


def serve(config: Config, host: str, port: int, workers: int) -> None:
    """Run the API, the dashboard and `workers` cpu workers until SIGINT or SIGTERM."""
    if config.cluster and workers > 1:
        raise Refusal("A cluster serves one worker. Use --workers 1, or unset ROWWISE_CLUSTER.")
    with _listen(config, host, port) as listener:
        server = _server(create_app(service := Service.open(config), host, preloads=True), "info")
        with service.database.read() as session:
            if not config.token and session.scalar(select(ApiKey).limit(1)):
                log.warning(NO_TOKEN)
        _tune_interpreter()
        log.info(
            "Rowwise and its dashboard are at %s, with its files in %s.",
            _url(listener),
            config.folder,
        )
        with _local_workers(config, ["cpu"] * workers, "INFO"):
            server.run([listener])


def serve_files(config: Config, host: str, port: int, files: Mapping[str, Path]) -> None:
    """Serve model files by name until SIGINT or SIGTERM. It answers once all are loaded."""
    app = create_file_app(config, files, host)
    if config.webhook_urls:
        log.warning("A server of model files sends no webhooks, as it runs no jobs.")
    with _listen(config, host, port) as listener, closing(app.state.predictor) as predictor:
        for name in files:
            try:
                asyncio.run(predictor.load(Wanted("name", name), has_deadline=False))
            except Refusal as refusal:
                raise Refusal(f"Cannot serve {files[name]}. {refusal}") from None
        _tune_interpreter()
        log.info("Rowwise serves %s at %s.", ", ".join(files), _url(listener))
        _server(app, "info").run([listener])


class EmbeddedClient(Client):
    """The client of an embedded service. It owns the service's workers, and stops them on exit."""

    def __init__(self, url: str, config: Config) -> None:
        super().__init__(url, config.token)
        self._config, self._workers = config, ExitStack()

    def __exit__(self, *error: object) -> None:
        with self._workers:
            super().__exit__(*error)

    def start_workers(self, count: int, accelerator: str) -> None:
        """Start workers that take only the jobs submitted from now on."""
        if accelerator != "cpu":
            with Service.open(self._config).database.read() as session:
                if any(worker.accelerator == accelerator for worker in alive(session)):
                    return  # That worker may hold the device.
        self._workers.enter_context(
            _local_workers(self._config, [accelerator] * count, "WARNING", since=new_id("job"))
        )


@contextmanager
def embedded(
    config: Config, workers: int = 1, accelerator: str = "cpu"
) -> Iterator[EmbeddedClient]:
    """Run a service on a free loopback port for the length of the block, and yield its client.

    Jobs that were already queued are left for `rowwise serve`.
    """
    # Other users of this machine can reach loopback too.
    config = config.model_copy(update={"api_token": SecretStr(secrets.token_urlsafe())})
    with _listen(config, "127.0.0.1", 0) as listener:
        server = _server(create_app(Service.open(config), "127.0.0.1"), "warning")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with EmbeddedClient(_url(listener), config) as client:
                client.start_workers(workers, accelerator)
                yield client
        finally:
            server.should_exit = True
            thread.join()


def _tune_interpreter() -> None:
    """Keep the parsing of a large body from holding up other requests."""
    gc.freeze()  # Or the collector would walk our libraries often.
    gc.set_threshold(700)  # Python's usual, as rarer collections would each pause requests longer.
    sys.setswitchinterval(SWITCH_SECONDS)


def _server(app: FastAPI, log_level: str) -> uvicorn.Server:
    settings = uvicorn.Config(
        app, log_level=log_level, access_log=False, timeout_keep_alive=_IDLE_SECONDS
    )
    return uvicorn.Server(settings)


def _listen(config: Config, host: str, port: int) -> socket.socket:
    """Open the listening socket. Any address but loopback needs an API token."""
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
    """Run one worker for each entry of `accelerators`, and restart any that dies.

    When the block ends, each worker saves its job and puts it back in the queue. Jobs with an id
    before `since` are left to other workers.
    """

    def start(accelerator: str) -> subprocess.Popen[str]:
        # A worker logs to standard error. Standard output stays ours, for `train --json`.
        arguments = "rowwise_tasks.worker.main", accelerator, log_level, since
        hardware = Hardware(accelerator)
        return processes.spawn(config, *arguments, hardware=hardware, stdout=subprocess.DEVNULL)

    for accelerator in set(accelerators):
        devices_of(config, Hardware(accelerator))  # Or each new worker would refuse, for good.
    workers, done = list(map(start, accelerators)), threading.Event()

    def restart_dead_workers() -> None:
        while not done.wait(_RESTART_SECONDS):
            for index, worker in enumerate(workers):
                if worker.poll() is not None:
                    log.warning("A worker exited with %d. Starting another.", worker.returncode)
                    workers[index] = start(accelerators[index])

    watcher = threading.Thread(target=restart_dead_workers, daemon=True)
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
