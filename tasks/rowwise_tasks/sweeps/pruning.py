"""Stops trials that are behind. A trial's trainer asks after each evaluation."""

from collections import defaultdict

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from rowwise.families.monitor import Metric as Monitor
from rowwise_tasks.store import jobs
from rowwise_tasks.store.schema import Event, Job, Metric, Sweep, Trial

_PRUNED = "pruned"


def prune_if_behind(session: Session, job: Job, monitor: Monitor) -> bool:
    """Cancel a trial's job if it is behind the median, and return whether it was pruned.

    A pruned job stops with a checkpoint like any cancelled job, so it can still be restored.
    """
    from rowwise_tasks.sweeps import study  # Other jobs need not wait for Optuna to load.

    sweep = session.get(Sweep, job.sweep_id)
    if sweep is None or not sweep.prune or job.cancel_requested:
        return False
    curves: defaultdict[str, list[float]] = defaultdict(list)
    compared = select(Trial.job_id).where(
        Trial.sweep_id == sweep.id, (Trial.state == "succeeded") | (Trial.job_id == job.id)
    )
    points = select(Metric).where(Metric.job_id.in_(compared), Metric.name == monitor.name)
    for point in session.scalars(points.order_by(Metric.iterations)):
        curves[point.job_id].append(monitor.direction * point.value)
    own = curves.pop(job.id, [])
    if study.is_behind(own, list(curves.values())):
        job.cancel_requested = True
        why = f"After {len(own)} evaluations, it is behind the median of the sweep's trials."
        jobs.add_event(session, job, _PRUNED, why)
    return job.cancel_requested


def was_pruned(session: Session, job: Job) -> bool:
    """Return whether pruning, and not a user, cancelled this job."""
    return bool(
        session.scalar(select(exists().where(Event.job_id == job.id, Event.kind == _PRUNED)))
    )
