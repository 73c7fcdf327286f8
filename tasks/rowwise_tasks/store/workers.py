"""The list of workers, which their heartbeats keep up to date."""

from collections.abc import Sequence
from typing import TypedDict

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rowwise_tasks.store.schema import Job, Worker

_DEAD_ARE_LISTED_SECONDS = 24 * 3600


class Device(TypedDict):
    """A processor, GPU or TPU that a worker can use."""

    name: str
    description: str
    memory_bytes: int | None


def beat(session: Session, worker: Worker) -> None:
    """Record a worker's heartbeat, and forget workers that have been dead for a day."""
    session.merge(worker)
    long_ago = worker.last_heartbeat_at - _DEAD_ARE_LISTED_SECONDS
    session.execute(delete(Worker).where(Worker.expires_at < long_ago))


def leave(session: Session, worker_id: str) -> None:
    """Remove a worker that is shutting down from the list."""
    session.execute(delete(Worker).where(Worker.id == worker_id))


def alive(session: Session) -> Sequence[Worker]:
    """Return the workers whose last heartbeat is within a lease period."""
    return session.scalars(select(Worker).where(Worker.alive)).all()


def waiting_for(job: Job, live_workers: Sequence[Worker]) -> str | None:
    """Say what a queued job waits for. Return None for any other job."""
    if job.status != "queued":
        return None
    kind = job.accelerator
    if any(worker.accelerator == kind for worker in live_workers):
        return f"Its turn on a {kind} worker."
    return f"A {kind} worker, as none is running. Start one: rowwise worker --accelerator {kind}"
