"""A PostgreSQL connection that gives up on a frozen server.

The kernel of a frozen server still acknowledges packets, so no TCP timeout ever fires. A plain
deadline would end honest waits too, as for a lock. So after a silence, we ask by a new connection
whether the server still answers, and wait on if it does.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg

_SILENT_SECONDS = 5
_PROBE_SECONDS = 5


class WatchedConnection(psycopg.Connection[Any]):
    """A connection that probes the server whenever a wait stays silent for some seconds."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass psycopg's I/O steps through, and probe the server after each silence.

        psycopg resumes the generator whenever the socket is ready, and with 0 at each interval.
        """
        heard_at = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if ready := (yield awaited):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > _SILENT_SECONDS:
                    self._require_an_answer()
                    heard_at = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _require_an_answer(self) -> None:
        """Close this connection and raise, if a new one to the same server times out."""
        password = self.info.password or None
        try:
            psycopg.connect(
                self.info.dsn, password=password, connect_timeout=_PROBE_SECONDS
            ).close()
        except psycopg.errors.ConnectionTimeout:
            self.pgconn.finish()  # The pool then drops it.
            raise psycopg.OperationalError("the server has stopped answering") from None
        except psycopg.OperationalError:
            pass  # A refusal, as for too many connections, is an answer too.
