"""Kills trainers, workers and the API at random while jobs run, and counts what went wrong.

The seed decides the order of the faults, their victims and the pauses. What each process is doing
at that moment is up to the machine.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from rowwise_tasks.jobs.broker import RUN_JOB, queue_of
from rowwise_tasks.store.schema import Blob, Job, Sweep, Worker
from tests.acceptance.cluster import STACKS, cluster_on
from tests.api import ENDED, until
from tests.isolation import isolate
from tests.storage import orphan_blobs

WORKERS = 2
VARIANTS = (
    {"training": {"seed": 1}},
    {
        "model": {"type": "mlp"},
        "trees": {"max_trees": 20, "all_rows": True},
        "optimizer": {"dense": {"type": "adam", "learning_rate": 0.003}},
    },
)
KINDS = ("job", "sweep", "deep job", "warm start")
_SPACE = {"/optimizer/tables/learning_rate": {"low": 0.01, "high": 0.5, "log": True}}
# Most kills wait until their victim trains. The others may find it starting or ending.
_SHARE_AT_ANY_MOMENT = 0.3


class Chaos:
    def __init__(self, cluster, seed, epochs, jobs_in_flight, kinds):
        self.kinds, self.parent, self.most_retries = kinds, None, 0
        self.cluster, self.api, self.rng = cluster, cluster.api, random.Random(seed)
        self.training = {"epochs": epochs, "checkpoint_every_steps": 113, "eval_every_steps": 600}
        self.jobs_in_flight, self.jobs, self.done = jobs_in_flight, [], Counter()
        self.kills = [self.kill_trainer, self.kill_in_checkpoint, self.kill_worker, self.kill_api]
        self.others = [self.preempt_worker, self.repeat_messages, self.flush_broker]

    def run(self, kills):
        expected = {}
        for kind in self.kinds:
            unbroken = self._finished(self._submit(kind))
            self.parent = self.parent or unbroken[0]
            expected[kind] = list(map(self._result, unbroken))
        before = len(self._stored())
        while sum(self.done[kill.__name__] for kill in self.kills) < kills:
            faults = self.kills + self.others
            for fault in self.rng.sample(faults, len(faults)):
                self._top_up()
                fault()
                self.done[fault.__name__] += 1
        return self._report(expected, before)

    def kill_trainer(self):
        def is_killed():
            trainer = self.cluster.trainer_of(self._victim())
            return trainer and self._may_kill() and (trainer.kill() or True)

        until(is_killed)

    def kill_in_checkpoint(self):
        """The trainer is held still while we look, so this never misses."""

        def is_killed():
            worker, job_id = self._training_worker()
            with suppress(psutil.NoSuchProcess, OperationalError):
                if trainer := self.cluster.trainer_of(worker):
                    trainer.suspend()
                    try:
                        if self._has_half_a_checkpoint(job_id) and self._may_kill():
                            trainer.kill()
                            return True
                    finally:
                        with suppress(psutil.NoSuchProcess):
                            trainer.resume()
            return False

        until(is_killed, 600)

    def kill_worker(self):
        worker = self._victim()
        until(self._may_kill)
        worker.kill()
        self.cluster.replace(worker)

    def kill_api(self):
        self._victim()
        self.cluster.server.kill()
        self.cluster.server.wait()
        self.cluster.start_server()

    def preempt_worker(self):
        worker, _ = self._training_worker()
        worker.terminate()
        self.cluster.replace(worker)

    def repeat_messages(self):
        for job in self._stored()[:5]:
            self.cluster.service.broker.celery.send_task(
                RUN_JOB, [job["id"]], queue=queue_of("cpu")
            )

    def flush_broker(self):
        with self.cluster.service.broker.celery.connection_for_write() as connection:
            connection.default_channel.queue_purge(queue_of("cpu"))

    def _submit(self, kind):
        """A job or a sweep."""
        training = {"training": self.training}
        if kind == "sweep":
            shorter = {"training": {"epochs": self.training["epochs"] // 2}}
            sweep = {"spec": self.api.spec(training, shorter), "space": _SPACE, "trials": 2}
            return self.api.call("POST", "/v1/sweeps", 202, json=sweep | {"prune": False})
        if kind == "warm start":
            data = {"train": self.api.spec()["data"]["train"]}
            return self.api.post(
                {"warm_start": {"job": self.parent["id"]}, "data": data} | training
            )
        return self.api.submit(training, VARIANTS[kind == "deep job"])

    def _top_up(self):
        with self.cluster.service.database.read() as session:
            going = select(Job.id).where(Job.status.not_in(ENDED), Job.sweep_id.is_(None))
            sweeps = select(Sweep.id).where(Sweep.status == "running")
            count = len([*session.scalars(going), *session.scalars(sweeps)])
        for _ in range(self.jobs_in_flight - count):
            kind = self.kinds[len(self.jobs) % len(self.kinds)]
            self.jobs.append((kind, self._submit(kind)))

    def _may_kill(self):
        """A job on its last retry would rightly fail, so kills wait for its next checkpoint."""
        with self.cluster.service.database.read() as session:
            most = session.scalar(select(func.max(Job.retries)).where(Job.status == "running")) or 0
        self.most_retries = max(self.most_retries, most)
        return most < self.cluster.service.config.retry_limit

    def _finished(self, work):
        """The jobs of a job or a sweep, once it has ended."""
        if "trials" not in work:
            return [self.api.wait(work)]
        sweep = self.api.client.wait_for_sweep(work["id"], timeout=600, show=False)
        return [self.api.get({"id": trial["job_id"]}) for trial in sweep["trials"]]

    def _stored(self):
        return self.api.call("GET", "/v1/jobs", 200, params={"limit": 10_000})["items"]

    def _victim(self):
        if self.rng.random() < _SHARE_AT_ANY_MOMENT:
            time.sleep(self.rng.uniform(0, 4))
            return self.rng.choice(self.cluster.workers)
        worker, _ = self._training_worker()
        time.sleep(self.rng.uniform(0, 0.5))
        return worker

    def _training_worker(self):
        """One whose job is seen to take steps, and that job's id."""
        by_pid, seen = {worker.pid: worker for worker in self.cluster.workers}, {}

        def advancing():
            self._top_up()
            busy = select(Worker.pid, Job.id, Job.attempt, Job.iterations).where(
                Job.id == Worker.job_id, Job.status == "running", Worker.pid.in_(by_pid)
            )
            with self.cluster.service.database.read() as session:
                for pid, job_id, attempt, step in session.execute(busy):
                    if step > seen.setdefault((job_id, attempt), step):
                        return by_pid[pid], job_id
            return None

        return until(advancing)

    def _has_half_a_checkpoint(self, job_id):
        ours = Job.id == job_id, Blob.job_id == job_id, Blob.attempt == Job.attempt
        with self.cluster.service.database.read() as session:
            return session.scalar(select(Blob.id).where(*ours, Blob.written_at.is_not(None)))

    def _result(self, job):
        points = [(m["iterations"], m["name"], m["value"]) for m in self.api.list(job, "metrics")]
        return self.api.outcome(job), points

    def _has_run_twice(self, job):
        """Whether it ended more than once, or an attempt wrote after the next had begun."""
        events = self.api.list(job, "events")
        attempts = [event["attempt"] for event in events]
        return attempts != sorted(attempts) or sum(event["kind"] in ENDED for event in events) > 1

    def _report(self, expected, before):
        wrong = Counter(dict.fromkeys(("lost", "run twice", "differing digests"), 0))
        counts, attempts = Counter(), Counter()
        for kind, work in self.jobs:
            ended = []
            with suppress(AssertionError, TimeoutError):
                ended = self._finished(work)
            if [job["status"] for job in ended] != ["succeeded"] * len(expected[kind]):
                wrong["lost"] += 1
            else:
                wrong["differing digests"] += list(map(self._result, ended)) != expected[kind]
            wrong["run twice"] += sum(map(self._has_run_twice, ended))
            counts[kind] += len(expected[kind])
            attempts[kind] += sum(job["attempt"] for job in ended)
        wrong["run twice"] += max(0, len(self._stored()) - before - counts.total())
        with suppress(AssertionError):  # The last job's worker is still tidying up.
            until(lambda: not orphan_blobs(self.cluster.service), 10)
        wrong["orphan blobs"] = len(orphan_blobs(self.cluster.service))
        return {
            "runtime": self.parent["runtime"],
            "faults": self.done,
            "jobs": counts,
            "attempts": attempts,
            "most retries in a row": self.most_retries,
            "wrong": wrong,
        }


def run(stack, folder, seed, kills, epochs=400, jobs_in_flight=WORKERS + 1, kinds=KINDS):
    with cluster_on(stack, folder, WORKERS, lease_seconds=4) as cluster:
        return Chaos(cluster, seed, epochs, jobs_in_flight, kinds).run(kills)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=76, help="on each stack")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stack", choices=STACKS, help="by default both")
    options, is_wrong = parser.parse_args(), False
    isolate()
    for name in [options.stack] if options.stack else STACKS:
        with TemporaryDirectory() as scratch:
            report = run(name, Path(scratch), options.seed, options.kills)
        print(name, json.dumps(report, indent=2), flush=True)
        is_wrong |= any(report["wrong"].values())
    sys.exit(is_wrong)
