"""Jobs through a real service on SQLite: their rate, their wait for a first step, their memory."""

import math
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import click_log
from benchmarks.race import Contender, Timing, started
from benchmarks.report import Figure, Findings
from benchmarks.workload import Workload
from rowwise_app.client import Client, Json
from rowwise_app.server import embedded
from rowwise_tasks.config import Backend, Config

_STEPS_A_ROUND = 400


def isolated(folder: Path, backend: Backend = "tensorflow") -> Config:
    """Settings that keep away from any service that is configured."""
    return Config(home=folder, database_url=None, broker_url=None, cluster=None, backend=backend)


@contextmanager
def serving(
    workload: Workload, steps: int, accelerator: str = "cpu", backend: Backend = "tensorflow"
) -> Iterator[tuple[Client, str, Config]]:
    """A service with one worker, and the id of an uploaded log of this many steps."""
    with TemporaryDirectory() as folder:
        config = isolated(Path(folder), backend)
        click_log.write(workload, steps, log := Path(folder, "clicks.csv"))
        with embedded(config, accelerator=accelerator) as client:
            yield client, client.upload(log)["id"], config


def trainers() -> list[psutil.Process]:
    """Those of the service that this process started."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.cmdline()[-1:] == ["rowwise_tasks.training.trainer"]:
                found.append(child)
    return found


def idle_trainer() -> psutil.Process:
    """The worker's, once it has loaded its runtime and waits for a job."""
    while True:
        for trainer in trainers():
            with suppress(psutil.Error):
                if trainer.cpu_percent(interval=1) == 0:
                    return trainer
        time.sleep(0.1)


def peak_memory(client: Client, trainer: psutil.Process, job: Json) -> float:
    """In GB, resident, with mapped files. It returns when the job ends, and needs Linux."""
    highest = 0
    for now in client.watch(job["id"]):
        with suppress(OSError, TypeError):  # It has exited.
            status = Path(f"/proc/{trainer.pid}/status").read_text()
            highest = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        if now["error"]:
            raise RuntimeError(now["error"])
    return highest / 1e9


def seconds_between(client: Client, job: Json, first: str, last: str) -> float:
    """Return the time between a job's latest events of two kinds."""
    moments = {x["kind"]: datetime.fromisoformat(x["created_at"]) for x in client.events(job["id"])}
    return (moments[last] - moments[first]).total_seconds()


def _progress(client: Client, job: Json, steps: int) -> tuple[float, int]:
    """When the job was first seen to have taken this many steps, and how many it had taken."""
    for now in client.watch(job["id"]):
        if now["iterations"] >= steps:
            return time.perf_counter(), now["iterations"]
    raise RuntimeError(f"The job is {now['status']}: {now['error']}")


def _cancel(client: Client, job: Json) -> None:
    client.cancel(job["id"])
    list(client.watch(job["id"]))


def seconds_a_step(client: Client, job: Json, steps: int, rounds: int = 1) -> list[float]:
    """Of a job once it is under way, in rounds of at least so many steps. It is then cancelled."""
    marks = [_progress(client, job, 20)]
    for _ in range(rounds):
        marks.append(_progress(client, job, marks[-1][1] + steps))
    _cancel(client, job)
    return [(ended - begun) / (last - first) for (begun, first), (ended, last) in pairwise(marks)]


def rate(rounds: int) -> Findings:
    """While a client polls the job ten times a second, as `rowwise train` does."""
    workload, bare, served = Workload(), [], []
    with serving(workload, 400) as (client, data, _), started(Contender("trainer:step")) as loop:
        loop.round(4)
        for _ in range(max(2, rounds // 2)):
            idle_trainer()
            bare.append(sum(loop.round(_STEPS_A_ROUND)[0]) / _STEPS_A_ROUND)
            job = client.submit(click_log.spec(workload, data, epochs=1000))
            served += seconds_a_step(client, job, _STEPS_A_ROUND)
    found = Findings({"The bare loop": Timing.of(bare), "A job": Timing.of(served)})
    share = 100 * found.timings["The bare loop"].median_ms / found.timings["A job"].median_ms
    found.figures.append(Figure("A job's rate against the bare loop", share, "%", at_least=85))
    return found


def start(rounds: int) -> Findings:
    workload, waits = Workload(tables=2, rows=10_000, batch_size=512), []
    with serving(workload, 200) as (client, data, _):
        for seed in range(max(2, rounds // 2)):
            spec = click_log.spec(workload, data, epochs=1000, seed=seed)
            spec["data"]["validation_fraction"] = 0.1  # So each seed parses the file anew.
            idle_trainer()
            submitted = time.perf_counter()
            job = client.submit(spec)
            waits.append(_progress(client, job, 1)[0] - submitted)
            _cancel(client, job)
    longest = Figure("The longest wait from submit to first step", max(waits), " s", at_most=10)
    return Findings({"Submit to first step": Timing.of(waits)}, [longest])


def restart(rounds: int) -> Findings:
    """Times a job of one step on the reference model, with and without its compiled code."""
    workload, seconds = Workload(rows=10_000), {"A first job": [], "The same job again": []}
    with serving(workload, 20) as (client, data, config):
        for _ in range(max(2, rounds // 4)):
            shutil.rmtree(config.folder / "compiled", ignore_errors=True)
            for each in seconds.values():
                idle_trainer()
                job = client.submit(click_log.spec(workload, data, max_steps=1))
                client.wait(job["id"], show=False)
                each.append(seconds_between(client, job, "prepared", "checkpoint"))
    found = Findings({name: Timing.of(each) for name, each in seconds.items()})
    found.ratio("The first step's speed with the code in the cache", *seconds)
    return found


def memory(rounds: int) -> Findings:
    workload = Workload(rows=1_000_000)
    with serving(workload, 0) as (client, data, _):
        spec = click_log.spec(workload, data, max_steps=200, checkpoint_every_steps=100)
        plan = client.validate(spec)
        saving = peak_memory(client, idle_trainer(), job := client.submit(spec))
        further = {"training": {"max_steps": 400}}
        restoring = peak_memory(
            client, idle_trainer(), client.restore(job["id"], overrides=further)
        )
    state = 2 * 4 * sum(map(math.prod, workload.architecture().shapes().values())) / 1e9
    allowed, highest = 1.25 * state + 1.5, max(saving, restoring)
    figures = [
        Figure("Weights and slots", state, " GB"),
        Figure("Peak of a job that parses, trains and saves", saving, " GB", at_most=allowed),
        Figure("Peak of a job that restores, trains and saves", restoring, " GB", at_most=allowed),
        Figure("Validation's memory_bytes", plan["memory_bytes"] / 1e9, " GB", at_least=highest),
    ]
    return Findings(figures=figures)
