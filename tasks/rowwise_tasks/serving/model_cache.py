"""The predictor's loaded models, within a memory budget."""

import json
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from rowwise.inference.model_file import load_model
from rowwise.inference.served import ServedModel
from rowwise.inference.trained import TrainedModel
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Conflict
from rowwise_tasks.jobs import trained
from rowwise_tasks.serving.frames import Json
from rowwise_tasks.serving.sources import stamp_of
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.manifest import Manifest

T = TypeVar("T")


@dataclass
class _Entry:
    stored: Json
    nbytes: int
    """An estimate until the model is loaded."""
    work: dict[Hashable, Future[Any]] = field(default_factory=dict)
    """The loading of the model, under None, and of what has been added to it."""


class ModelCache:
    """The most recently used models. Each is loaded in the background, so no other request waits.

    A model is named by the text of its `Source`. One that is larger than the budget is kept alone.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._budget = config, config.model_memory or config.memory_limit // 2
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.RLock()
        self.background = ThreadPoolExecutor(4, "load")

    def get(self, source: str) -> Future[ServedModel]:
        """Return a model, which may still be loading."""
        with self._lock:
            if entry := self._entries.pop(source, None):
                self._entries[source] = entry
            return self.once(source, None, lambda: ServedModel.of(self._load(json.loads(source))))

    def once(self, source: str, key: Hashable, work: Callable[[], T]) -> Future[T]:
        """Do some slow work on a model in the background, unless it is done or under way."""
        with self._lock:
            if (entry := self._entries.get(source)) is None:
                if key is not None:  # The model has been dropped, but a request still holds it.
                    return self.background.submit(work)
                entry = self._admit(source)
            if (future := entry.work.get(key)) is None:
                future = entry.work[key] = self.background.submit(work)
                future.add_done_callback(lambda done: self._finished(source, key, done))
            return future

    def reread(self, source: str, model: TrainedModel, column: str) -> None:
        """Add a column to a model's catalog, by reading its job's training files again."""
        if "file" in (stored := json.loads(source)):
            raise Conflict(
                f"The model's file has no histories for {column!r}. Download it with them."
            )
        spec, manifest = JobSpec.model_validate(stored["spec"]), Manifest.load(stored["manifest"])
        model.add_to_catalog(
            trained.reread_catalog(
                self._database, self._config, spec, manifest, model.encoder, [column]
            )
        )

    def _admit(self, source: str) -> _Entry:
        stored = json.loads(source)
        for other, entry in list(self._entries.items()):
            if "file" not in stored and entry.stored["job_id"] == stored["job_id"]:
                del self._entries[other]  # The job has a better checkpoint now.
        size = (
            stored["stamp"][0]
            if "file" in stored
            else Manifest.load(stored["manifest"]).variables.size
        )
        entry = self._entries[source] = _Entry(stored, size)
        self._evict()
        return entry

    def _finished(self, source: str, key: Hashable, done: Future[Any]) -> None:
        with self._lock:
            if (entry := self._entries.get(source)) is None or entry.work.get(key) is not done:
                return
            if not done.exception():
                self._evict()
            elif key is None:
                del self._entries[source]
            else:
                del entry.work[key]

    def _evict(self) -> None:
        for entry in self._entries.values():
            if (loading := entry.work.get(None)) and loading.done() and not loading.exception():
                entry.nbytes = loading.result().nbytes
        while (
            len(self._entries) > 1 and sum(x.nbytes for x in self._entries.values()) > self._budget
        ):
            del self._entries[next(iter(self._entries))]

    def _load(self, stored: Json) -> TrainedModel:
        if "file" not in stored:
            spec, manifest = (
                JobSpec.model_validate(stored["spec"]),
                Manifest.load(stored["manifest"]),
            )
            return trained.load(self._database, spec, manifest)
        try:
            if stamp_of(path := Path(stored["file"])) != stored["stamp"]:
                raise Conflict(f"{path} has changed. Restart the server to serve it.")
            return load_model(path)
        except (ValueError, OSError) as error:
            raise Conflict(str(error)) from None

    @cached_property
    def _database(self) -> Database:
        return Database(self._config.database)
