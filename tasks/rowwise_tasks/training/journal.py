"""Everything that a trainer writes to the database. Each write is fenced by its lease."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from rowwise_tasks.store import blobs, checkpoints, jobs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.store.schema import Job, Metric

_REPORT_SECONDS = 0.2

log = logging.getLogger(__name__)


class Journal:
    """An attempt's writer of metrics, progress, events and checkpoints. Any thread may use it.

    Attributes:
        cancelled: Whether a cancellation had been requested, as of the last transaction.
        sweep_id: The sweep that the job belongs to, if any.
    """

    def __init__(self, database: Database, lease: Lease) -> None:
        self.database, self.lease = database, lease
        self.cancelled = False
        self.sweep_id: str | None = None
        self._points: deque[Metric] = deque()
        self._in_order = threading.Lock()
        self._reporter = ThreadPoolExecutor(1, "report")
        self._reporting: Future[None] | None = None
        self._reported_at = time.monotonic()

    @contextmanager
    def held(self) -> Iterator[tuple[Session, Job]]:
        """Open a transaction on the job, or raise `LeaseLost` if the attempt has lost it.

        The transaction also writes the queued metrics, and updates `cancelled`.
        """
        with self._in_order:
            points = self._points.copy()
            with self.database.write() as session:
                job = jobs.hold(session, self.lease)
                session.add_all(points)
                self.cancelled, self.sweep_id = job.cancel_requested, job.sweep_id
                yield session, job
            for _ in points:
                self._points.popleft()
        self._reported_at = time.monotonic()

    def record(self, iterations: int, values: Mapping[str, float]) -> None:
        """Queue one step's metrics, which the next transaction writes."""
        log.info("Step %d: %s", iterations, ", ".join(f"{n} {v:.6g}" for n, v in values.items()))
        for name, value in values.items():
            point = Metric(job_id=self.lease.job_id, iterations=iterations, name=name, value=value)
            self._points.append(point)

    def show_preparation(self, stage: str, share: float) -> None:
        """Store how far the preparation of the data has come, unless a report was just made."""
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            with self._unless_down(), self.held() as (_, job):
                job.preparation = {"stage": jobs.storable(stage), "share_done": min(1.0, share)}

    def add_event(self, kind: str, message: str) -> None:
        """Add an event to the job's timeline."""
        with self.held() as (session, job):
            jobs.add_event(session, job, kind, message)

    @property
    def report_is_due(self) -> bool:
        """Whether it is time for another `report`.

        It raises whatever the last report raised, such as the loss of the lease.
        """
        if self._reporting and not self._reporting.done():
            return False
        if self._reporting:
            self._reporting.result()
        return time.monotonic() - self._reported_at >= _REPORT_SECONDS

    def report(self, state: RunState, total: int) -> None:
        """Store the progress in the background, so that a busy database does not slow training."""
        self._reporting = self._reporter.submit(self._show, state.model_copy(deep=True), total)

    def commit(self, manifest: Manifest, keep: int, how: str) -> None:
        """Commit a checkpoint, and delete the data of those that are no longer kept.

        `keep` is how many to keep, and `how` says in words how this one was saved.
        """
        step = manifest.state.iterations
        with self.held() as (session, job):
            checkpoints.commit(session, job, manifest, keep)
            jobs.add_event(session, job, "checkpoint", f"Saved step {step}, {how}.", step)
        log.info("Saved step %d, %s.", step, how)
        blobs.collect_garbage(self.database)

    def close(self) -> None:
        """Wait for any report that is being written."""
        self._reporter.shutdown()

    def _show(self, state: RunState, total: int) -> None:
        with self._unless_down(), self.held() as (_, job):
            if state.iterations > job.iterations:  # A checkpoint may have overtaken this.
                checkpoints.show_progress(job, state)
                job.total_iterations = total

    @contextmanager
    def _unless_down(self) -> Iterator[None]:
        """Ignore a database outage, since the work need not stop while the database restarts."""
        try:
            yield
        except OperationalError as error:
            log.warning("Progress was not saved: %s", error.orig)
            self._reported_at = time.monotonic() + 1
