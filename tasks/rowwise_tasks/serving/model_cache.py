"""The predictor's loaded models, within a memory budget."""

import json
import logging
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from rowwise.inference.model_file import load_model
from rowwise.inference.served import ServedModel
from rowwise.inference.trained import TrainedModel
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Conflict
from rowwise_tasks.jobs import trained
from rowwise_tasks.serving.frames import Json
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.manifest import Manifest

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class _Entry:
    job_id: str
    nbytes: int
    """An estimate until the model is loaded."""
    model: Future[ServedModel]


class ModelCache:
    """The most recently used models. Each is loaded in the background, so no other request waits.

    A model is named by the text of its `Source`. One that is larger than the budget is kept alone.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._budget = config, config.model_memory or config.memory_limit // 2
        self._entries: dict[str, _Entry] = {}
        self._additions = WeakKeyDictionary[TrainedModel, dict[Hashable, Future[Any]]]()
        self._lock, self._loaders = threading.RLock(), ThreadPoolExecutor(4, "load")
        self._adders = ThreadPoolExecutor(2, "add")

    def get(self, source: str) -> Future[ServedModel]:
        """Return a model, which may still be loading."""
        with self._lock:
            entry = self._entries.pop(source, None)
            if entry and not (entry.model.done() and entry.model.exception()):
                self._entries[source] = entry
                return entry.model
            return self._admit(source)

    def once(self, model: TrainedModel, key: Hashable, add: Callable[[], T]) -> Future[T]:
        """Add something to a model in the background, unless that is done or under way."""
        with self._lock:
            additions = self._additions.setdefault(model, {})

            def finished(done: Future[T]) -> None:
                if done.exception():
                    del additions[key]
                self._evict()

            if (future := additions.get(key)) is None:
                future = additions[key] = self._adders.submit(add)
                future.add_done_callback(finished)
            return future

    def close(self) -> None:
        """Let the threads end."""
        for threads in (self._loaders, self._adders):
            threads.shutdown(wait=False)

    def reread(self, source: str, model: TrainedModel, column: str) -> None:
        """Add a column to a model's catalog, by reading its job's training files again."""
        if "file" in (stored := json.loads(source)):
            raise Conflict(
                f"The model's file has no histories for {column!r}. If that is the job's "
                f"data.item, download it with --histories."
            )
        spec, manifest = JobSpec.model_validate(stored["spec"]), Manifest.load(stored["manifest"])
        model.add_to_catalog(
            trained.reread_catalog(
                self._database, self._config, spec, manifest, model.encoder, [column]
            )
        )

    def _admit(self, source: str) -> Future[ServedModel]:
        stored = json.loads(source)
        if "file" in stored:
            size = stored["size"]
        else:
            size = Manifest.load(stored["manifest"]).variables.size
            # A running job's earlier checkpoints are not asked for again.
            self._entries = {
                key: x for key, x in self._entries.items() if x.job_id != stored["job_id"]
            }
        self._entries[source] = _Entry(stored["job_id"], size, Future())
        self._evict()
        loading = self._entries[source].model = self._loaders.submit(
            lambda: ServedModel.of(self._load(stored))
        )
        loading.add_done_callback(lambda _: self._evict())
        return loading

    def _evict(self) -> None:
        """Drop the models that failed to load, and the least recently used past the budget."""
        with self._lock:
            for source, entry in list(self._entries.items()):
                if entry.model.done() and entry.model.exception():
                    del self._entries[source]
                elif entry.model.done():
                    entry.nbytes = entry.model.result().nbytes
            while (
                len(self._entries) > 1
                and sum(x.nbytes for x in self._entries.values()) > self._budget
            ):
                job_id = self._entries.pop(next(iter(self._entries))).job_id
                log.warning(
                    "The model of %s is unloaded, to stay within ROWWISE_MODEL_MEMORY.", job_id
                )

    def _load(self, stored: Json) -> TrainedModel:
        if "file" not in stored:
            spec, manifest = (
                JobSpec.model_validate(stored["spec"]),
                Manifest.load(stored["manifest"]),
            )
            return trained.load(self._database, spec, manifest)
        try:
            return load_model(stored["file"])
        except ValueError as error:
            raise Conflict(str(error)) from None

    @cached_property
    def _database(self) -> Database:
        return Database(self._config.database)
