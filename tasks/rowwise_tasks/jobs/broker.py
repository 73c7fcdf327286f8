"""Wakes workers through Celery.

A message holds only a job's id, and the database decides what follows. So a lost or repeated
message does no harm.
"""

import logging
import threading

from celery import Celery
from filelock import FileLock
from kombu import Queue

from rowwise_tasks.config import ACCELERATORS, Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs, workers
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Job

RUN_JOB = "rowwise.run_job"
_MOST_RESENT = 16
_REDIS_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 15}

log = logging.getLogger(__name__)


def queue_of(accelerator: str) -> str:
    """Return the name of the Celery queue for an accelerator's jobs."""
    return f"rowwise.{accelerator}"


class Broker:
    """The Celery application, configured for Redis, RabbitMQ or the embedded SQLite queue."""

    def __init__(self, config: Config) -> None:
        self._again_after = config.lease_seconds
        self.is_sql = config.broker.startswith(("sqla+", "sqlalchemy+"))
        self.is_amqp = config.broker.startswith(("amqp", "pyamqp"))
        self._wanted, self._sending = threading.Event(), threading.Lock()
        is_redis = config.broker.startswith("redis")
        self.celery = Celery("rowwise", broker=config.broker, set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            # A broker would deliver a long task again. Lost ones come back from SQL instead.
            task_acks_late=False,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=is_redis,
            broker_transport_options=_REDIS_TIMEOUTS if is_redis else {},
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
        """Send a message for each queued job that needs one. A lost one is sent again later.

        One thread sends for all, so a broker that hangs cannot use up the API's threads.
        """
        self._wanted.set()
        while self._wanted.is_set() and self._sending.acquire(blocking=False):
            try:
                self._wanted.clear()
                self._send(database)
            finally:
                self._sending.release()

    def forget_delivered(self) -> None:
        """Delete delivered messages, which the SQL transport would keep for ever."""
        if self.is_sql:
            with self.celery.connection_for_write() as connection:
                channel = connection.default_channel
                with channel.session as session:
                    session.query(channel.message_cls).filter_by(visible=False).delete()
                    session.commit()

    def _send(self, database: Database) -> None:
        due: list[Job] = []
        with database.write() as session:
            has_idle_worker = {
                each.accelerator for each in workers.alive(session) if not each.job_id
            }
            for accelerator in ACCELERATORS:
                # While no worker is free, repeats would only pile up before the next new job's.
                repeats = _MOST_RESENT if accelerator in has_idle_worker else 0
                due += jobs.take_unannounced(session, self._again_after, repeats, accelerator)
        try:
            for job in due:
                self.celery.send_task(RUN_JOB, [job.id], queue=queue_of(job.accelerator))
        except Exception as error:  # Each transport raises errors of its own.
            log.warning("The broker took no message, so queued jobs wait: %s", error)
