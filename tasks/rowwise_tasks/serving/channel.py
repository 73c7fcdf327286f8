"""The API's connection to the predictor process, which it starts, watches and replaces."""

import itertools
import json
import logging
import math
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Protocol

import psutil

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Unavailable
from rowwise_tasks.serving import frames
from rowwise_tasks.serving.frames import Json, Lists
from rowwise_tasks.worker import backends, processes

FROZEN_SECONDS = 10.0
"""A predictor is frozen if for this long it has neither answered a ping nor used a processor."""
_WATCH_SECONDS = 0.5
_MOST_CHARACTERS = 1 << 30

Reply = tuple[Json, list[str]]
"""An answer, and the parts that hold its rows' results."""

log = logging.getLogger(__name__)


class Connection(Protocol):
    """One life of the predictor."""

    def send(self, some: Iterator[Json]) -> None:
        """Send some frames, without waiting."""

    def is_frozen(self) -> bool:
        """Return whether the predictor has stopped working. It is called twice a second."""

    def close(self) -> None:
        """End the predictor."""


Connect = Callable[[Config, Callable[[Json], None], Callable[[], None]], Connection]
"""Starts a predictor, given a function to call with each of its frames, and one for its end."""


class Process:
    """The predictor's process, with a thread that writes to it and one that reads from it."""

    def __init__(
        self, config: Config, receive: Callable[[Json], None], ended: Callable[[], None]
    ) -> None:
        backend, module = backends.for_predictions(config), "rowwise_tasks.serving.predictor"
        self._process = processes.spawn(config, module, backend=backend, stdout=subprocess.PIPE)
        self._activity, self._timeout = (
            processes.CpuActivity(self._process.pid),
            config.predict_timeout,
        )
        self._outgoing: SimpleQueue[Iterator[Json] | None] = SimpleQueue()
        self._pinged_at: float | None = None
        self._has_answered = False
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(receive, ended), daemon=True).start()

    def send(self, some: Iterator[Json]) -> None:
        self._outgoing.put(some)

    def is_frozen(self) -> bool:
        if (since := self._pinged_at) is None:
            since = self._pinged_at = monotonic()
            self.send(iter([{}]))
        with suppress(psutil.Error):  # The reading thread reports its end.
            silent, idle = monotonic() - since, self._activity.seconds_idle()
            is_spinning = self._has_answered and silent > max(self._timeout, 6 * FROZEN_SECONDS)
            return is_spinning or min(silent, idle) > FROZEN_SECONDS
        return False

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _write(self) -> None:
        """Send one frame of each request in turn."""
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while some := self._outgoing.get():
                if (frame := next(some, None)) is not None:
                    pipe.write(json.dumps(frame) + "\n")
                    pipe.flush()
                    self._outgoing.put(some)

    def _read(self, receive: Callable[[Json], None], ended: Callable[[], None]) -> None:
        assert self._process.stdout
        with suppress(ValueError), self._process.stdout as pipe:  # A kill may cut the last line.
            for line in pipe:
                self._pinged_at, self._has_answered = None, True
                if frame := json.loads(line):
                    receive(frame)
        self._outgoing.put(None)
        ended()


@dataclass
class _Waiting:
    characters: int
    deadline: float
    reply: Future[Reply] = field(default_factory=Future)
    parts: list[str] = field(default_factory=list)


class Channel:
    """Sends requests to the predictor, and starts it whenever it is not running.

    A request waits as a future, and holds no thread.
    """

    def __init__(self, config: Config, connect: Connect = Process) -> None:
        self._config, self._connect = config, connect
        self._connection: Connection | None = None
        self._waiting: dict[int, _Waiting] = {}
        self._ids, self._lock, self._characters = itertools.count(), threading.RLock(), 0

    def ask(self, ask: Json, lists: Lists, has_deadline: bool = True) -> Future[Reply]:
        """Send a request. It fails with `Unavailable` if it finds no room or takes too long."""
        seconds = self._config.predict_timeout if has_deadline else math.inf
        size = sum(sum(map(len, texts)) for texts in lists.values())
        with self._lock:
            if (
                len(self._waiting) >= self._config.predict_queue_limit
                or self._characters + size > _MOST_CHARACTERS
            ):
                raise Unavailable(
                    "Too many requests are waiting for the predictor. Try again shortly."
                )
            connection, id_ = self._connection or self._start(), next(self._ids)
            waiting = self._waiting[id_] = _Waiting(size, monotonic() + seconds)
            self._characters += size
        # The frames of a request that has been given up are not sent.
        some = frames.of_request(id_, ask, lists)
        connection.send(itertools.takewhile(lambda _: id_ in self._waiting, some))
        return waiting.reply

    def close(self) -> None:
        """End the predictor, if it is running."""
        if connection := self._connection:
            self._drop(connection, "The service is stopping.")

    def _start(self) -> Connection:
        def ended() -> None:
            with self._lock:  # So that `connection` has been assigned.
                own = connection
            self._drop(own, "The predicting process died. The server's log may say why.")

        connection = self._connection = self._connect(self._config, self._receive, ended)
        threading.Thread(target=self._watch, args=(connection,), daemon=True).start()
        return connection

    def _receive(self, frame: Json) -> None:
        if (waiting := self._waiting.get(frame["id"])) is None:
            return
        waiting.deadline = monotonic() + self._config.predict_timeout
        if frame["part"]:
            waiting.parts.append(frame["part"])
        if "answer" in frame:
            self._end(frame["id"], (frame["answer"], waiting.parts))

    def _watch(self, connection: Connection) -> None:
        late = (
            f"The predictor did not get to this request in {self._config.predict_timeout:g} "
            "seconds, which is ROWWISE_PREDICT_TIMEOUT. It may be busy, or still loading the "
            "model. Try again shortly."
        )
        while self._connection is connection:
            sleep(_WATCH_SECONDS)
            for id_, waiting in self._waiting.copy().items():
                if monotonic() > waiting.deadline or waiting.reply.cancelled():
                    self._end(id_, Unavailable(late))
                    connection.send(iter([{"id": id_, "cancel": True}]))
            if self._connection is connection and connection.is_frozen():
                log.warning("The predictor is frozen. The next request starts another.")
                self._drop(connection, "The predictor stopped answering, and is being replaced.")

    def _drop(self, connection: Connection, reason: str) -> None:
        with self._lock:
            if self._connection is not connection:
                return
            self._connection, lost = None, list(self._waiting)
        for id_ in lost:
            self._end(id_, Unavailable(reason))
        connection.close()

    def _end(self, id_: int, outcome: Reply | Exception) -> None:
        with self._lock:
            if (waiting := self._waiting.pop(id_, None)) is None:
                return
            self._characters -= waiting.characters
        with suppress(InvalidStateError):  # Its caller has gone.
            if isinstance(outcome, Exception):
                waiting.reply.set_exception(outcome)
            else:
                waiting.reply.set_result(outcome)
