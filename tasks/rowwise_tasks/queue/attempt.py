"""A worker's part in one attempt: claim the job, start its trainer, and hold the lease."""

import logging
import signal
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from rowwise_tasks.config import usable_cores
from rowwise_tasks.queue.standby import Standby
from rowwise_tasks.service import Service
from rowwise_tasks.store import jobs
from rowwise_tasks.store.jobs import Lease, LeaseLost

_POLL_SECONDS = 0.1
_LAST_LINES = 8

log = logging.getLogger(__name__)


def run_job(service: Service, standby: Standby, job_id: str, leaving: threading.Event) -> None:
    """`leaving` is set when the worker shuts down."""
    database = service.database
    with database.write() as session:
        lease = jobs.claim(session, job_id, service.config.lease_seconds, usable_cores())
        if lease is None:
            return  # A repeated message, or a job that was cancelled or deleted.
        threads = jobs.get(session, job_id).threads
    log.info("%s: attempt %d begins.", *lease)
    last_lines: deque[str] = deque(maxlen=_LAST_LINES)
    with standby.assign(lease, threads) as trainer:
        relay = threading.Thread(target=_relay, args=(trainer, job_id, last_lines))
        relay.start()
        try:
            _hold_lease(service, lease, trainer, leaving)
        finally:
            trainer.kill()
            relay.join()
    # The lease is still ours only if the trainer died without a word.
    with suppress(LeaseLost), database.write() as session:
        job = jobs.hold(session, lease)
        if leaving.is_set():
            jobs.release(session, job, "The worker is shutting down.")
        else:
            jobs.retry(session, job, _cause(trainer.returncode, last_lines))
    log.info("%s: attempt %d is over.", *lease)
    if not leaving.is_set():  # Or this very worker might take the message, and drop it.
        standby.ready()
        service.announce()


def _hold_lease(
    service: Service, lease: Lease, trainer: subprocess.Popen[str], leaving: threading.Event
) -> None:
    """Return when the trainer has exited, or the lease is gone."""
    seconds = service.config.lease_seconds
    renewed_at = time.monotonic()
    while trainer.poll() is None:
        time.sleep(min(_POLL_SECONDS, seconds / 4))
        if leaving.is_set():
            trainer.terminate()  # It saves a checkpoint, and hands the job back.
        if time.monotonic() - renewed_at >= seconds / 4:
            renewed_at = time.monotonic()
            try:
                with service.database.write() as session:
                    jobs.renew(session, lease, seconds)
            except LeaseLost:
                return
            except DBAPIError as error:
                log.warning("%s: the lease was not renewed: %s", lease.job_id, error.orig)


def _relay(trainer: subprocess.Popen[str], job_id: str, last_lines: deque[str]) -> None:
    for line in trainer.stdout or ():
        last_lines.append(line.rstrip())
        log.debug("%s: %s", job_id, line.rstrip())


def _cause(code: int, last_lines: deque[str]) -> str:
    if code == -signal.SIGKILL:
        return "The trainer was killed (SIGKILL), as happens when memory runs out."
    how = f"on {signal.strsignal(-code)}" if code < 0 else f"with status {code}"
    return "\n".join([f"The trainer exited {how}.", *last_lines])
