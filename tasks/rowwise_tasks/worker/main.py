"""A Celery worker that runs one job at a time.

Run as a module, it is one of `rowwise serve`'s own workers, and leaves when that does.
"""

import os
import signal
import socket
import sys
import threading
import warnings
from contextlib import closing
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning

from rowwise_tasks.config import Backend, Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs.broker import RUN_JOB, queue_of
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store.workers import Device
from rowwise_tasks.worker import attempt, processes, recovery
from rowwise_tasks.worker.hardware import Hardware
from rowwise_tasks.worker.heartbeat import Heartbeat
from rowwise_tasks.worker.standby import Standby


def work(service: Service, hardware: Hardware, log_level: str, since: str = "") -> None:
    """Run jobs from one accelerator's queue until the worker is told to stop.

    Args:
        service: The service to work for.
        hardware: The devices that its trainers use.
        log_level: Celery's log level, such as `INFO`.
        since: A job id. Earlier jobs are left to other workers.
    """
    backend, devices = devices_of(service.config, hardware)
    heartbeat = Heartbeat(service, hardware.accelerator, devices, backend)
    celery, leaving = service.broker.celery, threading.Event()
    standby = Standby(service.config, backend, hardware)

    @celery.task(name=RUN_JOB, shared=False, lazy=False)
    def run_job(job_id: str) -> None:
        if job_id > since and not leaving.is_set():
            attempt.run_job(service, standby, heartbeat, job_id, leaving)

    signals.worker_shutting_down.connect(lambda **_: leaving.set(), weak=False)
    worker = celery.Worker(
        hostname=f"rowwise-{os.getpid()}@{socket.gethostname()}",
        queues=[queue_of(hardware.accelerator)],
        # `solo` takes no second message while it is busy. A real broker needs its connection
        # tended meanwhile, or it delivers again.
        pool="solo" if service.broker.is_sql else "threads",
        concurrency=1,
        loglevel=log_level,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    if service.broker.is_amqp:
        _hold_no_second_message(worker.consumer, queue_of(hardware.accelerator))
    with recovery.in_background(service), heartbeat.in_background(), closing(standby):
        standby.ready()
        worker.start()
    if not leaving.is_set():  # Celery returns as if all were well, and a supervisor would agree.
        raise Refusal("The worker stopped on an error of its broker, which its log names.")


def _hold_no_second_message(consumer: Any, queue: str) -> None:
    """Stop consuming while a job runs.

    RabbitMQ sends the next message as soon as one is acknowledged, and closes the channel if that
    then waits for longer than its `consumer_timeout`. It would also wait while others are free.
    """

    def pause(**_: Any) -> None:  # In the consumer's thread, before the message is acknowledged.
        consumer.cancel_task_queue(queue)

    def resume(**_: Any) -> None:
        # A reconnection may drop the call, and would then consume what is selected.
        consumer.app.amqp.queues.select_add(consumer.app.amqp.queues[queue])
        consumer.call_soon(consumer.add_task_queue, queue)

    signals.task_received.connect(pause, weak=False)
    signals.task_postrun.connect(resume, weak=False)


def devices_of(config: Config, hardware: Hardware) -> tuple[Backend, list[Device]]:
    """Return a worker's usual runtime and its devices, or refuse if it finds none."""
    try:
        return processes.find_devices(config, hardware)
    except Refusal as refusal:
        raise Refusal(f"Cannot serve jobs for {hardware}. {refusal}") from None


if __name__ == "__main__":
    # Celery's advice to root is to use its `--uid` flag, which nobody here can pass.
    warnings.simplefilter("ignore", SecurityWarning)
    processes.when_parent_is_gone(lambda: os.kill(os.getpid(), signal.SIGTERM))
    work(Service.open(Config.load()), Hardware(sys.argv[1]), *sys.argv[2:])
