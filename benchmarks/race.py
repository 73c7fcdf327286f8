"""Runs contenders in turn on the same batches, so that a busy machine slows them alike."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.workload import Workload

WARM_UP_STEPS = 4


@dataclass(frozen=True)
class Contender:
    function: str
    """As `module:name`, in `benchmarks.contenders`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    workload: Workload = field(default_factory=Workload)
    environment: str = "tensorflow"
    """Or `jax`, `torch` or `fbgemm`, which `make bench` installs inside ours."""
    is_tuned: bool = True
    """Whether its process gets the allocator settings of a job's trainer."""
    xla_flags: str = ""
    """On a GPU."""


class Timing(NamedTuple):
    median_ms: float
    q1_ms: float
    q3_ms: float
    loss: float | None = None
    """The mean over the last round."""

    @classmethod
    def of(cls, seconds: list[float], loss: float | None = None) -> Self:
        low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
        return cls(1000 * median, 1000 * low, 1000 * high, loss)


class Runner:
    def __init__(self, process: subprocess.Popen[str], log: Any) -> None:
        self._process, self._log = process, log

    def round(self, steps: int) -> tuple[list[float], float]:
        assert self._process.stdin and self._process.stdout
        print(steps, file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return json.loads(line)
        self._log.seek(0)
        raise RuntimeError(f"A contender died:\n{self._log.read()}")


class Launch(NamedTuple):
    """How a contender's process is started."""

    python: str | Path
    variables: Mapping[str, str]
    """Set on top of our own environment."""
    threads: int = 0
    """With 0, a library chooses."""


Launcher = Callable[[Contender], Launch]


def in_its_environment(contender: Contender) -> Launch:
    """On the CPU, with the cores that a job's trainer would have."""
    # Only now: a race that is launched otherwise needs none of the service's packages.
    from rowwise_tasks.machine import usable_cores
    from rowwise_tasks.worker.processes import MALLOC_TUNABLES

    is_ours = contender.environment == "tensorflow"
    python = sys.executable if is_ours else Path(sys.prefix, contender.environment, "bin/python")
    backend = "torch" if contender.environment == "fbgemm" else contender.environment
    variables = {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "-1"}
    if contender.is_tuned:
        variables["GLIBC_TUNABLES"] = os.environ.get("GLIBC_TUNABLES", MALLOC_TUNABLES)
    return Launch(python, variables, usable_cores())


@contextmanager
def started(contender: Contender, launcher: Launcher = in_its_environment) -> Iterator[Runner]:
    python, variables, threads = launcher(contender)
    entry = json.dumps(asdict(contender) | {"threads": threads})
    env = {**os.environ, **variables}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [python, "-m", "benchmarks.contenders", entry]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=env, stderr=log, **pipes) as process,
    ):
        try:
            yield Runner(process, log)
        finally:
            process.kill()


def race(
    contenders: Mapping[str, Contender],
    rounds: int,
    steps: int,
    launcher: Launcher = in_its_environment,
) -> dict[str, Timing]:
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    losses = {}
    with ExitStack() as stack:
        runners = {
            name: stack.enter_context(started(c, launcher)) for name, c in contenders.items()
        }
        for runner in runners.values():
            runner.round(WARM_UP_STEPS)
        for _ in range(rounds):
            for name, runner in runners.items():
                samples, losses[name] = runner.round(steps)
                seconds[name] += samples
    return {name: Timing.of(seconds[name], losses[name]) for name in contenders}
