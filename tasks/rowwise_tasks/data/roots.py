"""Confines a spec's paths and URLs to `ROWWISE_DATA_ROOTS`. Every path passes through here."""

import os
from collections.abc import Sequence
from contextlib import suppress
from glob import has_magic
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import fsspec

from rowwise_tasks.data import folders
from rowwise_tasks.errors import NotFound, Refusal, Unreachable
from rowwise_tasks.spec.size import MAX_ENTRIES

_LOCAL = "file://"
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


class Roots:
    """The folders and URL prefixes under which a spec may read.

    A *place* is where a source really is: a local path with its links resolved, or a URL.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        locations = [root.removeprefix(_LOCAL) for root in roots]
        self._urls = [root.rstrip("/") + "/" for root in locations if "://" in root]
        self._given = [Path(root) for root in locations if "://" not in root]
        self._folders = [Path(os.path.realpath(root)) for root in self._given]

    def __bool__(self) -> bool:
        return bool(self._urls or self._folders)

    def place(self, source: str) -> str:
        """Return the place of one file. A relative path is looked for under each root in turn.

        Raises:
            NotFound: If the source leads outside the roots.
            Unreachable: If there is no such file.
        """
        cause = ""
        for place in filter(None, map(self._confined, self._candidates(source))):
            try:
                if _kind(place) == "file":
                    return place
            except FileNotFoundError as error:  # Over HTTP, that is any failure.
                cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise Unreachable(f"There is no file {source!r} under ROWWISE_DATA_ROOTS{cause}.")

    def expand(self, source: str) -> list[str]:
        """Return the files of a glob or a folder, sorted by name. A file stands for itself."""
        try:
            self.place(source)
            return [source]
        except Unreachable as error:
            absent = error
        for candidate in self._candidates(source):
            is_folder = self._is_folder(candidate)
            if is_folder:
                folders.require_plain(
                    source, self._is_folder(f"{candidate.rstrip('/')}/_delta_log")
                )
            elif not has_magic(source):
                continue
            files: dict[str, str] = {}  # By place, as links can give one file several names.
            for match in self._matches(f"{candidate.rstrip('/')}/**" if is_folder else candidate):
                place = self._confined(match, is_match=True)
                if place and _kind(place) == "file" and (place not in files or match == place):
                    files[place] = match
                if len(files) > MAX_ENTRIES:
                    raise Refusal(f"{source!r} has more than {MAX_ENTRIES:,} files. Join some.")
            if files:
                return sorted(files.values())
            if is_folder:
                raise Unreachable(f"The folder {source!r} has no data files.")
        if has_magic(source):
            raise Unreachable(f"No file under ROWWISE_DATA_ROOTS matches {source!r}.")
        raise absent

    def covers(self, source: str) -> bool:
        """Return whether a root on this machine could hold a source.

        An empty folder does not count, since it is likely to be a volume that is not mounted.
        """
        source = source.removeprefix(_LOCAL)
        if "://" in source:
            return source.startswith(tuple(self._urls))
        mounted = [x for x in (*self._given, *self._folders) if x.is_dir() and any(x.iterdir())]
        return any(map(Path(source).is_relative_to, mounted) if source[0] == "/" else mounted)

    def _is_folder(self, candidate: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(place := self._confined(candidate)) and _kind(place or "") == "directory"
        return False

    def _matches(self, pattern: str) -> list[str]:
        """Return the paths or URLs that match a glob, without hidden files and markers."""
        if "://" in pattern:
            return _matching_urls(pattern)
        # Match one part at a time, so that no folder outside the roots is ever listed.
        root, *parts = Path(pattern).parts
        paths = [Path(root)]
        for part in [*parts, "*"] if parts[-1] == "**" else parts:
            if not has_magic(part) or all((each / part).exists() for each in paths):
                paths = [each / part for each in paths]
                continue
            listed = [x for x in paths if x.is_dir() and self._confined(str(x), is_match=True)]
            paths = [
                match
                for folder in listed
                for match in sorted(folder.glob(part))
                if not folders.is_passed_over(match.relative_to(folder).parts, part)
            ]
        return [str(each) for each in paths if os.path.lexists(each)]

    def _candidates(self, source: str) -> list[str]:
        """Return what a source may stand for: itself if absolute, or a path in each root."""
        source = source.removeprefix(_LOCAL)
        parts = PurePosixPath(source).parts
        if ".." in parts[len(list(takewhile(lambda part: not has_magic(part), parts))) :]:
            raise _outside()  # Where it leads depends on what the glob matches.
        if "://" in source or Path(source).is_absolute():
            return [source]
        return [str(folder / source) for folder in self._folders]

    def _confined(self, candidate: str, is_match: bool = False) -> str | None:
        """Return a candidate's place, or None if a local path leads nowhere.

        Raises:
            NotFound: If it is outside the roots. The message names it if it `is_match` of a glob.
        """
        if "://" not in candidate:
            try:
                real, exists = Path(os.path.realpath(candidate, strict=True)), True
            except OSError:
                # This guess only picks the message. It stops at a loop, and leaves later links in.
                real, exists = Path(os.path.realpath(candidate)), False
            if any(map(real.is_relative_to, self._folders)):
                return str(real) if exists else None
        elif f"{candidate}/".startswith(tuple(self._urls)) and not _leads_elsewhere(candidate):
            return candidate
        raise _outside(candidate) if is_match else _outside()


def _kind(place: str) -> str:
    """Return `file`, `directory` or `other`. A pipe is `other`, as reading it might never end."""
    system, path = open_system(place)
    return system.info(path)["type"]


def _matching_urls(pattern: str) -> list[str]:
    """Return the URLs that match a glob, each beginning as the glob does.

    fsspec's own names for them may lack the scheme and the host.
    """
    system, path = open_system(pattern)
    parts = pattern.split("/")
    fixed = len(list(takewhile(lambda part: not has_magic(part), parts)))
    start, rest = "/".join(parts[:fixed]), "/".join(parts[fixed:])
    stem = path.removesuffix(rest)
    tails = (match.removeprefix(stem) for match in system.glob(path) if match.startswith(stem))
    return [f"{start}/{x}" for x in tails if not folders.is_passed_over(x.split("/"), rest)]


def open_system(place: str) -> tuple[Any, str]:
    """Return fsspec's file system for a place, and the path within it."""
    if "://" not in place:
        return fsspec.filesystem("file"), place
    # A redirect could lead anywhere, and a cached listing would miss today's files.
    options = {"allow_redirects": False} if is_http(place) else {}
    try:
        return fsspec.url_to_fs(place, use_listings_cache=False, **options)
    except ImportError:
        if extra := _EXTRAS.get(scheme := place.partition("://")[0]):
            detail = f"{scheme}:// needs an extra. In a clone, run: pip install '.[{extra}]'"
            raise Unreachable(detail) from None
        raise


def is_http(place: str) -> bool:
    """Return whether a place is an HTTP or HTTPS URL."""
    return place.startswith(("http://", "https://"))


def _leads_elsewhere(url: str) -> bool:
    """Return whether a URL could escape its root.

    A server may decode percent signs into `..`, and fsspec reads `::` as a chain of file systems.
    """
    path = unquote(url.split("/", 3)[-1])
    return "::" in path or ".." in path.replace("\\", "/").split("/")


def _outside(what: str = "The source") -> NotFound:
    """Return the error for a path outside the roots. It does not reveal whether the file exists."""
    return NotFound(
        f"{what} leads outside ROWWISE_DATA_ROOTS, by its path or through a link. Upload the file "
        "to /v1/datasets, or move it under one of the roots."
    )
