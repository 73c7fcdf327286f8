"""Routes for what a job leaves behind as it runs. Each lists the oldest first."""

from fastapi import APIRouter
from sqlalchemy import select

from rowwise_app.api import views
from rowwise_app.api.parameters import AfterNumber, Id, Limit, TheService, page
from rowwise_tasks.store import jobs
from rowwise_tasks.store.schema import Checkpoint, Event, LogLine, Metric

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"])


@router.get("/metrics")
def list_metrics(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Metric]:
    with service.database.read() as session:
        of_job = select(Metric).where(Metric.job_id == jobs.get(session, job_id).id)
        return page(session, of_job, Metric.id, after, limit, views.Metric.model_validate)


@router.get("/events")
def list_events(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Event]:
    with service.database.read() as session:
        of_job = select(Event).where(Event.job_id == jobs.get(session, job_id).id)
        return page(session, of_job, Event.id, after, limit, views.Event.model_validate)


@router.get("/logs")
def list_log_lines(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.LogLine]:
    """The last 2,000 lines that its trainers printed."""
    with service.database.read() as session:
        of_job = select(LogLine).where(LogLine.job_id == jobs.get(session, job_id).id)
        return page(session, of_job, LogLine.id, after, limit, views.LogLine.model_validate)


@router.get("/checkpoints")
def list_checkpoints(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Checkpoint]:
    with service.database.read() as session:
        job = jobs.get(session, job_id)

        def view(checkpoint: Checkpoint) -> views.Checkpoint:
            is_best = checkpoint.iterations == job.best_iterations
            return views.Checkpoint.model_validate(checkpoint).model_copy(update={"best": is_best})

        of_job = select(Checkpoint).where(Checkpoint.job_id == job.id)
        return page(session, of_job, Checkpoint.iterations, after, limit, view)
