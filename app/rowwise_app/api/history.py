"""Routes for a job's metrics, report, events, log and checkpoints. Lists begin with the oldest."""

from typing import Annotated, TypeVar

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import undefer

from rowwise_app.api import views
from rowwise_app.api.parameters import AfterNumber, Id, Limit, TheService, page
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store import checkpoints, curves, jobs
from rowwise_tasks.store.report import Report
from rowwise_tasks.store.schema import Checkpoint, Event, LogLine, Metric

V = TypeVar("V", bound=views.View)
_Step = Annotated[int, Query(ge=0, le=2**62)]
router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"])


def _history(
    service: Service,
    job_id: str,
    table: type[Metric | Event | LogLine],
    view: type[V],
    after: int | None,
    limit: int,
) -> views.Page[V]:
    with service.database.read() as session:
        of_job = select(table).where(table.job_id == jobs.get(session, job_id).id)
        return page(session, of_job, table.id, after, limit, view.model_validate)


@router.get("/metrics")
def list_metrics(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Metric]:
    """List a job's metrics: each evaluation, and the mean `loss` at least every 100 steps."""
    return _history(service, job_id, Metric, views.Metric, after, limit)


class Curves(views.View):
    """A job's metrics, thinned for charts."""

    curves: dict[str, list[list[int | float]]] = Field(
        description="By metric, its points as [step, value]."
    )
    after: int = Field(description="Pass this as `after` to get only newer points.")


@router.get("/curves")
def get_curves(
    service: TheService,
    job_id: Id,
    after: AfterNumber = None,
    points: Annotated[int, Query(ge=2, le=100_000)] = 2000,
    first_step: _Step = 0,
    last_step: _Step = 2**62,
) -> Curves:
    """Return a job's metrics as curves of about `points` points, which keep every spike."""
    with service.database.read() as session:
        job = jobs.get(session, job_id)
        thinned, newest = curves.thinned(session, job.id, points, after or 0, first_step, last_step)
    return Curves.model_validate({"curves": thinned, "after": newest})


class Reports(views.View):
    """The reliability curves, segments and trees of a job's best checkpoint, on each split."""

    validation: Report | None = Field(description="Null until it has been evaluated.")
    test: Report | None = Field(description="Null until it has been scored on `data.test`.")


@router.get("/report")
def get_report(service: TheService, job_id: Id) -> Reports:
    """Return the best checkpoint's reliability curves, and its metrics by segment and by part."""
    with service.database.read() as session:
        job = jobs.get(session, job_id)
        best = {} if job.best_iterations is None else checkpoints.best(session, job).manifest
        return Reports.model_validate({"validation": best.get("report"), "test": job.test_report})


@router.get("/events")
def list_events(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Event]:
    """List a job's changes of status, checkpoints and warnings."""
    return _history(service, job_id, Event, views.Event, after, limit)


@router.get("/logs")
def list_log_lines(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.LogLine]:
    """List the last 2,000 lines that a job's trainers printed, up to two seconds late."""
    return _history(service, job_id, LogLine, views.LogLine, after, limit)


@router.get("/checkpoints")
def list_checkpoints(
    service: TheService, job_id: Id, after: AfterNumber = None, limit: Limit = 1000
) -> views.Page[views.Checkpoint]:
    """List the checkpoints that a job keeps, oldest first."""
    with service.database.read() as session:
        job = jobs.get(session, job_id)

        def view(checkpoint: Checkpoint) -> views.Checkpoint:
            is_best = checkpoint.iterations == job.best_iterations
            return views.Checkpoint.model_validate(checkpoint).model_copy(update={"best": is_best})

        of_job = select(Checkpoint).where(Checkpoint.job_id == job.id)
        of_job = of_job.options(undefer(Checkpoint.manifest))  # For `base_iterations`.
        return page(session, of_job, Checkpoint.iterations, after, limit, view)
