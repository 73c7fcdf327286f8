"""All that a trainer writes to SQL. Every write is fenced by its lease."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy.orm import Session

from rowwise_tasks.store import blobs, checkpoints, jobs, packs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Manifest, Pack, RunState
from rowwise_tasks.store.schema import Job, Metric

_REPORT_SECONDS = 0.1


class Journal:
    def __init__(self, database: Database, lease: Lease) -> None:
        self.database, self.lease = database, lease
        self.cancelled = False
        self._points: list[Metric] = []
        self._reported_at = time.monotonic()

    @contextmanager
    def held(self) -> Iterator[tuple[Session, Job]]:
        """A fenced transaction. It carries the waiting metrics, and learns of a cancellation."""
        with self.database.write() as session:
            job = jobs.hold(session, self.lease)
            session.add_all(self._points)
            self.cancelled = job.cancel_requested
            yield session, job
        self._points = []
        self._reported_at = time.monotonic()

    def record(self, iterations: int, values: Mapping[str, float]) -> None:
        self._points += [
            Metric(job_id=self.lease.job_id, iterations=iterations, name=name, value=value)
            for name, value in values.items()
        ]

    def note(self, kind: str, message: str) -> None:
        with self.held() as (session, job):
            jobs.note(session, job, kind, message)

    @property
    def report_is_due(self) -> bool:
        return time.monotonic() - self._reported_at >= _REPORT_SECONDS

    def report(self, state: RunState) -> None:
        with self.held() as (_, job):
            job.iterations = state.iterations
            job.optimizer_iterations = dict(state.optimizer_iterations)
            job.metrics = dict(state.metrics)

    def write_pack(self, arrays: Mapping[str, packs.Pieces]) -> Pack:
        return packs.write(self.database, self.lease, arrays)

    def commit(self, manifest: Manifest, keep: int) -> None:
        with self.held() as (session, job):
            checkpoints.commit(session, job, manifest, keep)
            jobs.note(session, job, "checkpoint", f"Saved step {job.iterations}.")
        blobs.collect_garbage(self.database)
