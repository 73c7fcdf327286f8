"""Turns the frames that the predictor gets into requests, and sends back their answers."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from rowwise.encoding.encoder import BadRows
from rowwise.inference.options import BadOption
from rowwise.tpu.protos import configuration_text
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.serving import lists, predictions
from rowwise_tasks.serving.frames import Json, Lists, is_small
from rowwise_tasks.serving.model_cache import ModelCache
from rowwise_tasks.serving.turns import Steps, Turns, result_of

log = logging.getLogger(__name__)


class Answerer:
    """Carries out requests in threads of its own. `send` gets each frame of their answers.

    A request's `ask` has a `configuration`, for a TPU configuration's text. Or it has a model's
    `source`, and asks to `predict`, to `recommend`, for `similar` items, or only to load it. A bad
    request is answered with `faults`, a model that cannot be loaded with `unreadable`, and any
    other error with `failed`.
    """

    def __init__(self, config: Config, send: Callable[[Json], None]) -> None:
        self._models, self._send = ModelCache(config), send
        self._turns, self._batcher = Turns(), predictions.Batcher()
        self._open: dict[int, Lists] = {}
        """The lists of each request whose answer is still wanted."""

    def receive(self, frame: Json) -> None:
        """Take one frame. It returns at once."""
        if "cancel" in frame:
            self._open.pop(frame["id"], None)
            return
        given = self._open.setdefault(id_ := frame["id"], {})
        for name, texts in frame["lists"].items():
            given.setdefault(name, []).extend(texts)
        if (ask := frame.get("ask")) is None:
            return
        if "predict" in ask and is_small(given["rows"]):
            self._models.get(ask["source"]).add_done_callback(
                partial(self._batch, id_, given["rows"])
            )
        else:
            self._turns.add(partial(self._take_turn, id_, self._steps(ask, given)))

    def close(self) -> None:
        """Let the threads end."""
        self._turns.close()
        self._batcher.close()
        self._models.close()

    def _batch(self, id_: int, rows: list[str], loading: Future[Any]) -> None:
        def finish(done: Future[tuple[str, Json]]) -> None:
            error = done.exception()
            self._finish(id_, *(("", _failure(error)) if error else done.result()))

        scoring = loading if loading.exception() else self._batcher.submit(loading.result(), rows)
        scoring.add_done_callback(finish)

    def _steps(self, ask: Json, given: Lists) -> Steps[Json]:
        if "configuration" in ask:
            return {"text": configuration_text(ask["configuration"])}
        if "recommend" in ask:
            return (yield from lists.recommend(self._models, ask, given))
        if "similar" in ask:
            return (yield from lists.similar(self._models, ask, given))
        model = yield from result_of(self._models.get(ask["source"]))
        return (yield from predictions.in_slices(model, given.get("rows", [])))

    def _take_turn(self, id_: int, steps: Steps[Json]) -> None:
        if id_ not in self._open:
            return
        again = partial(self._turns.add, partial(self._take_turn, id_, steps))
        try:
            step = next(steps)
        except StopIteration as stop:
            self._finish(id_, "", stop.value)
        except Exception as error:
            self._finish(id_, "", _failure(error))
        else:
            if isinstance(step, Future):
                step.add_done_callback(lambda _: again())
            else:
                self._send({"id": id_, "part": step})
                again()

    def _finish(self, id_: int, part: str, answer: Json) -> None:
        self._open.pop(id_, None)
        self._send({"id": id_, "part": part, "answer": answer})


def _failure(error: BaseException) -> Json:
    if isinstance(error, BadRows):
        return {"faults": [fault.under("rows") for fault in error.faults]}
    if isinstance(error, BadOption):
        return {"faults": [(error.path, error.detail)]}
    if isinstance(error, Refusal):
        return {"unreadable": str(error)}
    log.error("A request to the predictor failed.", exc_info=error)
    return {"failed": type(error).__name__}
