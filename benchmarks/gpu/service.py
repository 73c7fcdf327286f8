"""The service on one device: its doctor, a job that is killed and restored, and a job's rate."""

import math
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import click_log
from benchmarks.gpu import steps
from benchmarks.gpu.run import Run
from benchmarks.race import WARM_UP_STEPS, Timing, started
from benchmarks.report import Check, Figure, Findings
from benchmarks.service import isolated, seconds_a_step, serving, trainers
from rowwise_app.client import Client, Json
from rowwise_tasks.worker.doctor import examine

_CHECKPOINTS = 6
_MOST_ROWS = 10_000
"""Of the job that is killed, so that its checkpoints take little time."""
_SECONDS_A_ROUND = 3


def doctor(run: Run) -> Findings:
    with TemporaryDirectory() as folder:
        findings = list(examine(isolated(Path(folder), "jax")))
    checks = [
        Check(x.subject, x.status == "ok", x.detail) for x in findings if x.status != "absent"
    ]
    is_tried = any(x.subject == f"rules on {run.device.upper()}:0" for x in findings)
    return Findings(checks=[*checks, Check(f"It tried the {run.device.upper()}", is_tried)])


def killed_and_restored(run: Run) -> Findings:
    workload, apart = replace(run.workload, rows=min(run.rows, _MOST_ROWS)), 5 * run.steps
    with serving(workload, 20, run.device, "jax") as (client, data, _):
        length = {"max_steps": _CHECKPOINTS * apart, "eval_every_steps": apart}
        spec = click_log.spec(
            workload, data, checkpoint_every_steps=apart, keep_checkpoints=9, **length
        )
        spec["data"]["validation_fraction"], spec["accelerator"] = 0.1, run.device
        unbroken, killed = _ended(client, client.submit(spec)), client.submit(spec)
        while not client.checkpoints(killed["id"]) and not client.job(killed["id"])["ended_at"]:
            time.sleep(0.02)
        trainers()[0].kill()
        killed = _ended(client, killed)
        middle = client.checkpoints(unbroken["id"])[_CHECKPOINTS // 2]
        restored = _ended(client, client.restore(unbroken["id"], middle["id"]))
        digests = [
            client.checkpoints(job["id"])[-1]["digest"] for job in (unbroken, killed, restored)
        ]
        row = dict.fromkeys([*workload.names, *spec["data"]["numeric"]], 1)
        (chance,) = client.predict(killed["id"], [row])["predictions"]
    place = f"{killed['runtime']}, on {killed['device']}"
    return Findings(
        checks=[
            Check(
                "It ran on the device", place.startswith(f"jax, on 1 × {run.device.upper()}"), place
            ),
            Check("The kill cost one attempt", killed["attempt"] == 2),
            Check("The killed job has the unbroken one's digest", digests[1] == digests[0]),
            Check("So has a restore from the middle", digests[2] == digests[0], digests[0][:16]),
            Check("Its model is served", 0 <= chance <= 1, f"It predicts {chance:.3f}."),
        ]
    )


def rate(run: Run) -> Findings:
    """From a CSV file, while a client polls the job as `rowwise train` does."""
    with started(steps.trainers_step(run), steps.launch) as loop:
        loop.round(WARM_UP_STEPS)
        bare = Timing.of([loop.round(run.steps)[0][0] for _ in range(run.rounds)])
    # On a GPU, so many rows that the job must keep reading them from its cache.
    with serving(run.workload, min(run.steps, 200), run.device, "jax") as (client, data, _):
        spec = click_log.spec(run.workload, data, epochs=10**6) | {"accelerator": run.device}
        count = math.ceil(1000 * _SECONDS_A_ROUND / bare.median_ms)
        served = Timing.of(seconds_a_step(client, client.submit(spec), count, run.rounds))
    share = 100 * bare.median_ms / served.median_ms
    figure = Figure("A job's rate against the bare step", share, "%", **run.target(at_least=70))
    return Findings({"The bare step": bare, "A job": served}, [figure])


def _ended(client: Client, job: Json) -> Json:
    *_, last = client.watch(job["id"])
    if last["status"] != "succeeded":
        raise RuntimeError(f"The job {last['status']}: {last['error']}")
    return last
