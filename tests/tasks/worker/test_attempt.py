"""A worker's part in this process, with real trainers that fail."""

import resource
import signal
import threading
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from fastapi.testclient import TestClient

from rowwise_app.api.application import create_app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.training import trainer
from rowwise_tasks.worker import attempt
from rowwise_tasks.worker.heartbeat import Heartbeat
from rowwise_tasks.worker.standby import Standby
from tests.acceptance.processes import has_ended
from tests.api import Api, until
from tests.conftest import BACKEND
from tests.leases import claim
from tests.servers import on_both_databases
from tests.storage import assert_whole_with_no_orphans, small_disk


def wide(width):
    return {"embedding": {"tables": {n: {"embedding_dim": width} for n in ("users", "items")}}}


def run_attempt(service, job, harm=lambda _: None, leaving=None, **settings):
    service = replace(service, config=service.config.model_copy(update=settings))

    class Harmful(Standby):
        def assign(self, *arguments):
            process = super().assign(*arguments)
            harm(psutil.Process(process.pid))
            return process

    heartbeat, leaving = Heartbeat(service, "cpu"), leaving or threading.Event()
    with closing(Harmful(service.config, BACKEND)) as standby:
        attempt.run_job(service, standby, heartbeat, job["id"], leaving)


@on_both_databases
def test_a_trainer_that_hangs_or_crashes_is_tried_again_and_then_fails_the_job(api, service):
    job = api.submit()
    run_attempt(service, job, psutil.Process.suspend, lease_seconds=0.2)
    assert "hung" in api.list(job, "events")[-1]["message"]
    (maybe_damaged := service.config.folder / "compiled/1").mkdir(parents=True)
    for _ in range(5):
        run_attempt(service, job, lambda process: process.send_signal(signal.SIGABRT))
    assert not maybe_damaged.exists()
    job = api.get(job)
    assert (job["status"], job["attempt"]) == ("failed", 4)
    assert job["error"].startswith("4 attempts in a row died. The last: ")


def test_a_trainer_that_ends_just_as_its_worker_leaves_has_its_job_handed_back(api, service):
    job, trainers = api.submit(), []

    class Leaving(threading.Event):
        def is_set(self):
            if not has_ended(trainers[0]):
                trainers[0].kill()
                until(lambda: has_ended(trainers[0]))
            return True

    run_attempt(service, job, trainers.append, Leaving())
    assert api.get(job)["status"] == "queued"
    assert api.list(job, "events")[-1]["message"] == "The worker is shutting down."


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Needs Linux's prlimit.")
@pytest.mark.long
def test_a_trainer_that_runs_out_of_memory_says_so(api, service):
    def cap(process):
        process.rlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    object.__setattr__(service, "config", service.config.model_copy(update={"memory_limit": 2**60}))
    job = api.submit(wide(40_000_000))
    run_attempt(service, job, cap, retry_limit=0)
    assert api.get(job)["error"].startswith("The trainer ran out of memory: ")


@pytest.mark.long
def test_a_full_disk_fails_the_job_and_spares_its_checkpoints(tmp_path):
    with small_disk(tmp_path / "disk", "16m") as resize:
        service = Service.open(Config(home=tmp_path / "disk"))
        api = Api(TestClient(create_app(service)))
        too_large = {"file": ("a.csv", bytes(17 << 20))}
        assert "disk is full" in api.call("POST", "/v1/datasets", 507, files=too_large)["detail"]

        patches = wide(3000), {"training": {"checkpoint_every_steps": 2, "keep_checkpoints": 99}}
        job = api.submit(*patches)
        run_attempt(service, job, retry_limit=0)
        assert api.get(job)["error"].startswith("The disk is full: ")
        assert "Saved step 2" in str(api.list(job, "logs"))
        assert_whole_with_no_orphans(service)

        resize("200m")
        restored = api.restore(job)
        trainer.attempt(service.database, service.config, claim(service, restored), lambda: False)
        assert api.get(restored)["status"] == "succeeded"
        service.database.engine.dispose()
