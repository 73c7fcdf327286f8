from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from rowwise_tasks.store import jobs
from rowwise_tasks.store.schema import Worker
from rowwise_tasks.worker.hardware import processor
from rowwise_tasks.worker.heartbeat import Heartbeat
from tests.leases import claim
from tests.servers import on_both_databases


def gauges(api):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    return {f.name: {next(iter(s.labels.values())): s.value for s in f.samples} for f in families}


@on_both_databases
def test_metrics_and_workers_follow_the_jobs_and_the_heartbeats(api, service):
    def age_workers(seconds):
        with service.database.write() as session:
            session.execute(update(Worker).values(expires_at=Worker.expires_at - seconds))

    def listed():
        return [(w["alive"], w["job_id"]) for w in api.call("GET", "/v1/workers", 200)["items"]]

    running, cancelled, _, _ = (api.submit() for _ in range(4))
    api.cancel(cancelled)
    lease = claim(service, running)
    busy, idle = Heartbeat(service, "cpu"), Heartbeat(service, "cpu")
    busy.job_id = lease.job_id
    busy.beat()
    idle.beat()
    assert gauges(api) == {
        "rowwise_jobs": {"queued": 2, "running": 1, "succeeded": 0, "failed": 0, "cancelled": 1},
        "rowwise_queue_depth": {"cpu": 2, "gpu": 0, "tpu": 0},
        "rowwise_workers": {"cpu": 2, "gpu": 0, "tpu": 0},
        "rowwise_steps_per_second": {},
        **{
            f"rowwise_{name}": {}
            for name in ("requests", "request_seconds", "ids", "unknown_ids", "unknown_id_share")
        },
    }
    with service.database.write() as session:
        jobs.hold(session, lease).iterations = 100
    busy.beat()
    assert gauges(api)["rowwise_steps_per_second"][lease.job_id] > 0

    age_workers(3601)
    idle.beat()
    assert listed() == [(False, None), (True, None)]
    assert gauges(api)["rowwise_workers"] == {"cpu": 1, "gpu": 0, "tpu": 0}
    assert gauges(api)["rowwise_steps_per_second"] == {}
    age_workers(24 * 3600)
    idle.beat()
    assert listed() == [(True, None)]


def test_a_queued_job_says_what_it_waits_for_and_a_worker_what_it_has(api, service):
    Heartbeat(service, "cpu", [processor()]).beat()
    cpu, tpu = api.submit(), api.submit({"accelerator": "tpu"})
    assert "none is running" not in cpu["waiting_for"]
    assert "rowwise worker --accelerator tpu" in api.get(tpu)["waiting_for"]
    assert api.cancel(tpu)["waiting_for"] is None
    (worker,) = api.call("GET", "/v1/workers", 200)["items"]
    assert [device["name"] for device in worker["devices"]] == ["CPU:0"]
    assert worker["memory_bytes"] == worker["devices"][0]["memory_bytes"] > 1e9
