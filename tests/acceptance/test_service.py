"""The whole service as separate processes, with real Celery and real signals."""

import re
import signal

import pytest

from tests.acceptance.jobs import LONG, further
from tests.acceptance.processes import descendants, environment, has_ended, running, serving
from tests.api import until
from tests.servers import postgresql_database, rabbitmq_vhost, redis_server


def workers(api):
    listed = api.call("GET", "/v1/workers", 200)["items"]
    return [(worker["pid"], worker["alive"], worker["job_id"]) for worker in listed]


def test_a_job_ends_as_an_unbroken_one_after_kills_a_shutdown_and_a_cancel(tmp_path):
    env = environment(tmp_path, lease_seconds=6)
    with serving(tmp_path, env, workers=0) as (_, api):
        unbroken, job = api.submit(LONG), api.submit(LONG)
        with running(env, "worker") as worker:
            assert api.wait(unbroken)["status"] == "succeeded"

            now = further(api, job)
            assert [child["iterations"] for child in now["optimizers"]] == [now["iterations"]] * 2
            rate = rf'rowwise_steps_per_second{{job_id="{job["id"]}"}} [1-9]'
            until(lambda: re.search(rate, api.http.get("/metrics").text))
            assert workers(api) == [(worker.pid, True, job["id"])]
            descendants(worker, "trainer")[0].kill()

            api.wait(job, lambda now: now["attempt"] == 2)
            further(api, job)
            (trainer,) = descendants(worker, "trainer")
            worker.kill()
            until(lambda: has_ended(trainer))

        with running(env, "worker") as worker:
            api.wait(job, lambda now: now["attempt"] == 3)
            further(api, job)
            worker.terminate()
            assert worker.wait(90) == 0
        now = api.get(job)
        assert now["status"] == "queued"
        assert [alive for _, alive, _ in workers(api)] == [False]  # The one that was killed.
        endings = [
            (x["attempt"], x["text"]) for x in api.list(job, "logs") if "exited" in x["text"]
        ]
        assert endings[0] == (1, "The trainer exited on Killed.")
        assert api.list(job, "checkpoints")[-1]["iterations"] == now["iterations"]

        with running(env, "worker") as worker:
            further(api, job)
            api.cancel(job)
            now = api.wait(job)
            assert (now["status"], now["attempt"]) == ("cancelled", 4)
            assert api.list(job, "checkpoints")[-1]["iterations"] == now["iterations"]
            restored = api.wait(api.restore(job))
            trainers = until(lambda: descendants(worker, "trainer"))
            worker.kill()
            until(lambda: all(map(has_ended, trainers)))
        assert api.outcome(restored) == api.outcome(unbroken)
        assert api.http.get("/v1/jobs", headers={"Host": "shop.example"}).status_code == 403


@pytest.fixture(params=["redis", "rabbitmq"])
def broker(request):
    if request.param == "redis":
        with redis_server() as server:
            yield server.url
    else:
        with rabbitmq_vhost() as url:
            yield url


@pytest.mark.long
def test_a_job_runs_on_postgresql_and_a_real_broker_and_outlives_its_server(tmp_path, broker):
    with postgresql_database() as database:
        env = environment(tmp_path, database_url=database, broker_url=broker)
        with serving(tmp_path, env, workers=1) as (server, api):
            job = further(api, api.submit(LONG))
            children = descendants(server, "rowwise_tasks")
            assert not any("tensorflow" in m.path for m in children[0].memory_maps())
            server.send_signal(signal.SIGKILL)
            until(lambda: all(map(has_ended, children)))
        with serving(tmp_path, env, workers=1) as (server, api):
            job = api.wait(job)
            assert (job["status"], job["iterations"], job["attempt"]) == ("succeeded", 30_000, 2)
            server.terminate()
            assert server.wait(90) == 0
