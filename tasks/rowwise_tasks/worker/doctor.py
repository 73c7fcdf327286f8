"""The checks of `rowwise doctor`. They change nothing, and create no database."""

import os
import platform
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import sqlalchemy as sa
from kombu import Connection
from kombu.utils.url import maybe_sanitize_url

import rowwise_migrations
from rowwise_tasks.config import ACCELERATORS, ClusterSpec, Config
from rowwise_tasks.errors import Absent, Refusal
from rowwise_tasks.store.database import Database
from rowwise_tasks.worker import backends, processes
from rowwise_tasks.worker.hardware import Hardware, is_listening

_PACKAGES = (
    "rowwise",
    "keras",
    "tensorflow",
    "tensorflow-tpu",
    "jax",
    "jaxlib",
    "libtpu",
    "keras-rs",
    "numba",
    "sqlalchemy",
    "celery",
)
_TOLERANCE = 1e-4
_PRODUCTS_TOLERANCE = 2e-5
"""The error allowed in a model's scores. TensorFloat-32 and bfloat16 are off by ten times this, or
more."""


class Finding(NamedTuple):
    """The result of one check."""

    subject: str
    status: Literal["ok", "absent", "warning", "failed"]
    detail: str


def examine(config: Config) -> Iterator[Finding]:
    """Check the installation, home folder, database, broker, cluster and devices in turn."""
    installed = [
        f"{d.name} {d.version}" for name in _PACKAGES for d in metadata.distributions(name=name)
    ]
    python = f"Python {platform.python_version()}"
    yield Finding("versions", "ok", ", ".join(dict.fromkeys([python, *installed])))
    yield _home(config.folder)
    yield _database(config)
    yield _broker(config)
    yield from (Finding(subject, "warning", detail) for subject, detail in config.warnings())
    if config.cluster:
        yield _cluster(config.cluster)
    for accelerator in ACCELERATORS:
        yield from _devices(config, Hardware(accelerator))


def _home(folder: Path) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding("home", "failed", f"ROWWISE_HOME needs {nearest} to be a writable folder.")
    return Finding("home", "ok", str(folder))


def _database(config: Config) -> Finding:
    try:
        database = Database(config.database)
    except Refusal as refusal:
        return Finding("database", "failed", str(refusal))
    url = database.engine.url
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        return Finding(
            "database", "absent", f"{database.name} is made when the service first runs."
        )
    try:
        with database.read() as session:
            current, newest = rowwise_migrations.revisions(session.connection())
    except (sa.exc.DBAPIError, rowwise_migrations.NewerSchema) as error:
        return Finding(
            "database", "failed", f"{database.name}: {_one_line(getattr(error, 'orig', error))}"
        )
    due = "" if current == newest else f" The service, or rowwise migrate, brings it to {newest}."
    return Finding("database", "ok", f"{database.name} has schema {current or 'none'}.{due}")


def _broker(config: Config) -> Finding:
    if config.broker_url is None:
        return Finding("broker", "ok", f"The embedded one, in {config.folder}.")
    try:
        name = maybe_sanitize_url(config.broker.partition("?")[0])
        with Connection(config.broker, connect_timeout=10) as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # Each transport raises errors of its own.
        return Finding("broker", "failed", f"ROWWISE_BROKER_URL cannot be used: {_one_line(error)}")
    return Finding("broker", "ok", f"{name} answers.")


def _cluster(cluster: ClusterSpec) -> Finding:
    if silent := [
        address for address in (*cluster.ps, *cluster.worker) if not is_listening(address)
    ]:
        return Finding("cluster", "failed", f"No node answers at {', '.join(silent)}.")
    return Finding("cluster", "ok", f"All {len(cluster.ps) + len(cluster.worker)} nodes answer.")


def _devices(config: Config, hardware: Hardware) -> Iterator[Finding]:
    """List the devices of one kind, and run the self-test on them."""
    try:
        backend, devices = processes.find_devices(config, hardware)
    except Refusal as refusal:
        yield Finding(
            str(hardware), "absent" if isinstance(refusal, Absent) else "failed", str(refusal)
        )
        return
    for device in devices:
        memory = f", {size / 1e9:.1f} GB" if (size := device["memory_bytes"]) else ""
        detail = f"{device['description']}{memory}, on {backends.NAMES[backend]}"
        yield Finding(device["name"], "ok", detail)
    module = "rowwise_tasks.training.selftest"
    ask = partial(processes.ask, config, module, hardware=hardware, backend=backend)
    try:
        # In two processes, as a restore is: XLA may pick other kernels in another one.
        first, second = ask(hardware.accelerator), ask(hardware.accelerator, "--only-digests")
    except Refusal as refusal:
        yield Finding(f"steps on {hardware}", "failed", str(refusal))
        return
    for place, result in first.items():
        yield _rules(place, result["rules"])
        yield _products(place, result["products"])
        yield _repeats(place, result["digest"] == second[place]["digest"])


def _rules(place: str, errors: dict[str, float]) -> Finding:
    subject = f"rules on {place}"
    if wrong := [f"{rule} by {e:.1e}" for rule, e in errors.items() if not e <= _TOLERANCE]:
        return Finding(
            subject, "failed", f"These differ from the CPU's result: {', '.join(wrong)}."
        )
    detail = f"{len(errors)} are within {max(errors.values()):.1e} of the CPU's plain result."
    return Finding(subject, "ok", detail)


def _products(place: str, error: float) -> Finding:
    subject = f"products on {place}"
    if error <= _PRODUCTS_TOLERANCE:
        return Finding(subject, "ok", f"A model's scores are within {error:.1e} of the CPU's.")
    detail = f"A model's scores differ from the CPU's by {error:.1e}: its products are not float32."
    return Finding(subject, "failed", detail)


def _repeats(place: str, is_same: bool) -> Finding:
    subject = f"repeatability on {place}"
    if is_same:
        return Finding(subject, "ok", "Two processes ended with the same bits.")
    detail = "Two processes ended with other bits, and so would a restore. Check XLA_FLAGS."
    return Finding(subject, "failed", detail)


def _one_line(error: object) -> str:
    return " ".join(str(error).split())
