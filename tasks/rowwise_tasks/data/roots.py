"""The folders and URLs that a spec may read under. Every path passes through here."""

import os
import stat
from collections.abc import Iterable, Sequence
from glob import escape, has_magic, iglob
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import fsspec

from rowwise_tasks.errors import NotFound

_LOCAL = "file://"


class Roots:
    """A *place* is a local path with no links left in it, or a URL."""

    def __init__(self, roots: Sequence[str]) -> None:
        spelt = [root.removeprefix(_LOCAL) for root in roots]
        self._urls = [root.rstrip("/") + "/" for root in spelt if "://" in root]
        self._folders = [Path(os.path.realpath(root)) for root in spelt if "://" not in root]

    def __bool__(self) -> bool:
        return bool(self._urls or self._folders)

    def place(self, source: str) -> str:
        """Of one file. A relative path is looked for under each folder in turn."""
        for place in map(self._confined, self._candidates(source)):
            if self._is_file(place):
                return place
        raise NotFound(f"There is no file {source!r} under ROWWISE_DATA_ROOTS.")

    def expand(self, source: str) -> list[str]:
        """A glob's files, in the order of their names. Any other source stands for itself."""
        candidates = self._candidates(source)
        if not has_magic(source) or any(self._is_file(self._confined(c)) for c in candidates):
            return [source]
        for pattern in self._candidates(source, as_pattern=True):
            if "://" in pattern:
                system, path = open_system(pattern)
                matches: Iterable[str] = map(system.unstrip_protocol, system.glob(path))
            else:  # fsspec would pass over linked folders without a word.
                matches = iglob(pattern, recursive=True)  # noqa: PTH207
            if files := [match for match in matches if self._is_file(self._confined(match))]:
                return sorted(files)
        raise NotFound(f"No file under ROWWISE_DATA_ROOTS matches {source!r}.")

    def _candidates(self, source: str, as_pattern: bool = False) -> list[str]:
        source = source.removeprefix(_LOCAL)
        parts = PurePosixPath(source).parts
        if ".." in parts[len(list(takewhile(lambda part: not has_magic(part), parts))) :]:
            raise _outside()  # Where it leads depends on what the glob matches.
        if "://" in source or Path(source).is_absolute():
            return [source]
        folders = (escape(str(each)) if as_pattern else each for each in self._folders)
        return [str(Path(folder, source)) for folder in folders]

    def _confined(self, candidate: str) -> str:
        if "://" not in candidate:
            real = Path(os.path.realpath(candidate))
            if any(map(real.is_relative_to, self._folders)):
                return str(real)
        elif candidate.startswith(tuple(self._urls)) and not _leads_elsewhere(candidate):
            return candidate
        raise _outside()

    @staticmethod
    def _is_file(place: str) -> bool:
        if "://" in place:
            system, path = open_system(place)
            return system.isfile(path)
        try:
            return stat.S_ISREG(Path(place).stat().st_mode)  # Reading a pipe would never end.
        except (FileNotFoundError, NotADirectoryError):
            return False


def open_system(place: str) -> tuple[Any, str]:
    """fsspec's file system for a place, and the path within it."""
    if "://" not in place:
        return fsspec.filesystem("file"), place
    # A redirect could lead anywhere, and a cached listing would miss today's files.
    is_http = place.startswith(("http://", "https://"))
    options = {"allow_redirects": False} if is_http else {}
    return fsspec.url_to_fs(place, use_listings_cache=False, **options)


def _leads_elsewhere(url: str) -> bool:
    """A server may undo percent signs, and fsspec reads `::` as a chain of file systems."""
    path = unquote(url.split("/", 3)[-1])
    return "::" in path or ".." in path.replace("\\", "/").split("/")


def _outside() -> NotFound:
    # It is the same whether or not there is such a file, and names none that a glob found.
    return NotFound(
        "It leads outside ROWWISE_DATA_ROOTS, by its path or through a link. Upload the file to "
        "/v1/datasets, or move it under one of the roots."
    )
