"""How the API answers many polling clients while a job trains, as the stored history grows."""

import multiprocessing
import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import httpx
from sqlalchemy import insert

from benchmarks import click_log
from benchmarks.race import Timing
from benchmarks.report import Figure, Findings
from benchmarks.service import serving
from benchmarks.workload import Workload
from rowwise_app.client import Json
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Job, Metric, new_id

_CLIENTS = 50
_POINTS_A_JOB = 100
_PAUSE_SECONDS = 2
_SECONDS_A_TURN = 15
_JOBS = 1000, 10_000

Seconds = dict[str, list[float]]
"""By the kind of request. Those that failed are under `errors`."""


def _store_history(database: Database, like: Json, count: int) -> list[str]:
    ids = [new_id("job") for _ in range(count)]
    job = {key: like[key] for key in ("name", "spec", "warnings")}
    job |= {"status": "succeeded", "accelerator": "cpu", "optimizer_iterations": {}}
    for start in range(0, count, 500):
        some = ids[start : start + 500]
        points = [
            {"job_id": id_, "iterations": step, "name": "loss", "value": 0.5}
            for step in range(_POINTS_A_JOB)
            for id_ in some
        ]
        with database.write() as session:
            session.execute(insert(Job), [job | {"id": id_} for id_ in some])
            session.execute(insert(Metric), points)
        database.let_others_write()
    return ids


def _poll(url: str, token: str | None, ids: list[str]) -> Seconds:
    seconds: Seconds = defaultdict(list)
    options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}

    def client(http: httpx.Client, rng: random.Random, end: float) -> None:
        while time.sleep(rng.uniform(0, 2 * _PAUSE_SECONDS)) or time.monotonic() < end:
            job = f"jobs/{rng.choice(ids)}"
            for kind, path in {"list": "jobs", "get": job, "metrics": f"{job}/metrics"}.items():
                begun = time.perf_counter()
                try:
                    http.get(f"{url}/v1/{path}").raise_for_status()
                except httpx.HTTPError as error:
                    print(f"{path}: {error!r}", file=sys.stderr)
                    kind = "errors"
                seconds[kind].append(time.perf_counter() - begun)

    with ExitStack() as stack, ThreadPoolExecutor(_CLIENTS) as pool:
        own = [stack.enter_context(httpx.Client(timeout=30, **options)) for _ in range(_CLIENTS)]
        end = time.monotonic() + _SECONDS_A_TURN
        list(pool.map(lambda seed: client(own[seed], random.Random(seed), end), range(_CLIENTS)))
    return dict(seconds)


def _turn(count: int) -> Seconds:
    workload = Workload(tables=2, rows=10_000, batch_size=512)
    with serving(workload, 200) as (client, data, config):
        job = client.submit(click_log.spec(workload, data, epochs=10**6))
        ids = _store_history(Database(config.database), job, count)
        next(now for now in client.watch(job["id"]) if now["iterations"])
        # The API is in this process, and the clients must not share its interpreter lock.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds = process.submit(_poll, client.url, client.token, ids).result()
        client.cancel(job["id"])  # This fails if the job has.
    return seconds


def measure(rounds: int) -> Findings:
    seconds: Seconds = defaultdict(list)
    for count in _JOBS * max(2, rounds // 4):
        for kind, samples in _turn(count).items():
            seconds[kind if kind == "errors" else f"{kind}, {count:,} jobs"] += samples
    errors = Figure("Requests that failed", len(seconds.pop("errors", [])), "", at_most=0)
    found = Findings({name: Timing.of(seconds[name]) for name in sorted(seconds)}, [errors])
    for kind in ("list", "get", "metrics"):
        few, many = (f"{kind}, {count:,} jobs" for count in _JOBS)
        found.ratio(f"Time of {kind} with ten times the history", many, few, at_most=2)
    return found
