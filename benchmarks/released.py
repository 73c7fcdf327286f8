"""The steps of CPU jobs on TensorFlow, against the same jobs on the last release."""

import os
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import json_merge_patch

from benchmarks import click_log
from benchmarks.race import Timing
from benchmarks.report import Findings
from benchmarks.service import isolated, seconds_a_step
from benchmarks.workload import Workload
from rowwise_app.client import Client
from rowwise_tasks.worker.hardware import is_listening

RELEASE = "5ce34c5"
_ROOT = Path(__file__).parents[1]
_SECONDS_TO_LOAD = 8
"""For both workers' next trainers, which would otherwise take a core from the job."""


class Case(NamedTuple):
    workload: Workload
    patch: dict[str, Any]
    steps: int
    """Of a round, which takes some seconds."""


_CASES = {
    "A small factorization": Case(
        Workload(tables=2, rows=10_000, batch_size=512),
        {"model": {"type": "factorization", "hidden_units": None}},
        8000,
    ),
    "The reference, on the kernels": Case(Workload(), {}, 200),
    "The reference with clipnorm, in XLA": Case(
        Workload(rows=10_000),
        {"optimizer": {"tables": {"type": "sm3", "initial_accumulator": None, "clipnorm": 1}}},
        150,
    ),
}


@contextmanager
def _serving(tree: Path, home: Path) -> Iterator[Client]:
    """`rowwise serve` from this source tree, with the libraries that are installed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = os.pathsep.join(str(tree / each) for each in ("plugin", "tasks", "app", "migrations"))
    command = [Path(sys.executable).with_name("rowwise"), "serve", "--port", str(port)]
    env = isolated(home).environment() | {"PYTHONPATH": path}
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(f"127.0.0.1:{port}"):
                time.sleep(0.1)
            with Client(f"http://127.0.0.1:{port}") as client:
                yield client
        finally:
            server.terminate()


def measure(rounds: int) -> Findings:
    found = Findings()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        archive = ["git", "archive", "--output", folder / "release.tar", RELEASE]
        subprocess.run(archive, cwd=_ROOT, check=True)
        with tarfile.open(folder / "release.tar") as files:
            files.extractall(folder / "release", filter="data")
        trees = {"now": _ROOT, "released": folder / "release"}
        clients = {n: stack.enter_context(_serving(x, folder / n)) for n, x in trees.items()}
        for name, (workload, patch, steps) in _CASES.items():
            click_log.write(workload, 100, log := folder / "clicks.csv")
            data = {tree: client.upload(log)["id"] for tree, client in clients.items()}
            seconds: dict[str, list[float]] = {tree: [] for tree in clients}
            for _ in range(max(2, rounds // 2)):
                for tree, client in clients.items():
                    time.sleep(_SECONDS_TO_LOAD)
                    spec = click_log.spec(workload, data[tree], epochs=10**6)
                    job = client.submit(json_merge_patch.merge(spec, patch))
                    seconds[tree] += seconds_a_step(client, job, steps, rounds=2)
            found.timings |= {f"{name}, {tree}": Timing.of(x) for tree, x in seconds.items()}
            ours, theirs = (f"{name}, {tree}" for tree in trees)
            found.ratio(f"{name}: time against the release", ours, theirs, at_most=1)
    return found
