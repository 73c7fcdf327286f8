"""Atomic writes, so that a failed download or command leaves no partial file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    with TemporaryDirectory(prefix=".rowwise-", dir=path.resolve().parent) as folder:
        with (draft := Path(folder, "draft")).open("wb") as file:
            yield file
        draft.replace(path.resolve())
