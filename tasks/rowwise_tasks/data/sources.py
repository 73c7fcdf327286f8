"""What a spec's sources stand for: uploads in SQL, and files under the data roots."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from rowwise_tasks.config import Config
from rowwise_tasks.data.roots import Roots, open_system
from rowwise_tasks.errors import NotFound, Refusal
from rowwise_tasks.spec.job import is_dataset_id
from rowwise_tasks.store import datasets
from rowwise_tasks.store.blobs import BlobReader
from rowwise_tasks.store.database import Database, full_disk
from rowwise_tasks.store.schema import Dataset

_UPLOAD_IT = "Upload the file to /v1/datasets, and give the id from the answer."


class BadFile(Refusal):
    pass


@dataclass(frozen=True)
class Upload:
    database: Database
    dataset: Dataset

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def size(self) -> int:
        return self.dataset.size_bytes

    def open(self) -> BinaryIO:
        return io.BufferedReader(BlobReader(self.database, self.dataset.blob_id))

    def sha256(self) -> str:
        return self.dataset.sha256


@dataclass(frozen=True)
class File:
    name: str
    place: str

    @property
    def size(self) -> int:
        system, path = open_system(self.place)
        with _reading(self.name):
            return system.size(path) or 0

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        system, path = open_system(self.place)
        with _reading(self.name), system.open(path) as file:
            yield file

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while data := file.read(4 << 20):
                digest.update(data)
        return digest.hexdigest()


Source = Upload | File


class Sources:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._roots = database, Roots(config.data_roots)

    def get(self, source: str) -> Source:
        if is_dataset_id(source):
            try:
                with self._database.read() as session:
                    return Upload(self._database, datasets.get(session, source))
            except NotFound as error:
                raise NotFound(f"{error} {_UPLOAD_IT}") from None
        if not self._roots:
            raise NotFound(
                f"There is no data set {source!r}. {_UPLOAD_IT} A path or URL needs "
                "ROWWISE_DATA_ROOTS, on the API and on the workers."
            )
        with _reading(source):
            return File(source, self._roots.place(source))

    def expand(self, source: str) -> list[str]:
        """The files of a glob. Any other source stands for itself."""
        if is_dataset_id(source) or not self._roots:
            return [source]
        with _reading(source):
            return self._roots.expand(source)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Each of fsspec's file systems raises errors of its own.
        if full_disk(error):
            raise
        raise BadFile(f"Cannot read {name}: {type(error).__name__}: {error}") from None
