"""A worker's heartbeat, for people and monitoring to see. Recovery relies on leases alone."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from rowwise_tasks.config import Backend, Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.machine import usable_memory
from rowwise_tasks.store import workers
from rowwise_tasks.store.clock import read_clock
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Job, Worker, new_id
from rowwise_tasks.store.workers import Device

_LONGEST_PAUSE = 5.0

log = logging.getLogger(__name__)


class Heartbeat:
    """Keeps a worker's row in the database up to date.

    Attributes:
        id: The worker's id.
        job_id: The job that the worker is running, if any. Each attempt sets it.
    """

    def __init__(
        self,
        service: Service,
        accelerator: str,
        devices: Sequence[Device] = (),
        runtime: Backend | None = None,
    ) -> None:
        self._devices, self._runtime = list(devices), runtime
        self.job_id: str | None = None
        self.id, self._service, self._accelerator = new_id("worker"), service, accelerator
        self._progress: tuple[Job, float] | None = None

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Beat on a thread while the block runs, and then remove the worker's row."""
        done = threading.Event()

        def keep_beating() -> None:
            while not done.is_set():
                try:
                    self.beat()
                except DBAPIError as error:
                    log.warning("A heartbeat was not saved: %s", error.orig)
                done.wait(min(self._service.config.lease_seconds / 4, _LONGEST_PAUSE))

        thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with suppress(DBAPIError), self._service.database.write() as session:
                workers.leave(session, self.id)

    def beat(self) -> None:
        """Record that the worker is alive, with its job and that job's rate."""
        with self._service.database.write() as session:
            job, now = self._running_job(session), read_clock(session)
            worker = Worker(
                id=self.id,
                host=socket.gethostname(),
                pid=os.getpid(),
                accelerator=self._accelerator,
                runtime=self._runtime,
                devices=self._devices,
                memory_bytes=usable_memory(),
                job_id=job.id if job else None,
                steps_per_second=self._rate(job),
                last_heartbeat_at=now,
                expires_at=now + self._service.config.lease_seconds,
            )
            workers.beat(session, worker)

    def _running_job(self, session: Session) -> Job | None:
        return session.scalar(select(Job).where(Job.id == self.job_id, Job.status == "running"))

    def _rate(self, job: Job | None) -> float | None:
        """Return the steps a second since the last beat, if that saw the same attempt."""
        before, now = self._progress, time.monotonic()
        self._progress = (job, now) if job else None
        if not job or not before or (before[0].id, before[0].attempt) != (job.id, job.attempt):
            return None
        # An attempt begins by going back to its checkpoint.
        return max(0, job.iterations - before[0].iterations) / (now - before[1])


def check_health() -> None:
    """Exit with 0 if a worker on this host has a recent heartbeat. Containers run this."""
    with Database(Config.load().database).read() as session:
        is_here = any(each.host == socket.gethostname() for each in workers.alive(session))
        sys.exit(0 if is_here else "No worker of this host has a recent heartbeat.")


if __name__ == "__main__":
    check_health()
