"""The process of one attempt: it loads TensorFlow, and waits until its worker names a job.

It ends its job or hands it back by itself. If it dies instead, its worker does that.
"""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from importlib import import_module

from rowwise_tasks import processes
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease, LeaseLost
from rowwise_tasks.training.journal import Journal


def attempt(
    database: Database, config: Config, lease: Lease, must_leave: Callable[[], bool]
) -> None:
    # These load TensorFlow, which takes seconds. `main` must be watching its parent by then.
    from rowwise_tasks.training.loop import Run
    from rowwise_tasks.training.start import start

    journal = Journal(database, lease)
    try:
        Run(start(journal, config), journal).run(must_leave)
    except Refusal as refusal:
        with journal.held() as (session, job):
            jobs.fail(session, job, str(refusal))


def main() -> None:
    told = processes.when_parent_is_gone(lambda: os._exit(1))

    # Collections would walk the libraries as they load, and again between two steps.
    gc.disable()
    import tensorflow as tf

    import_module("rowwise_tasks.training.loop")
    gc.freeze()
    gc.enable()
    job_id, number, threads = json.loads(told.get())
    leave = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: leave.set())
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    config = Config.load()
    try:
        database = Database(config.database, config.lease_seconds)
        attempt(database, config, Lease(job_id, number), leave.is_set)
    except LeaseLost as lost:
        print(lost, file=sys.stderr, flush=True)
    os._exit(0)  # All is committed, and TensorFlow's teardown would keep the worker waiting.


if __name__ == "__main__":
    main()
