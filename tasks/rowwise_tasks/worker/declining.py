"""Decides whether a worker leaves a job to others, because it cannot reach the job's files."""

import socket
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import select

from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.data import is_dataset_id
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import jobs, workers
from rowwise_tasks.store.schema import Event, Job


def declines(service: Service, job_id: str, worker_id: str) -> bool:
    """Return whether this worker should leave a job to the others.

    A declined job stays queued with all its retries, and its events say why. A worker with no data
    root for a source always declines. One that has a root but does not find the file takes the job
    once all other live workers have declined it, so that a lost file ends in an error.
    """
    with service.database.read() as session:
        job = session.get(Job, job_id)
    if (
        job is None
        or job.status != "queued"
        or (source := _unreachable_source(service, job)) is None
    ):
        return False
    is_covered = service.sources.is_covered(source)
    with service.database.write() as session:
        if (job := session.get(Job, job_id, with_for_update=True)) is None:
            return True
        ours = Event.job_id == job_id, Event.attempt == job.attempt, Event.kind == "warning"
        warnings = " ".join(session.scalars(select(Event.message).where(*ours)))
        peers = [x.id for x in workers.alive(session) if x.accelerator == job.accelerator]
        if is_covered and all(peer == worker_id or peer in warnings for peer in peers):
            return False
        if worker_id not in warnings:
            cause = "does not find" if is_covered else "has no data root for"
            warning = (
                f"The worker {worker_id} on {socket.gethostname()} {cause} {source!r}, so the job "
                "waits for another. Check ROWWISE_DATA_ROOTS and the mounts there."
            )
            jobs.add_event(session, job, "warning", warning)
    return True


def _unreachable_source(service: Service, job: Job) -> str | None:
    """Return a job's first source that is out of reach. URLs are not opened, as that is slow."""
    sources = service.sources
    with suppress(ValidationError):  # The trainer fails such a job, with the cause.
        data = JobSpec.model_validate(job.spec).data
        for name in data.sources("test") if job.kind == "evaluation" else data.all_sources:
            try:
                if "://" not in name and not is_dataset_id(name):
                    sources.get(name)
                elif not sources.is_covered(name):
                    return name
            except Refusal:
                return name
    return None
