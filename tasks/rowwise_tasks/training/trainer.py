"""The process of one attempt, which loads its runtime and waits for its worker to name a job.

It finishes its job, or hands it back to the queue, by itself. If it dies, its worker does that.
"""

import json
import logging
import os
import signal
import threading
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from sqlalchemy.exc import DBAPIError

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal, Unreachable
from rowwise_tasks.store import jobs
from rowwise_tasks.store.database import Database, full_disk
from rowwise_tasks.store.jobs import Lease, LeaseLost
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.worker import compiled_code, processes

if TYPE_CHECKING:
    from rowwise_tasks.training.runtime_api.base import Runtime

log = logging.getLogger("rowwise_tasks")


class _Stopped(Exception):
    """The job was cancelled, or the worker is shutting down, while the data was being prepared."""


def attempt(
    database: Database,
    config: Config,
    lease: Lease,
    should_stop: Callable[[], bool],
    must_leave_unprepared: Callable[[], bool] = lambda: False,
) -> None:
    """Run one attempt of a job, and record how it ended.

    Args:
        database: The service's database.
        config: The service's settings.
        lease: The job, and the number of this attempt.
        should_stop: Asked before each step whether to checkpoint and hand the job back.
        must_leave_unprepared: Asked while the data is prepared whether to hand the job back.
    """
    # These load the runtime, which takes seconds. `main` must be watching its parent by then.
    from rowwise_tasks.training import evaluation_job
    from rowwise_tasks.training.loop import Run
    from rowwise_tasks.training.setup.starting import started

    def progress(stage: str, share: float) -> None:
        journal.show_preparation(stage, share)
        if journal.cancelled or must_leave_unprepared():
            raise _Stopped

    journal = Journal(database, lease)
    try:
        with journal.held() as (_, job):
            is_evaluation = job.kind == "evaluation"
        if is_evaluation:
            evaluation_job.run(journal, config, progress)
            return
        with started(journal, config, progress) as start:
            Run(start, journal).run(should_stop)
    except _Stopped:
        with journal.held() as (session, job):
            jobs.release(session, job, "The worker is shutting down.")
    except Refusal as refusal:
        log.error("%s", refusal)
        with journal.held() as (session, job):
            if isinstance(refusal, Unreachable):
                jobs.retry(session, job, str(refusal), config.retry_limit)
                # An outage would outlast retries that come at once.
                jobs.delay_announcement(session, job)
            else:
                jobs.fail(session, job, str(refusal))


def load() -> "Runtime":
    """Import all that an attempt needs. No device is opened yet, so none of its memory is taken."""
    with processes.loading_libraries():
        processes.load_runtime()
        import_module("rowwise_tasks.training.loop")
        import_module("rowwise_tasks.training.placement").placement_class()
    return import_module("rowwise_tasks.training.runtime_api.active").runtime


def main() -> None:
    """Load the runtime, run the attempt that the worker names, and exit the process."""
    told = processes.when_parent_is_gone(lambda: os._exit(1))

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False  # A library may give the root a handler.
    config = Config.load()
    compiled = compiled_code.folder_for(config, os.environ["KERAS_BACKEND"])
    os.environ.update(compiled_code.environment(compiled))
    runtime = load()
    job_id, number, threads = json.loads(told.get())
    leave = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: leave.set())
    runtime.set_threads(threads)
    runtime.cache_compiled_code(compiled, threads)
    try:
        database = Database(config.database, config.lease_seconds)
        attempt(database, config, Lease(job_id, number), leave.is_set, leave.is_set)
    except LeaseLost as lost:
        log.info("%s", lost)
    except Exception as error:
        log.exception("The attempt cannot go on.")
        if cause := full_disk(error):
            log.error("%s", cause)
        elif isinstance(error, MemoryError) or runtime.is_out_of_memory(error):
            log.error("The trainer ran out of memory: %s", " ".join(str(error).split())[:500])
        else:
            if not isinstance(error, DBAPIError):
                compiled_code.discard(compiled)  # A damaged file there would fail every retry too.
            os._exit(1)
        os._exit(processes.OUT_OF_RESOURCES)
    os._exit(0)  # All is committed, and the runtime's teardown would keep the worker waiting.


if __name__ == "__main__":
    main()
