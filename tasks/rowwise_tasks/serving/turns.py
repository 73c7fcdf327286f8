"""Runs the predictor's requests a slice at a time, so that none waits for another to end."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from rowwise_tasks.serving.frames import part_of

T = TypeVar("T")
Steps = Generator[str | Future[Any], None, T]
"""Some work. After each slice it yields a part of the answer, or else a future to wait for."""

_THREADS = 2
_SLICE_SECONDS = 0.02


def result_of(future: Future[T]) -> Steps[T]:
    """Wait for a future without holding a thread, and return its result."""
    if not future.done():
        yield future
    return future.result()


def in_parts(results: Iterator[Any]) -> Steps[None]:
    """Yield results as parts of an answer, each with what one slice of time has produced."""
    some, end = [], monotonic() + _SLICE_SECONDS
    for result in results:
        some.append(result)
        if monotonic() > end:
            yield part_of(some)
            some, end = [], monotonic() + _SLICE_SECONDS
    yield part_of(some)


class Turns:
    """A queue of functions, and the threads that call them in order."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        for _ in range(_THREADS):
            threading.Thread(target=self._work, daemon=True).start()

    def add(self, turn: Callable[[], None]) -> None:
        """Queue a function, which must not raise."""
        self._queue.put(turn)

    def close(self) -> None:
        """Let the threads end."""
        for _ in range(_THREADS):
            self._queue.put(None)

    def _work(self) -> None:
        while turn := self._queue.get():
            turn()
            del turn  # Or an idle thread would keep its last request's model in memory.
