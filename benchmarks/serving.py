"""How quickly a server answers predictions: alone, beside a large request, and to many clients.

Its peer is a bare FastAPI route that calls the same model in its own process.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import httpx
import numpy as np
import psutil

from benchmarks.race import Timing
from benchmarks.report import Check, Figure, Findings
from examples import movielens
from rowwise_app.client import Client

_CLIENTS, _WAITING, _LARGE_ROWS = 32, 60, 100_000
_SECONDS_A_TURN = 1.5
_ROWWISE = str(Path(sys.executable).with_name("rowwise"))
_PREDICT, _JSON = "/v1/models/small/predict", {"Content-Type": "application/json"}
_ROW = {"userId": 1, "movieId": 31}
_ONE_ROW = json.dumps({"rows": [_ROW]})


def bare_app() -> Any:
    from fastapi import FastAPI

    import rowwise

    app, model = FastAPI(), rowwise.load_model("small.rowwise")
    app.get("/healthz")(lambda: {})

    @app.post(_PREDICT)
    def predict(body: dict[str, Any]) -> dict[str, Any]:
        return {"predictions": model.predict(body["rows"])}

    return app


@contextmanager
def _running(folder: Path, *command: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROWWISE_")}
    env |= {"ROWWISE_HOME": str(folder / "home")}
    quiet = {"cwd": folder, "env": env, "stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with (
        subprocess.Popen([*command, "--port", str(port)], **quiet) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=_JSON, timeout=120, trust_env=False
        ) as http,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    http.get("/healthz")
                    break
                time.sleep(0.1)
            yield http, psutil.Process(server.pid)
        finally:
            server.terminate()


def _times(call: Callable[[], httpx.Response], goes_on: Callable[[int], bool]) -> list[float]:
    seconds: list[float] = []
    while goes_on(len(seconds)):
        begun = time.perf_counter()
        call().raise_for_status()
        seconds.append(time.perf_counter() - begun)
    return seconds


async def _many_clients(url: str) -> list[float]:
    seconds, end = [], time.perf_counter() + _SECONDS_A_TURN

    async def client(session: aiohttp.ClientSession) -> None:
        while (begun := time.perf_counter()) < end:
            async with session.post(url, data=_ONE_ROW, headers=_JSON) as response:
                await response.read()
            seconds.append(time.perf_counter() - begun)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(_CLIENTS)))
    return seconds


def _train(folder: Path) -> None:
    with _running(folder, _ROWWISE, "serve") as (http, _), Client(str(http.base_url)) as client:
        data = client.upload(movielens.write(folder).with_name("ratings-train.csv"))["id"]
        spec = {
            "data": {"train": data, "label": "rating", "task": "regression"},
            "embedding": {"columns": list(_ROW)},
            "model": {"type": "mlp"},
            "training": {"epochs": 1},
        }
        client.point_model("small", client.wait(client.submit(spec)["id"], show=False)["id"])
        client.download("small", folder / "small.rowwise")


def _latency(http: httpx.Client, server: psutil.Process, rounds: int) -> Findings:
    def health() -> httpx.Response:
        return http.get("/healthz")

    def predict(body: str = _ONE_ROW) -> httpx.Response:
        return http.post(_PREDICT, content=body)

    def health_while_waiting() -> tuple[list[float], set[int]]:
        with ThreadPoolExecutor(_WAITING) as clients:
            waiting = [clients.submit(predict) for _ in range(_WAITING)]
            time.sleep(0.5)
            seconds = _times(
                health, lambda count: count < 2 or (count < 200 and not waiting[0].done())
            )
        return seconds, {each.result().status_code for each in waiting}

    starting, _ = health_while_waiting()
    seconds: dict[str, list[float]] = {
        "/healthz": [],
        "One row": [],
        "One row beside a large request": [],
    }
    large = json.dumps({"rows": [_ROW] * _LARGE_ROWS})
    for _ in range(rounds):
        seconds["/healthz"] += _times(health, lambda count: count < 100)
        seconds["One row"] += _times(predict, lambda count: count < 100)
    for _ in range(2):
        with ThreadPoolExecutor(1) as client:
            running = client.submit(predict, large)
            seconds["One row beside a large request"] += _times(
                predict, lambda _, x=running: not x.done()
            )
            running.result().raise_for_status()
    (predictor,) = server.children()
    predictor.suspend()
    begun, (frozen, statuses) = time.perf_counter(), health_while_waiting()
    waited = time.perf_counter() - begun
    seconds |= {
        "/healthz while the predictor starts": starting,
        "/healthz while it is frozen": frozen,
    }
    found = Findings({name: Timing.of(each) for name, each in seconds.items()})
    found.ratio("One row against /healthz", "One row", "/healthz", at_most=2)
    worst = (
        1000 * max(seconds["One row beside a large request"]) / found.timings["/healthz"].median_ms
    )
    found.figures.append(
        Figure("The worst beside a large request, against /healthz", worst, at_most=50)
    )
    for name in list(seconds)[-2:]:
        found.ratio(f"{name}, against idle", name, "/healthz")
    found.figures.append(Figure("Until a frozen predictor's requests are answered", waited, " s"))
    found.checks.append(
        Check("They get 503, and it is replaced", statuses == {503} and predict().is_success)
    )
    return found


def measure(rounds: int) -> Findings:
    root = str(Path(__file__).parents[1])
    bare = sys.executable, "-m", "uvicorn", "--no-access-log", "--app-dir", root, "--factory"
    with TemporaryDirectory() as scratch:
        _train(folder := Path(scratch))
        with _running(folder, _ROWWISE, "serve", "--workers", "0") as (service, process):
            found = _latency(service, process, rounds)
            with (
                _running(folder, _ROWWISE, "serve", "--model", "small.rowwise") as (of_file, _),
                _running(folder, *bare, "benchmarks.serving:bare_app") as (peer, _),
            ):
                servers = {"The service": service, "A model file": of_file, "A bare route": peer}
                seconds: dict[str, list[float]] = {name: [] for name in servers}
                for turn in range(1 + rounds):
                    for name, http in servers.items():
                        each = asyncio.run(_many_clients(str(http.base_url.join(_PREDICT))))
                        seconds[name] += each if turn else []
    rates = {name: _CLIENTS / np.mean(each) for name, each in seconds.items()}
    for name, each in seconds.items():
        found.figures += [
            Figure(f"{name}: requests with {_CLIENTS} clients", rates[name], " a second"),
            Figure(f"{name}: 99th percentile", 1000 * np.quantile(each, 0.99), " ms"),
        ]
    for name in list(servers)[:2]:
        found.figures.append(
            Figure(
                f"{name} against the bare route", rates[name] / rates["A bare route"], at_least=1
            )
        )
    return found
