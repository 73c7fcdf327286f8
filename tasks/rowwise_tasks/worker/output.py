"""Copies a trainer's output into its job's log. The worker does it, as a trainer may crash."""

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
    """A trainer's output, read on its own thread so that a slow database never blocks it.

    Attributes:
        last_lines: The last few lines, which explain a crash.
    """

    def __init__(self, database: Database, lease: Lease, stream: IO[str]) -> None:
        self.last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._database, self._lease = database, lease
        self._unread: deque[str] = deque(maxlen=logs.KEPT_LINES)
        self._unsaved: deque[str] = deque(maxlen=logs.KEPT_LINES)
        self._reader = threading.Thread(target=self._read, args=(stream,))
        self._reader.start()

    def save(self) -> None:
        """Store the new lines. If the database fails, they wait for the next call."""
        self._unsaved.extend(self._unread.popleft() for _ in range(len(self._unread)))
        if not self._unsaved:
            return
        try:
            with self._database.write() as session:
                logs.append(session, self._lease, self._unsaved)
            self._unsaved.clear()
        except DBAPIError as error:
            log.warning("%s: the log was not saved: %s", self._lease.job_id, error.orig)

    def close(self, final_line: str) -> None:
        """Store the remaining lines and `final_line`. Call it once the trainer has exited."""
        self._reader.join()
        self._unread.append(final_line)
        self.save()

    def _read(self, stream: IO[str]) -> None:
        for line in map(str.rstrip, iter(partial(stream.readline, logs.LONGEST_LINE), "")):
            self.last_lines.append(line)
            self._unread.append(line)
