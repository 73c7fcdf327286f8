"""Finds the model that a request names, in the database or among files, as a `Source`."""

import asyncio
import json
import shutil
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple, Protocol

from sqlalchemy import bindparam, case, select

from rowwise.inference.model_file import job_of
from rowwise.settings.checks import suggest
from rowwise_tasks.errors import NotFound, Refusal
from rowwise_tasks.jobs import trained
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Checkpoint, Job, ModelName

_REMEMBERED = 256
_BEST = (
    select(Checkpoint.id)
    .join(Job, Job.id == Checkpoint.job_id)
    .order_by(case((Checkpoint.iterations == Job.best_iterations, 0), else_=1))
    .order_by(Checkpoint.iterations.desc())
    .limit(1)
)
_BEST_OF = {
    "job": _BEST.where(Job.id == bindparam("key")),
    "name": _BEST.join(ModelName, ModelName.job_id == Job.id).where(
        ModelName.name == bindparam("key")
    ),
}


class Wanted(NamedTuple):
    """A model as a request names it: by its job's id, or by a name."""

    kind: Literal["job", "name"]
    key: str

    @property
    def finder(self) -> trained.Finder:
        """A function that looks its job up in a transaction."""
        return (trained.of_job if self.kind == "job" else trained.of_name)(self.key)


class Source(NamedTuple):
    """One version of a model."""

    job_id: str
    text: str
    """JSON that says how to load it: a `spec` and a `manifest`, or a `file` and its `size`."""


class Sources(Protocol):
    """The models that a server offers."""

    async def find(self, wanted: Wanted) -> Source:
        """Return the model's present version, or raise a `Refusal`."""

    def names(self) -> list[str]:
        """Return the models' names."""


class StoredModels:
    """The best checkpoints of a database's jobs.

    Every request asks the database, so that it sees a name that any API process has moved. Requests
    for one model that wait at the same time share one query.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._threads = ThreadPoolExecutor(1, "find-model")
        self._waiting: dict[Wanted, Future[Source]] = {}
        self._by_checkpoint: dict[str, Source] = {}

    async def find(self, wanted: Wanted) -> Source:
        with self._lock:
            if (shared := self._waiting.get(wanted)) is None:
                shared = self._waiting[wanted] = self._threads.submit(self._look_up, wanted)
                shared.cancel = lambda: False  # type: ignore[method-assign]  # Others may wait too.
        return await asyncio.wrap_future(shared)

    def names(self) -> list[str]:
        with self._database.read() as session:
            return list(session.scalars(select(ModelName.name).order_by(ModelName.updated_at)))

    def _look_up(self, wanted: Wanted) -> Source:
        with self._lock:
            del self._waiting[wanted]  # A later request must not get what was read before it came.
        with self._database.engine.connect() as connection:
            checkpoint = connection.scalar(_BEST_OF[wanted.kind], {"key": wanted.key})
        if (source := self._by_checkpoint.get(checkpoint or "")) is None:
            if len(self._by_checkpoint) == _REMEMBERED:
                self._by_checkpoint.clear()
            stored = trained.best(self._database, wanted.finder)
            source = Source(stored["job_id"], json.dumps(stored))
            self._by_checkpoint[stored["checkpoint_id"]] = source
        return source


class ModelFiles:
    """Downloaded model files, each under a name and under the id of the job that it came from."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        """Copy the files, since a model may have to be loaded again after its file is replaced."""
        self._sources: dict[Wanted, Source] = {}
        self._copies = TemporaryDirectory(prefix="rowwise-models-")
        for number, (name, path) in enumerate(files.items()):
            try:
                job_id, copy = job_of(path), Path(self._copies.name, str(number))
                shutil.copyfile(path, copy)
            except (ValueError, OSError) as error:
                raise Refusal(f"Cannot serve {name!r}: {error}") from None
            stored = {"job_id": job_id, "file": str(copy), "size": copy.stat().st_size}
            source = Source(job_id, json.dumps(stored))
            self._sources |= {Wanted("name", name): source, Wanted("job", job_id): source}

    async def find(self, wanted: Wanted) -> Source:
        if wanted not in self._sources:
            raise NotFound(f"There is no model {wanted.key!r}. {suggest(wanted.key, self.names())}")
        return self._sources[wanted]

    def names(self) -> list[str]:
        return [key for kind, key in self._sources if kind == "name"]
