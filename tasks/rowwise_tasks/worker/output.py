"""Carries a trainer's output into its job's log. The worker does it, as a trainer may crash."""

import logging
import threading
from collections import deque
from functools import partial
from typing import IO

from sqlalchemy.exc import DBAPIError

from rowwise_tasks.store import logs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease

_LAST_LINES = 8

log = logging.getLogger(__name__)


class Output:
    """It reads on a thread of its own, so that a slow database never holds the trainer up."""

    def __init__(self, database: Database, lease: Lease, stream: IO[str]) -> None:
        self.last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._database, self._lease = database, lease
        self._unread: deque[str] = deque(maxlen=logs.KEPT_LINES)
        self._unsaved: deque[str] = deque(maxlen=logs.KEPT_LINES)
        self._reader = threading.Thread(target=self._read, args=(stream,))
        self._reader.start()

    def save(self) -> None:
        """Lines that the database does not take wait for the next call."""
        self._unsaved.extend(self._unread.popleft() for _ in range(len(self._unread)))
        if not self._unsaved:
            return
        try:
            with self._database.write() as session:
                logs.append(session, self._lease, self._unsaved)
            self._unsaved.clear()
        except DBAPIError as error:
            log.warning("%s: the log was not saved: %s", self._lease.job_id, error.orig)

    def close(self, last_word: str) -> None:
        """Call once the trainer has exited."""
        self._reader.join()
        self._unread.append(last_word)
        self.save()

    def _read(self, stream: IO[str]) -> None:
        for line in map(str.rstrip, iter(partial(stream.readline, logs.LONGEST_LINE), "")):
            self.last_lines.append(line)
            self._unread.append(line)
