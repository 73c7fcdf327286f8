"""PostgreSQL and Redis go away and come back, and a worker freezes."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.acceptance.jobs import LONG, further
from tests.acceptance.processes import descendants, environment, has_ended, running, serving
from tests.api import until
from tests.servers import postgresql_server, redis_server

pytestmark = pytest.mark.long


def test_a_job_ends_as_an_unbroken_one_after_outages_and_a_freeze(tmp_path):
    with postgresql_server() as database, redis_server() as broker:
        env = environment(
            tmp_path, database_url=database.url, broker_url=broker.url, lease_seconds=8
        )
        with serving(tmp_path, env, workers=0) as (_, api), running(env, "worker") as worker:
            unbroken = api.wait(api.submit(LONG))

            with broker.frozen():  # More requests than the API has threads.
                for _ in range(45):
                    api.cancel(api.submit({"accelerator": "gpu"}))

            broker.stop()  # It keeps nothing, so this is a flush as well.
            job = api.submit(LONG)
            broker.start()
            further(api, job)

            database.stop()
            assert "database" in api.call("GET", "/v1/jobs", 503)["detail"]
            api.call("GET", "/healthz", 503)
            database.start()
            attempt = further(api, job)["attempt"]

            frozen = [psutil.Process(worker.pid), *descendants(worker, "trainer")]
            try:
                for process in frozen:
                    process.send_signal(signal.SIGSTOP)
                with running(env, "worker"):
                    api.wait(job, lambda now: now["attempt"] > attempt)
                    further(api, job)
                    for process in frozen:
                        process.send_signal(signal.SIGCONT)
                    until(lambda: has_ended(frozen[1]))
                    assert api.wait(job)["attempt"] == attempt + 1
            finally:
                for process in frozen:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGCONT)

            assert api.outcome(job) == api.outcome(unbroken)
            points = [
                [(m["iterations"], m["name"], m["value"]) for m in api.list(each, "metrics")]
                for each in (job, unbroken)
            ]
            assert points[0] == points[1]
            attempts = [event["attempt"] for event in api.list(job, "events")]
            assert attempts == sorted(attempts)
