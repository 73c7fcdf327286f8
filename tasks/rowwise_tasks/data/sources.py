"""What a spec's sources stand for: uploads in SQL, and files under the data roots."""

import hashlib
import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import BinaryIO

from sqlalchemy.exc import SQLAlchemyError

from rowwise_tasks.config import Config
from rowwise_tasks.data.roots import Roots, is_http, open_system
from rowwise_tasks.errors import NotFound, Refusal, Unreachable
from rowwise_tasks.spec.data import is_dataset_id
from rowwise_tasks.store import datasets
from rowwise_tasks.store.blobs import BlobReader
from rowwise_tasks.store.database import Database, full_disk
from rowwise_tasks.store.schema import Dataset

_REMOTE_BLOCK_BYTES = 8 << 20
_UPLOAD_IT = "Upload the file to /v1/datasets, and give the id from the answer."


class BadFile(Refusal):
    pass


class _Unreadable(BadFile, Unreachable):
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

    def open(self, seeks: bool = False) -> BinaryIO:
        return io.BufferedReader(BlobReader(self.database, self.dataset.blob_id))

    def sha256(self, on_progress: Callable[[float], object]) -> str:
        return self.dataset.sha256


@dataclass(frozen=True)
class File:
    name: str
    place: str

    @property
    def size(self) -> int:
        system, path = open_system(self.place)
        with reading(self.name):
            return system.size(path) or 0

    def open(self, seeks: bool = False) -> BinaryIO:
        """Without `seeks`, it may only be read from start to end."""
        system, path = open_system(self.place)
        if not is_http(self.place):
            return system.open(path, block_size=_REMOTE_BLOCK_BYTES)
        stream = partial(system.open, path, block_size=0)
        if not seeks:
            return stream()
        with stream(headers={"Range": "bytes=0-0"}) as first:
            if len(first.read(2) + first.read(2)) == 1 and self.size:
                return system.open(path)
        # The server takes no ranges, so it takes a whole copy.
        with stream() as remote, ExitStack() as stack:
            shutil.copyfileobj(remote, copy := stack.enter_context(TemporaryFile()))
            copy.seek(0)
            stack.pop_all()
            return copy

    def sha256(self, on_progress: Callable[[float], object]) -> str:
        digest, size = hashlib.sha256(), max(1, self.size)
        with reading(self.name):
            file = self.open()
        with file:
            while data := read(self.name, file):
                digest.update(data)
                on_progress(file.tell() / size)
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
            raise Unreachable(
                f"There is no data set {source!r}. {_UPLOAD_IT} A path or URL needs "
                "ROWWISE_DATA_ROOTS, on the API and on the workers."
            )
        with reading(source):
            return File(source, self._roots.place(source))

    def expand(self, source: str) -> list[str]:
        """The files of a glob or a folder. Any other source stands for itself."""
        if is_dataset_id(source) or not self._roots:
            return [source]
        with reading(source):
            return self._roots.expand(source)

    def is_covered(self, source: str) -> bool:
        """Whether this machine has a place for the source, whether or not the file is there."""
        with suppress(OSError):
            return is_dataset_id(source) or self._roots.covers(source)
        return False


def read(name: str, file: BinaryIO, advice: str = "") -> bytes:
    """The next piece."""
    with reading(name, advice):
        return file.read(1 << 20)


@contextmanager
def reading(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Each file system and compression raises errors of its own.
        if full_disk(error) or isinstance(error, SQLAlchemyError):
            raise
        raise _Unreadable(f"Cannot read {name}: {type(error).__name__}: {error}.{advice}") from None
