"""Sends the stored webhook messages, signed as the Standard Webhooks specification says."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx
from sqlalchemy.exc import DBAPIError, IntegrityError
from standardwebhooks import Webhook

from rowwise_tasks.jobs.service import Service
from rowwise_tasks.store import deliveries, jobs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Delivery

_POLL_SECONDS = 1
_ANSWER_SECONDS = 15
_CLAIM_SECONDS = _ANSWER_SECONDS + 5
_REGISTER_SECONDS = 3600
_PARTING_SECONDS = 5

log = logging.getLogger(__name__)


@contextmanager
def in_background(service: Service) -> Iterator[None]:
    """Send messages while the block runs, and those that are due as it ends.

    Each URL has a thread, so that one that hangs delays no other.
    """
    config, done = service.config, threading.Event()
    senders = [_Sender(service.database, x, config.webhook_key) for x in config.webhook_urls]
    threads = [
        threading.Thread(target=sender.run, args=(done,), name="webhook", daemon=True)
        for sender in senders
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join(_PARTING_SECONDS)


class _Sender:
    """Registers one URL, and sends its messages."""

    def __init__(self, database: Database, url: str, key: bytes) -> None:
        self._database, self._url, self._signer = database, url, Webhook(key)
        self._register()

    def run(self, done: threading.Event) -> None:
        """Send what is due each second, and once more after `done` is set."""
        is_last = False
        while not is_last:
            is_last = done.wait(_POLL_SECONDS)
            try:
                if time.monotonic() - self._registered_at > _REGISTER_SECONDS:
                    self._register()
                while delivery := self._claim():
                    error = self._post(delivery)
                    with self._database.write() as session:
                        deliveries.record(session, delivery.id, error)
            except DBAPIError as error:
                log.warning("Webhooks wait for the database: %s", error.orig)
            except Exception:
                log.exception("A webhook could not be sent, and will be tried again.")

    def _register(self) -> None:
        # Another process may add the same URL at this moment.
        with suppress(IntegrityError), self._database.write() as session:
            deliveries.register(session, self._url)
        self._registered_at = time.monotonic()

    def _claim(self) -> Delivery | None:
        with self._database.read() as session:  # Most polls find nothing, and so need no lock.
            if session.scalar(deliveries.due(self._url)) is None:
                return None
        with self._database.write() as session:
            return deliveries.claim(session, self._url, _CLAIM_SECONDS)

    def _post(self, delivery: Delivery) -> str | None:
        """Send a message. Return None if it was accepted, or else what went wrong."""
        body, now = json.dumps(delivery.payload), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery.id, now, body),
        }
        try:
            # As a stream, so that the answer's body is never read.
            with httpx.stream(
                "POST", self._url, content=body, headers=headers, timeout=_ANSWER_SECONDS
            ) as answer:
                return None if answer.is_success else f"It answered {answer.status_code}."
        except httpx.HTTPError as error:
            return jobs.storable(f"It gave no answer: {error!s:.200}")
