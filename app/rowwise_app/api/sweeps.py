"""Routes that start, show, cancel and delete hyperparameter sweeps."""

from datetime import datetime
from functools import partial
from typing import Any

from fastapi import APIRouter, BackgroundTasks
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import AfterId, Id, IdempotencyKey, Limit, TheService, page
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.store import schema, sweeps, workers
from rowwise_tasks.sweeps import running
from rowwise_tasks.sweeps.space import Space, space_of, values_at
from rowwise_tasks.sweeps.validation import SweepRequest

router = APIRouter(prefix="/v1/sweeps", tags=["sweeps"], route_class=LimitedRoute)


class Trial(views.View):
    """One trial of a sweep: the values that it tried, and its job's outcome."""

    number: int
    job_id: str | None = Field(description="Null if its spec was invalid, or its job is deleted.")
    status: schema.TrialState = Field(description="It is `running` from when its job is queued.")
    waiting_for: str | None = Field(description="What its job waits for, while that is queued.")
    is_stopping: bool = Field(description="Whether its job has been asked to stop, and runs yet.")
    values: dict[str, Any] = Field(description="The values that it tried, by JSON pointer.")
    metrics: dict[str, float] = Field(description="Its best validation metrics, once it ends.")
    error: str | None


class Sweep(views.View):
    """A hyperparameter search, with its trials and the best of them so far."""

    id: str
    name: str
    status: schema.Status
    waiting_for: str | None = Field(description="What it waits for, while no trial is training.")
    cancel_requested: bool
    spec: dict[str, Any]
    space: dict[str, Any]
    total_trials: int
    parallel: int
    seed: int
    prune: bool
    monitor: str | None = Field(description="The metric by which the trials are compared.")
    trials: list[Trial] = Field(description="The trials that have started.")
    best_trial: int | None = Field(description="The number of the best trial that succeeded.")
    best_job_id: str | None = Field(description="The best job so far, by validation metrics alone.")
    best_metrics: dict[str, float]
    best_values: dict[str, Any]
    warnings: list[str]
    error: str | None = Field(description="Why it failed or, while it runs, why it waits.")
    created_by: views.Creator
    created_at: datetime
    ended_at: datetime | None


def _trial(session: Session, space: Space, trial: schema.Trial) -> Trial:
    job = session.get(schema.Job, trial.job_id) if trial.state == "running" else None
    return Trial(
        number=trial.number,
        job_id=trial.job_id,
        status=trial.state,
        waiting_for=workers.waiting_for(job, workers.alive(session)) if job else None,
        is_stopping=bool(job and job.cancel_requested),
        values=values_at(space, trial.point),
        metrics=trial.metrics,
        error=trial.error,
    )


def _view(session: Session, sweep: schema.Sweep) -> Sweep:
    trials, space = sweeps.trials_of(session, sweep), space_of(sweep.space)
    best = sweeps.best(trials, monitor := sweeps.monitor_of(session, sweep))
    described = [_trial(session, space, trial) for trial in trials]
    waits = [trial.waiting_for for trial in described if trial.status == "running"]
    derived = {
        "monitor": monitor and monitor.name,
        "total_trials": sweep.trials,
        "trials": described,
        "waiting_for": waits[0] if waits and all(waits) else None,
        "best_trial": best.number if best else None,
        "best_job_id": best.job_id if best else None,
        "best_metrics": best.metrics if best else {},
        "best_values": values_at(space, best.point) if best else {},
    }
    columns = {name: getattr(sweep, name) for name in Sweep.model_fields if name not in derived}
    return Sweep.model_validate(columns | derived)


@router.post("", status_code=202)
def submit_sweep(
    service: TheService,
    caller: TheCaller,
    request: SweepRequest,
    later: BackgroundTasks,
    idempotency_key: IdempotencyKey = None,
) -> Sweep:
    """Validate a sweep, and start its trials."""
    sweep = running.create(service, request, idempotency_key, caller.name)
    later.add_task(running.advance_all, service)
    return get_sweep(service, sweep.id)


@router.get("")
def list_sweeps(
    service: TheService, after: AfterId = None, limit: Limit = 100
) -> views.Page[Sweep]:
    """List the sweeps, newest first."""
    with service.database.read() as session:
        query, view = select(schema.Sweep), partial(_view, session)
        return page(session, query, schema.Sweep.id, after, limit, view, descending=True)


@router.get("/{sweep_id}")
def get_sweep(service: TheService, sweep_id: Id) -> Sweep:
    """Return a sweep with its trials, and the best of them so far."""
    with service.database.read() as session:
        return _view(session, sweeps.get(session, sweep_id))


@router.post("/{sweep_id}/cancel")
def cancel_sweep(service: TheService, sweep_id: Id) -> Sweep:
    """Cancel a sweep. It turns `cancelled` once its running trials stop at a checkpoint."""
    with service.database.write() as session:
        return _view(session, running.cancel(session, sweep_id))


@router.delete("/{sweep_id}", status_code=204)
def delete_sweep(service: TheService, caller: TheCaller, sweep_id: Id) -> None:
    """Delete a sweep, and keep its jobs. 409 while it runs."""
    with service.database.write() as session:
        caller.require_own(sweeps.get(session, sweep_id).created_by)
        sweeps.delete(session, sweep_id)
