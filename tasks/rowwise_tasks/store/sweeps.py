"""Queries for sweeps and their trials."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise.families.monitor import Metric
from rowwise.families.tasks import TASKS
from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store.schema import Job, Sweep, Trial


def get(session: Session, sweep_id: str, *, lock: bool = False) -> Sweep:
    """Return a sweep, or raise `NotFound`. `lock` holds its row until the commit."""
    sweep = session.get(Sweep, sweep_id, with_for_update=lock or None)
    if sweep is None:
        raise NotFound(f"There is no sweep {sweep_id!r}.")
    return sweep


def trials_of(session: Session, sweep: Sweep) -> Sequence[Trial]:
    """Return a sweep's trials in order."""
    return session.scalars(select(Trial).filter_by(sweep_id=sweep.id).order_by(Trial.number)).all()


def monitor_of(session: Session, sweep: Sweep) -> Metric | None:
    """Return the metric by which a sweep's trials are compared, or None if that is not known yet.

    A sweep from an earlier release uses its task's default. As a warm start may inherit the task,
    the trials' jobs and metrics tell which that is.
    """
    if sweep.monitor:
        return Metric.named(sweep.monitor)
    specs = [sweep.spec, *session.scalars(select(Job.spec).filter_by(sweep_id=sweep.id).limit(1))]
    named = {spec["data"].get("task") for spec in specs}
    reported = {name for trial in trials_of(session, sweep) for name in trial.metrics}
    tasks = (x for x in TASKS.values() if x.name in named or x.monitor.name in reported)
    return next((task.monitor for task in tasks), None)


def best(trials: Sequence[Trial], monitor: Metric | None) -> Trial | None:
    """Return the succeeded trial with the best validation metric, or the first of equals."""
    succeeded = (trial for trial in trials if trial.state == "succeeded")
    return monitor and max(succeeded, key=lambda trial: monitor.signed(trial.metrics), default=None)


def delete(session: Session, sweep_id: str) -> None:
    """Delete a sweep and its trials, but not their jobs. A running one raises `Conflict`."""
    sweep = get(session, sweep_id, lock=True)
    if sweep.status == "running":
        raise Conflict("The sweep is running. Cancel it, and delete it once it has stopped.")
    session.delete(sweep)
