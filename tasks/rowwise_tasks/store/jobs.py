"""A job's states: it is queued, claimed under a lease, and ends exactly once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store import deliveries
from rowwise_tasks.store.clock import Now, read_clock
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import (
    Event,
    Job,
    JobDataset,
    ModelName,
    OriginBlob,
    Status,
    Sweep,
    new_id,
)

_TOLD_TO_WEBHOOKS = (
    *("id", "name", "kind", "tags", "created_by", "sweep_id", "error", "iterations"),
    *("best_metrics", "test_metrics"),
)


class Lease(NamedTuple):
    """The right of one attempt to write to its job."""

    job_id: str
    attempt: int


class LeaseLost(Exception):
    """The job has ended, or belongs to a later attempt."""


def create(session: Session, dataset_ids: Collection[str], **columns: Any) -> Job:
    """Insert a queued job with these columns, which uses these data sets."""
    job = Job(id=new_id("job"), **columns)
    session.add(job)
    session.flush()
    session.add_all(JobDataset(job_id=job.id, dataset_id=id_) for id_ in set(dataset_ids))
    add_event(session, job, "queued", f"Waiting for a {job.accelerator} worker.")
    for warning in job.warnings:
        add_event(session, job, "warning", warning)
    return job


def set_origin(session: Session, job: Job, manifest: Manifest) -> None:
    """Keep another job's checkpoint for this job until it ends, even if the other is deleted."""
    manifest = manifest.model_copy(update={"best": None})
    job.origin = manifest.model_dump(mode="json")
    session.add_all(OriginBlob(job_id=job.id, blob_id=id_) for id_ in manifest.blob_ids())


def get(session: Session, job_id: str, *, lock: bool = False) -> Job:
    """Return a job, or raise `NotFound`. `lock` holds its row until the commit."""
    job = session.get(Job, job_id, with_for_update=lock or None)
    if job is None:
        raise NotFound(f"There is no job {job_id!r}.")
    return job


def present_spec(job: Job) -> dict[str, Any]:
    """Return a job's spec with its present tags, for a job that is made from it."""
    untagged = {name: value for name, value in job.spec.items() if name != "tags"}
    return untagged | ({"tags": job.tags} if job.tags else {})


def add_event(session: Session, job: Job, kind: str, message: str, step: int | None = None) -> None:
    """Add an event to a job's history, at `step` or else at the job's current step."""
    session.add(
        Event(
            job_id=job.id,
            attempt=job.attempt,
            iterations=job.iterations if step is None else step,
            kind=kind,
            message=storable(message),
        )
    )


def warn(session: Session, job: Job, warnings: Sequence[str]) -> None:
    """Add an event for each warning that validation has not already given."""
    for warning in warnings:
        if not any(given.endswith(warning) for given in job.warnings):
            add_event(session, job, "warning", warning)


def claim(session: Session, job_id: str, seconds: float, threads: int) -> Lease | None:
    """Start a queued job's next attempt, and return a lease that lasts for `seconds`.

    Of any number of workers that try, one gets the lease and the others get None. `threads` applies
    only if the job has no thread count yet.
    """
    job = _locked(session, Job.id == job_id, Job.status == "queued")
    if job is None:
        return None
    now = read_clock(session)
    job.attempt += 1
    job.started_at = job.started_at or now
    # The thread count changes a result's last bits, so the first claim settles it for good.
    job.threads = job.threads or threads
    _move(session, job, "running", f"Attempt {job.attempt} began.", lease=now + seconds)
    return Lease(job.id, job.attempt)


def hold(session: Session, lease: Lease) -> Job:
    """Lock and return the job, or raise `LeaseLost` if the attempt no longer holds it.

    Each write of an attempt starts with this, in the same transaction, which fences out an attempt
    that has been replaced.
    """
    ours = Job.id == lease.job_id, Job.attempt == lease.attempt, Job.status == "running"
    job = _locked(session, *ours)
    if job is None:
        raise LeaseLost(f"Attempt {lease.attempt} no longer holds {lease.job_id}.")
    return job


def renew(session: Session, lease: Lease, seconds: float) -> None:
    """Extend a lease to `seconds` from now."""
    hold(session, lease).lease_expires_at = read_clock(session) + seconds


def succeed(session: Session, job: Job, message: str) -> None:
    """End a job as succeeded."""
    _move(session, job, "succeeded", message)


def fail(session: Session, job: Job, cause: str) -> None:
    """End a job as failed, with `cause` as its error."""
    job.error = storable(cause)
    _move(session, job, "failed", cause)


def release(session: Session, job: Job, why: str) -> None:
    """End an attempt and put the job back in the queue, or cancel it if that was requested."""
    if job.cancel_requested:
        _move(session, job, "cancelled", f"Cancelled at step {job.iterations}.")
    else:
        _move(session, job, "queued", why)


def retry(session: Session, job: Job, cause: str, limit: int) -> None:
    """Requeue a job whose attempt died, or fail it after `limit` retries with no checkpoint."""
    job.retries += 1
    if job.retries > limit and not job.cancel_requested:
        so_far = f"{job.retries} attempts in a row died. The last: " if job.retries > 1 else ""
        fail(session, job, so_far + cause)
    else:
        release(session, job, cause)


def delay_announcement(session: Session, job: Job) -> None:
    """Delay a queued job's message by a lease period, as if one had been sent and lost."""
    if job.status == "queued":
        job.announced_at = read_clock(session)


def cancel(session: Session, job_id: str) -> Job:
    """Cancel a queued job at once, or ask a running one to stop."""
    job = get(session, job_id, lock=True)
    if job.status in ("succeeded", "failed"):
        raise Conflict(f"The job has already {job.status}, so there is nothing to cancel.")
    job.cancel_requested = True
    if job.status == "queued":
        _move(session, job, "cancelled", "Cancelled while it waited.")
    return job


def delete(session: Session, job_id: str) -> None:
    """Delete an ended job, or raise `Conflict` if a model's name or a running sweep needs it."""
    job = get(session, job_id, lock=True)
    if job.status in ("queued", "running"):
        raise Conflict(f"The job is {job.status}. Cancel it, and delete it once it has stopped.")
    if names := session.scalars(select(ModelName.name).where(ModelName.job_id == job_id)).all():
        raise Conflict(
            f"The model {' and '.join(map(repr, names))} points at this job. Point it at another, "
            "or delete the name."
        )
    for sweep in session.scalars(select(Sweep).where(Sweep.status == "running")):
        if sweep.id == job.sweep_id or (sweep.spec.get("warm_start") or {}).get("job") == job.id:
            raise Conflict(f"The sweep {sweep.id} needs this job. Delete it once that has ended.")
    session.delete(job)


def requeue_expired(session: Session, retry_limit: int) -> Sequence[Job]:
    """Retry or fail each running job whose lease has expired, and return those jobs."""
    expired = select(Job).where(Job.status == "running", Job.lease_expires_at < Now())
    jobs = session.scalars(expired.with_for_update(skip_locked=True)).all()
    for job in jobs:
        retry(session, job, "The worker stopped renewing its lease.", retry_limit)
    return jobs


def take_unannounced(
    session: Session, again_after: float, limit: int, accelerator: str = "cpu"
) -> Sequence[Job]:
    """Return an accelerator's queued jobs that need a message, and mark them as announced.

    Those are all that have had none, and any of the oldest `limit` whose message is more than
    `again_after` seconds old and so may be lost.
    """
    queued = (Job.status == "queued") & (Job.accelerator == accelerator)
    oldest = select(Job.id).where(queued).order_by(Job.id).limit(limit)
    overdue = Job.id.in_(oldest) & (Job.announced_at < Now() - again_after)
    due = select(Job).where(queued, or_(Job.announced_at.is_(None), overdue)).order_by(Job.id)
    jobs = session.scalars(due.with_for_update(skip_locked=True)).all()
    for job in jobs:
        job.announced_at = read_clock(session)
    return jobs


def _move(
    session: Session, job: Job, status: Status, message: str, lease: float | None = None
) -> None:
    """Change a job's status, and record the event. Every change passes through here."""
    if status not in ("queued", "running"):
        job.ended_at, job.origin = read_clock(session), None
        session.execute(sa.delete(OriginBlob).where(OriginBlob.job_id == job.id))
        told = {name: getattr(job, name) for name in _TOLD_TO_WEBHOOKS}
        deliveries.add(session, f"job.{status}", told | {"status": status})
    job.status, job.lease_expires_at = status, lease
    job.announced_at = job.preparation = None
    add_event(session, job, status, message)


def _locked(session: Session, *conditions: ColumnElement[bool]) -> Job | None:
    return session.scalar(select(Job).where(*conditions).with_for_update())


def storable(text: str) -> str:
    """Escape NUL characters, so that any database can store the text."""
    return text.replace("\0", "\\0")  # PostgreSQL's text cannot hold it.
