"""Hashes a source as it is read, so that checking it takes no pass of its own."""

import hashlib
import io
from typing import Any, BinaryIO

from rowwise_tasks.data.sources import Source, read, reading


class Checked:
    """A source that can be opened once, and then tells the SHA-256 of what was read."""

    def __init__(self, source: Source) -> None:
        self._source, self.name = source, source.name

    @property
    def size(self) -> int:
        """The source's size in bytes."""
        return self._source.size

    def open(self, seeks: bool = False) -> Any:
        """Open the source for reading."""
        self._file = _HashingFile(self._source.open(seeks))
        return self._file

    def sha256(self) -> str:
        """Read whatever the reader left out, and return the hash. The file must still be open."""
        file: Any = self._file
        if file.tell() != file.bytes_hashed:  # A zip is read from its end first.
            with reading(self.name):
                file.seek(file.bytes_hashed)
        while read(self.name, file):
            pass
        return file.digest.hexdigest()


class _HashingFile(io.BufferedIOBase):
    """A file that hashes its bytes for as long as they are read in order."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.digest, self.bytes_hashed = file, hashlib.sha256(), 0

    def read(self, size: int | None = -1) -> bytes:
        is_next = self.tell() == self.bytes_hashed
        data = self._file.read(-1 if size is None else size)
        if is_next:
            self.digest.update(data)
            self.bytes_hashed += len(data)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        super().close()
