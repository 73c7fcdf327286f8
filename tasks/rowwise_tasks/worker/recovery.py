"""The periodic recovery that the API and every worker run, so that no job waits on a dead one."""

import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from rowwise_tasks.data.cache import Cache
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store import blobs, deliveries, jobs
from rowwise_tasks.store.schema import Dataset
from rowwise_tasks.sweeps import running
from rowwise_tasks.worker import compiled_code, webhooks

_LONGEST_PAUSE = 5.0
_ROUNDS_BETWEEN_TIDYING = 12

log = logging.getLogger(__name__)


def recover(service: Service) -> None:
    """Requeue jobs whose lease has expired, resend lost messages, and advance the sweeps."""
    service.database.end_stalled_writes()  # One of them may have locked an expired job.
    with service.database.write() as session:
        requeued = jobs.requeue_expired(session, service.config.retry_limit)
    service.announce()
    running.advance_all(service)
    if requeued:
        blobs.collect_garbage(service.database)


def tidy(service: Service) -> None:
    """Free what nothing needs: dead writers' chunks, deleted data sets' caches, old messages."""

    def all_exist(ids: Collection[str]) -> bool:
        with service.database.read() as session:
            return session.scalar(select(func.count()).where(Dataset.id.in_(ids))) == len(set(ids))

    blobs.collect_garbage(service.database)
    Cache(service.config.folder).prune(all_exist)
    compiled_code.prune(service.config)
    service.broker.forget_delivered()
    with service.database.write() as session:
        deliveries.forget_old(session)


def free_storage(service: Service) -> None:
    """Free unused data and shrink the database's file, after a user has deleted something.

    Dropping old checkpoints does not shrink the file, since the next checkpoint reuses the pages.
    """
    tidy(service)
    service.database.shrink()


@contextmanager
def in_background(service: Service) -> Iterator[None]:
    """Run `recover`, now and then `tidy`, and the webhooks on threads while the block runs."""
    done = threading.Event()

    def make_rounds() -> None:
        rounds = 0
        while not done.is_set():
            rounds += 1
            try:
                recover(service)
                if rounds % _ROUNDS_BETWEEN_TIDYING == 0:
                    tidy(service)
            except DBAPIError as error:
                log.warning("A round of recovery failed, and will be made again: %s", error.orig)
            except Exception:
                log.exception("A round of recovery failed, and will be made again.")
            done.wait(min(service.config.lease_seconds / 3, _LONGEST_PAUSE))

    with webhooks.in_background(service):
        threading.Thread(target=make_rounds, name="recovery", daemon=True).start()
        try:
            yield
        finally:
            done.set()
