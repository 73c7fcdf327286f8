"""Routes about the service itself: its workers, its queues and its metrics for Prometheus."""

from collections import Counter
from functools import partial
from typing import get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest
from sqlalchemy import func, select

from rowwise_app.api import views
from rowwise_app.api.parameters import AfterId, Limit, TheService, page
from rowwise_tasks.config import ACCELERATORS
from rowwise_tasks.store.schema import Job, Status, Worker
from rowwise_tasks.store.workers import alive

router = APIRouter(tags=["service"])


@router.get("/v1/workers")
def list_workers(
    service: TheService, after: AfterId = None, limit: Limit = 100
) -> views.Page[views.Worker]:
    """List the workers, oldest first. One that died stays listed for a day."""
    with service.database.read() as session:
        view = partial(views.Worker.of, session)
        return page(session, select(Worker), Worker.id, after, limit, view)


class Queue(views.View):
    """The numbers of jobs and of live workers for one kind of accelerator."""

    accelerator: str
    queued: int
    running: int
    workers: int


@router.get("/v1/queues")
def list_queues(service: TheService) -> views.Page[Queue]:
    """Count the queued jobs, running jobs and live workers of each accelerator."""
    active = select(Job.accelerator, Job.status, func.count()).where(
        Job.status.in_(["queued", "running"])
    )
    with service.database.read() as session:
        rows = session.execute(active.group_by(Job.accelerator, Job.status))
        counts = Counter[tuple[str, str]]({(kind, status): count for kind, status, count in rows})
        counts.update((worker.accelerator, "workers") for worker in alive(session))
    items = [
        Queue(
            accelerator=x,
            queued=counts[x, "queued"],
            running=counts[x, "running"],
            workers=counts[x, "workers"],
        )
        for x in ACCELERATORS
    ]
    return views.Page(items=items, next=None)


@router.get("/metrics", response_class=PlainTextResponse)
def prometheus_metrics(service: TheService, request: Request) -> Response:
    """Return metrics for Prometheus. Those of requests cover this API process alone."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, label: str, zeros: tuple[str, ...] = ()) -> Gauge:
        metric = Gauge(f"rowwise_{name}", meaning, [label], registry=registry)
        for value in zeros:
            metric.labels(value)
        return metric

    jobs = gauge("jobs", "Jobs stored.", "status", get_args(Status))
    queue = gauge("queue_depth", "Jobs that wait for a worker.", "accelerator")
    workers = gauge("workers", "Workers that are alive.", "accelerator")
    rates = gauge("steps_per_second", "A running job's rate.", "job_id")
    with service.database.read() as session:
        for status, count in session.execute(select(Job.status, func.count()).group_by(Job.status)):
            jobs.labels(status).set(count)
        for worker in alive(session):
            if worker.steps_per_second is not None:
                rates.labels(worker.job_id).set(worker.steps_per_second)
    for each in list_queues(service).items:
        queue.labels(each.accelerator).set(each.queued)
        workers.labels(each.accelerator).set(each.workers)
    text = generate_latest(registry) + generate_latest(request.app.state.usage.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
