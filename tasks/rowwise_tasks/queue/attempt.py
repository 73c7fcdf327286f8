"""A worker's part in one attempt: claim the job, start its trainer, and hold the lease."""

import logging
import math
import signal
import subprocess
import threading
import time
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from rowwise_tasks.config import usable_cores
from rowwise_tasks.queue.output import Output
from rowwise_tasks.queue.presence import Presence
from rowwise_tasks.queue.standby import Standby
from rowwise_tasks.service import Service
from rowwise_tasks.store import jobs
from rowwise_tasks.store.jobs import Lease, LeaseLost

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 2.0
"""Between renewals of the lease, each of which also saves the log."""

log = logging.getLogger(__name__)


def run_job(
    service: Service, standby: Standby, presence: Presence, job_id: str, leaving: threading.Event
) -> None:
    """`leaving` is set when the worker shuts down."""
    database = service.database
    with database.write() as session:
        lease = jobs.claim(session, job_id, service.config.lease_seconds, usable_cores())
        if lease is None:
            return  # A repeated message, or a job that was cancelled or deleted.
        threads = jobs.get(session, job_id).threads
    log.info("%s: attempt %d begins.", *lease)
    presence.job_id = job_id
    with standby.assign(lease, threads) as trainer:
        assert trainer.stdout
        output = Output(database, lease, trainer.stdout)
        try:
            _hold_lease(service, lease, trainer, output, leaving)
        finally:
            trainer.kill()
            presence.job_id = None
            output.close(_ending(trainer.wait()))
    # The lease is still ours only if the trainer died without a word.
    with suppress(LeaseLost), database.write() as session:
        job = jobs.hold(session, lease)
        if leaving.is_set():
            jobs.release(session, job, "The worker is shutting down.")
        else:
            jobs.retry(session, job, _cause(trainer.returncode, output))
    log.info("%s: attempt %d is over.", *lease)
    if not leaving.is_set():  # Or this very worker might take the message, and drop it.
        standby.ready()
        service.announce()


def _hold_lease(
    service: Service,
    lease: Lease,
    trainer: subprocess.Popen[str],
    output: Output,
    leaving: threading.Event,
) -> None:
    """Return when the trainer has exited, or the lease is gone."""
    seconds = service.config.lease_seconds
    renewed_at = -math.inf
    while trainer.poll() is None:
        time.sleep(min(_POLL_SECONDS, seconds / 4))
        if leaving.is_set():
            trainer.terminate()  # It saves a checkpoint, and hands the job back.
        if time.monotonic() - renewed_at >= min(seconds / 4, _LONGEST_PAUSE):
            renewed_at = time.monotonic()
            try:
                with service.database.write() as session:
                    jobs.renew(session, lease, seconds)
                output.save()
            except LeaseLost:
                return
            except DBAPIError as error:
                log.warning("%s: the lease was not renewed: %s", lease.job_id, error.orig)


def _ending(code: int) -> str:
    how = f"on {signal.strsignal(-code)}" if code < 0 else f"with status {code}"
    return f"The trainer exited {how}."


def _cause(code: int, output: Output) -> str:
    if code == -signal.SIGKILL:
        return "The trainer was killed (SIGKILL), as happens when memory runs out."
    return "\n".join([_ending(code), *output.last_lines])
