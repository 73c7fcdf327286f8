"""Scores requests for predictions: small ones together, and large ones in slices."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import BadRows, Encoder
from rowwise.inference.served import BATCH, ServedModel
from rowwise.settings.faults import Fault
from rowwise_tasks.serving import frames
from rowwise_tasks.serving.frames import Json
from rowwise_tasks.serving.turns import Steps

_ROWS_A_SLICE = 8 * BATCH
_MOST_TOGETHER = 64


class IdCounts:
    """How many ids a request had, and by column how many of them the model does not know."""

    def __init__(self) -> None:
        self._all, self._unknown = 0, Counter[str]()

    def add(self, counts: dict[str, tuple[int, int]]) -> None:
        """Add the result of `Encoder.unknown_ids`."""
        for column, (unknown, total) in counts.items():
            self._unknown[column] += unknown
            self._all += total

    def as_answer(self) -> Json:
        """Return the fields of an answer."""
        return {"unknown_ids": +self._unknown, "ids": self._all}


@contextmanager
def rows_from(first: int) -> Iterator[None]:
    """Number the faults of a slice's rows as those of the whole request."""
    try:
        yield
    except BadRows as error:
        faults = [Fault((first + int(row), column), why) for (row, column), why in error.faults]
        raise BadRows(faults) from None


def in_slices(model: ServedModel, rows: list[str]) -> Steps[Json]:
    """Score a large request."""
    counts = IdCounts()
    for first, texts in frames.slices(rows, _ROWS_A_SLICE):
        with rows_from(first):
            encoded = model.encode(frames.parsed(texts))
        counts.add(model.encoder.unknown_ids(encoded.ids))
        yield frames.part_of(model.predictions(model.scores(encoded)))
    return counts.as_answer()


class _Small(NamedTuple):
    model: ServedModel
    rows: list[str]
    done: Future[tuple[str, Json]]


class Batcher:
    """A thread that scores together the small requests that came while it was busy.

    It never waits for more, so a lone request loses no time.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[_Small | None] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, model: ServedModel, rows: list[str]) -> Future[tuple[str, Json]]:
        """Return the request's predictions as a part, and the rest of its answer."""
        self._queue.put(request := _Small(model, rows, Future()))
        return request.done

    def close(self) -> None:
        """Let the thread end."""
        self._queue.put(None)

    def _work(self) -> None:
        while self._score_next():
            pass

    def _score_next(self) -> bool:
        waiting = [self._queue.get()]
        waiting += [self._queue.get() for _ in range(min(self._queue.qsize(), _MOST_TOGETHER))]
        by_model: dict[ServedModel, list[_Small]] = {}
        for request in filter(None, waiting):
            by_model.setdefault(request.model, []).append(request)
        for model, requests in by_model.items():
            _score(model, requests)
        return all(waiting)


def _score(model: ServedModel, requests: list[_Small]) -> None:
    try:
        encoded = model.encode(frames.parsed([row for each in requests for row in each.rows]))
        predictions = model.predictions(model.scores(encoded))
    except Exception as error:
        if len(requests) == 1:
            requests[0].done.set_exception(error)
            return
        for each in requests:  # One request's fault must not fail the others.
            _score(model, [each])
        return
    first = 0
    for request in requests:
        last = first + len(request.rows)
        own: Any = predictions[first:last]
        request.done.set_result(
            (frames.part_of(own), _counted(model.encoder, encoded, first, last))
        )
        first = last


def _counted(encoder: Encoder, encoded: EncodedRows, first: int, last: int) -> Json:
    ids = (
        encoded.ids[first:last]
        if isinstance(encoded.ids, np.ndarray)
        else encoded.take(np.arange(first, last)).ids
    )
    (counts := IdCounts()).add(encoder.unknown_ids(ids))
    return counts.as_answer()
