"""The folders and URLs that a spec may read under. Every path passes through here."""

import os
from collections.abc import Sequence
from contextlib import suppress
from glob import has_magic
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import fsspec

from rowwise_tasks.errors import NotFound, Refusal, Unreachable
from rowwise_tasks.spec.size import MAX_ENTRIES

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
        cause = ""
        for place in map(self._confined, self._candidates(source)):
            try:
                if _is_file(place):
                    return place
                if "://" not in place and Path(place).is_dir():
                    cause = ". For a folder's files, add a glob such as /*.parquet"
            except FileNotFoundError as error:  # Over HTTP, that is any failure.
                cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise Unreachable(f"There is no file {source!r} under ROWWISE_DATA_ROOTS{cause}.")

    def expand(self, source: str) -> list[str]:
        """A glob's files, in the order of their names. Any other source stands for itself."""
        if not has_magic(source):
            return [source]
        with suppress(Unreachable):
            self.place(source)
            return [source]
        for pattern in self._candidates(source):
            files: dict[str, str] = {}  # By place, as links can give one file several names.
            for match in self._matches(pattern):
                place = self._confined(match, is_match=True)
                if _is_file(place) and (place not in files or match == place):
                    files[place] = match
                if len(files) > MAX_ENTRIES:
                    raise Refusal(f"It matches more than {MAX_ENTRIES:,} files. Join some.")
            if files:
                return sorted(files.values())
        raise Unreachable(f"No file under ROWWISE_DATA_ROOTS matches {source!r}.")

    def _matches(self, pattern: str) -> list[str]:
        if "://" in pattern:
            system, path = open_system(pattern)
            return [system.unstrip_protocol(match) for match in system.glob(path)]
        # A part at a time, so that no folder outside is ever listed.
        root, *parts = Path(pattern).parts
        found = [Path(root)]
        for part in [*parts, "*"] if parts[-1] == "**" else parts:
            if not has_magic(part) or all((each / part).exists() for each in found):
                found = [each / part for each in found]
                continue
            folders = [each for each in found if each.is_dir()]
            for folder in folders:
                self._confined(str(folder), is_match=True)
            found = [
                match
                for folder in folders
                for match in sorted(folder.glob(part))
                if part.startswith(".") or not _is_hidden(match.relative_to(folder))
            ]
        return [str(each) for each in found if os.path.lexists(each)]

    def _candidates(self, source: str) -> list[str]:
        source = source.removeprefix(_LOCAL)
        parts = PurePosixPath(source).parts
        if ".." in parts[len(list(takewhile(lambda part: not has_magic(part), parts))) :]:
            raise _outside()  # Where it leads depends on what the glob matches.
        if "://" in source or Path(source).is_absolute():
            return [source]
        return [str(folder / source) for folder in self._folders]

    def _confined(self, candidate: str, is_match: bool = False) -> str:
        if "://" not in candidate:
            real = Path(os.path.realpath(candidate))
            if any(map(real.is_relative_to, self._folders)):
                return str(real)
        elif candidate.startswith(tuple(self._urls)) and not _leads_elsewhere(candidate):
            return candidate
        raise _outside(candidate if is_match else "It")


def _is_file(place: str) -> bool:
    if "://" in place:
        system, path = open_system(place)
        return system.info(path)["type"] == "file"
    return Path(place).is_file()  # Reading a pipe would never end.


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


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


def _outside(what: str = "It") -> NotFound:
    """The same whether or not there is such a file."""
    return NotFound(
        f"{what} leads outside ROWWISE_DATA_ROOTS, by its path or through a link. Upload the file "
        "to /v1/datasets, or move it under one of the roots."
    )
