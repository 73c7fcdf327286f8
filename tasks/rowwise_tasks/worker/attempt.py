"""A worker's part in one attempt: claim the job, start its trainer, and hold the lease."""

import logging
import math
import signal
import subprocess
import threading
import time
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError

from rowwise_tasks.config import Backend
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.machine import usable_cores
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import blobs, jobs
from rowwise_tasks.store.jobs import Lease, LeaseLost
from rowwise_tasks.store.schema import Job
from rowwise_tasks.sweeps import running
from rowwise_tasks.worker import backends, compiled_code
from rowwise_tasks.worker.declining import declines
from rowwise_tasks.worker.heartbeat import Heartbeat
from rowwise_tasks.worker.output import Output
from rowwise_tasks.worker.processes import OUT_OF_RESOURCES, CpuActivity
from rowwise_tasks.worker.standby import Standby

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 2.0
"""The most seconds between renewals of the lease, each of which also saves the log."""
_SECONDS_TO_EXIT = 1
_LEASES_TO_HANG = 5
_NATIVE_CRASHES = {signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGSEGV}

log = logging.getLogger(__name__)


def run_job(
    service: Service, standby: Standby, heartbeat: Heartbeat, job_id: str, leaving: threading.Event
) -> None:
    """Claim a job, run one attempt of it in a trainer process, and clean up afterwards.

    Args:
        service: The worker's service.
        standby: Supplies the trainer process.
        heartbeat: The worker's heartbeat, which reports the job while it runs.
        job_id: The id from the broker's message. The job may no longer be queued.
        leaving: Set when the worker shuts down. The trainer then saves, and hands the job back.
    """
    database = service.database
    if declines(service, job_id, heartbeat.id):
        return  # Its message is sent again after a lease period.
    with database.write() as session:
        lease = jobs.claim(session, job_id, service.config.lease_seconds, usable_cores())
        if lease is None:
            return  # A repeated message, or a job that was cancelled or deleted.
        job = jobs.get(session, job_id)
        threads, sweep_id = job.threads, job.sweep_id
        backend = _backend_of(job, standby.backend)
    log.info("%s: attempt %d begins.", *lease)
    heartbeat.job_id = job_id
    with standby.assign(lease, threads, backend) as trainer:
        assert trainer.stdout
        output = Output(database, lease, trainer.stdout)
        try:
            hang = _hold_lease(service, lease, trainer, output, leaving)
        finally:
            trainer.kill()
            heartbeat.job_id = None
            output.close(_exit_message(trainer.wait()))
    if -trainer.returncode in _NATIVE_CRASHES:
        compiled_code.discard_all(service.config)  # Damaged code would crash every retry too.
    _requeue_if_died(service, lease, hang or _cause(trainer.returncode, output), leaving)
    output.save()
    if trainer.returncode == OUT_OF_RESOURCES:
        database.shrink()
    log.info("%s: attempt %d is over.", *lease)
    if not leaving.is_set():  # Or this very worker might take the message, and drop it.
        standby.ready()
        service.announce()
        if sweep_id:
            running.advance_all(service)


def _backend_of(job: Job, usual: Backend) -> Backend:
    with suppress(ValidationError):  # The trainer fails such a job, with the cause.
        spec = JobSpec.model_validate(job.spec)
        return backends.for_job(spec.for_evaluation() if job.kind == "evaluation" else spec, usual)
    return usual


def _requeue_if_died(service: Service, lease: Lease, cause: str, leaving: threading.Event) -> None:
    """Retry or fail the job if its trainer died, which is so if the lease is still ours.

    Only this worker knows the cause, so it waits out a database outage to record it.
    """
    while True:
        try:
            with suppress(LeaseLost), service.database.write() as session:
                job = jobs.hold(session, lease)
                if leaving.is_set():
                    jobs.release(session, job, "The worker is shutting down.")
                else:
                    jobs.retry(session, job, cause, service.config.retry_limit)
            blobs.collect_garbage(service.database)  # Half a checkpoint may fill the disk.
            return
        except DBAPIError as error:
            log.warning("%s: the attempt's end was not saved: %s", lease.job_id, error.orig)
            if leaving.wait(_LONGEST_PAUSE):
                return


def _hold_lease(
    service: Service,
    lease: Lease,
    trainer: subprocess.Popen[str],
    output: Output,
    leaving: threading.Event,
) -> str | None:
    """Renew the lease until the trainer exits, hangs or loses it. For a hang, return the cause."""
    seconds = service.config.lease_seconds
    renewed_at, activity = -math.inf, CpuActivity(trainer.pid)
    while trainer.poll() is None:
        time.sleep(min(_POLL_SECONDS, seconds / 4))
        if time.monotonic() - renewed_at >= min(seconds / 4, _LONGEST_PAUSE):
            renewed_at = time.monotonic()
            if (idle := activity.seconds_idle()) > _LEASES_TO_HANG * seconds:
                return f"The trainer hung: it used no processor time for {idle:.0f} seconds."
            try:
                with service.database.write() as session:
                    jobs.renew(session, lease, seconds)
                output.save()
            except LeaseLost:
                with suppress(subprocess.TimeoutExpired):  # It may have just ended its job.
                    trainer.wait(_SECONDS_TO_EXIT)
                break
            except DBAPIError as error:
                log.warning("%s: the lease was not renewed: %s", lease.job_id, error.orig)
        # Last, as it reaps a trainer that has just ended, whose CPU time is then unreadable.
        if leaving.is_set():
            trainer.terminate()  # It saves a checkpoint, and hands the job back.
    return None


def _exit_message(code: int) -> str:
    how = f"on {signal.strsignal(-code)}" if code < 0 else f"with status {code}"
    return f"The trainer exited {how}."


def _cause(code: int, output: Output) -> str:
    """Explain to the user why a trainer died, from its exit status and its last lines."""
    if code == -signal.SIGKILL:
        return "The trainer was killed (SIGKILL), as happens when memory runs out."
    if code == -signal.SIGALRM:
        return "A parameter server stopped answering."
    if code == OUT_OF_RESOURCES:  # Its last line says what ran out.
        return "".join(list(output.last_lines)[-1:])
    return "\n".join([_exit_message(code), *output.last_lines])
