"""Queries for sweeps and their trials."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise.families.tasks import signed_metric
from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store.schema import Sweep, Trial


def get(session: Session, sweep_id: str, *, lock: bool = False) -> Sweep:
    """Return a sweep, or raise `NotFound`. `lock` holds its row until the commit."""
    sweep = session.get(Sweep, sweep_id, with_for_update=lock or None)
    if sweep is None:
        raise NotFound(f"There is no sweep {sweep_id!r}.")
    return sweep


def trials_of(session: Session, sweep: Sweep) -> Sequence[Trial]:
    """Return a sweep's trials in order."""
    return session.scalars(select(Trial).filter_by(sweep_id=sweep.id).order_by(Trial.number)).all()


def best(trials: Sequence[Trial]) -> Trial | None:
    """Return the succeeded trial with the best validation metric, or the first of equals."""
    succeeded = (trial for trial in trials if trial.state == "succeeded")
    return max(succeeded, key=lambda trial: signed_metric(trial.metrics), default=None)


def delete(session: Session, sweep_id: str) -> None:
    """Delete a sweep and its trials, but not their jobs. A running one raises `Conflict`."""
    sweep = get(session, sweep_id, lock=True)
    if sweep.status == "running":
        raise Conflict("The sweep is running. Cancel it, and delete it once it has stopped.")
    session.delete(sweep)
