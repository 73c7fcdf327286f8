"""Which workers there are, by their heartbeats."""

from collections.abc import Sequence
from typing import TypedDict

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rowwise_tasks.store.schema import Job, Worker

_DEAD_ARE_LISTED_SECONDS = 24 * 3600


class Device(TypedDict):
    name: str
    description: str
    memory_bytes: int | None


def beat(session: Session, worker: Worker) -> None:
    session.merge(worker)
    long_ago = worker.last_heartbeat_at - _DEAD_ARE_LISTED_SECONDS
    session.execute(delete(Worker).where(Worker.expires_at < long_ago))


def leave(session: Session, worker_id: str) -> None:
    session.execute(delete(Worker).where(Worker.id == worker_id))


def alive(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(Worker.alive)).all()


def wait_of(job: Job, living: Sequence[Worker]) -> str | None:
    """What a queued job waits for."""
    if job.status != "queued":
        return None
    kind = job.accelerator
    if any(worker.accelerator == kind for worker in living):
        return f"Its turn on a {kind} worker."
    return f"A {kind} worker, as none is running. Start one: rowwise worker --accelerator {kind}"
