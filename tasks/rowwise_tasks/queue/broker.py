"""Celery. A message is only a wake-up: it holds a job's id, and SQL decides what follows."""

import logging

from celery import Celery
from filelock import FileLock
from kombu import Queue

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs
from rowwise_tasks.store.database import Database

RUN_JOB = "rowwise.run_job"
ACCELERATORS = ("cpu",)
_REPEATED_AT_MOST = 16

log = logging.getLogger(__name__)


def queue_of(accelerator: str) -> str:
    return f"rowwise.{accelerator}"


class Broker:
    def __init__(self, config: Config) -> None:
        self._again_after = config.lease_seconds
        self.is_sql = config.broker.startswith(("sqla+", "sqlalchemy+"))
        self.celery = Celery("rowwise", broker=config.broker, set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            # A broker would deliver a long task again. Lost ones come back from SQL instead.
            task_acks_late=False,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=config.broker.startswith("redis"),
            worker_enable_remote_control=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )
        try:
            connection = self.celery.connection_for_write()
            connection.get_transport_cls()
        except (KeyError, ImportError, ValueError):
            raise Refusal(
                "ROWWISE_BROKER_URL must be a redis://, amqp:// or sqla+sqlite:/// URL."
            ) from None
        if self.is_sql:
            # This transport races with itself while it makes its tables and queues.
            with FileLock(config.folder / "broker.lock"), connection:
                for accelerator in ACCELERATORS:
                    Queue(queue_of(accelerator)).declare(channel=connection.default_channel)

    def announce(self, database: Database) -> None:
        """Send a message for each queued job that needs one. A lost one is sent again later."""
        with database.write() as session:
            due = jobs.take_unannounced(session, self._again_after, _REPEATED_AT_MOST)
        try:
            for job in due:
                self.celery.send_task(RUN_JOB, [job.id], queue=queue_of(job.accelerator))
        except Exception as error:  # Each transport raises errors of its own.
            log.warning("The broker took no message, so queued jobs wait: %s", error)
