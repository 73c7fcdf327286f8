"""Resolves a spec's sources to uploads in the database, or to files under the data roots."""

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
    """A data file cannot be read, or does not hold what the spec says."""

    pass


class _Unreadable(BadFile, Unreachable):
    """Reading a file failed, which may be the fault of the file or of the way to it."""

    pass


@dataclass(frozen=True)
class Upload:
    """An uploaded data set, which is stored in the database."""

    database: Database
    dataset: Dataset

    @property
    def name(self) -> str:
        """The file name that it was uploaded under."""
        return self.dataset.name

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return self.dataset.size_bytes

    def open(self, seeks: bool = False) -> BinaryIO:
        """Open it for reading. An upload can always seek."""
        return io.BufferedReader(BlobReader(self.database, self.dataset.blob_id))

    def sha256(self, on_progress: Callable[[float], object]) -> str:
        """Return the digest that was stored with it."""
        return self.dataset.sha256


@dataclass(frozen=True)
class File:
    """A file under the data roots, on this machine or at a URL."""

    name: str
    """The source as the spec gives it."""
    place: str
    """Where it really is, from `Roots.place`."""

    @property
    def size(self) -> int:
        """Its size in bytes, or 0 if its server does not say."""
        system, path = open_system(self.place)
        with reading(self.name):
            return system.size(path) or 0

    def open(self, seeks: bool = False) -> BinaryIO:
        """Open it for reading. Unless `seeks` is set, it may only be read from start to end."""
        system, path = open_system(self.place)
        if not is_http(self.place):
            return system.open(path, block_size=_REMOTE_BLOCK_BYTES)
        stream = partial(system.open, path, block_size=0)
        if not seeks:
            return stream()
        with stream(headers={"Range": "bytes=0-0"}) as first:
            if len(first.read(2) + first.read(2)) == 1 and self.size:
                return system.open(path)
        # The server does not support ranges, so seeking needs a whole local copy.
        with stream() as remote, ExitStack() as stack:
            shutil.copyfileobj(remote, copy := stack.enter_context(TemporaryFile()))
            copy.seek(0)
            stack.pop_all()
            return copy

    def sha256(self, on_progress: Callable[[float], object]) -> str:
        """Read the whole file, and return its digest."""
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
    """Finds the uploads and files that a spec's sources name."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._roots = database, Roots(config.data_roots)

    def get(self, source: str) -> Source:
        """Return the upload or the single file that a source names."""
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
        """Return the files of a glob or a folder. Any other source stands for itself."""
        if is_dataset_id(source) or not self._roots:
            return [source]
        with reading(source):
            return self._roots.expand(source)

    def is_covered(self, source: str) -> bool:
        """Return whether this machine could reach a source, whether or not the file exists."""
        with suppress(OSError):
            return is_dataset_id(source) or self._roots.covers(source)
        return False


def read(name: str, file: BinaryIO, advice: str = "") -> bytes:
    """Read the next piece of a file, or no bytes at its end."""
    with reading(name, advice):
        return file.read(1 << 20)


@contextmanager
def reading(name: str, advice: str = "") -> Iterator[None]:
    """Turn an error in reading a file into a `BadFile` that names it and ends with `advice`.

    Errors of this machine, such as a full disk or a lost database, pass through unchanged.
    """
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Each file system and compression raises errors of its own.
        if full_disk(error) or isinstance(error, SQLAlchemyError):
            raise
        raise _Unreadable(f"Cannot read {name}: {type(error).__name__}: {error}.{advice}") from None
