"""Caches prepared data on this machine. Any entry may be deleted, and is then made again."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from rowwise_tasks.data.progress import Progress

_VERSION = 6
"""Part of every key. Raise it when the same files and settings would give other cached values."""
_SOURCES = "datasets.json"
_UNUSED_SECONDS = 7 * 86400
_WAIT_SECONDS = 0.2


class Cache:
    """Folders of prepared data by key, shared by the processes of one machine."""

    def __init__(self, home: Path) -> None:
        self._root = home / "cache"
        self._locks = home / "locks"

    def folder(
        self, key: Any, dataset_ids: list[str], fill: Callable[[Path], None], progress: Progress
    ) -> Path:
        """Return the folder for a key, and make it first if it is not cached.

        A folder appears only once it is complete.

        Args:
            key: Any JSON value that determines the folder's contents.
            dataset_ids: The uploads that it is made from. It is pruned once one of them is deleted.
            fill: Writes the contents into an empty folder.
            progress: Is called while another process holds the lock.
        """
        name = hashlib.sha256(json.dumps([_VERSION, key], sort_keys=True).encode()).hexdigest()
        entry = self._root / name[:32]
        while not entry.exists():
            self._locks.mkdir(parents=True, exist_ok=True)
            try:
                with self._lock(entry).acquire(_WAIT_SECONDS):
                    if not entry.exists():
                        self._make(entry, dataset_ids, fill)
            except Timeout:
                progress("waiting while another job prepares its data", 0)
        os.utime(entry)
        return entry

    def prune(self, existing: Callable[[Collection[str]], bool]) -> None:
        """Remove entries whose data sets are gone, those long unused, and abandoned drafts."""
        for entry in self._root.glob("*"):
            self._locks.mkdir(exist_ok=True)
            # Another process may be making it, or pruning too.
            with suppress(Timeout, FileNotFoundError), self._lock(entry).acquire(0):
                if not entry.suffix and (entry / _SOURCES).exists():
                    is_recent = time.time() - entry.stat().st_mtime < _UNUSED_SECONDS
                    if is_recent and existing(json.loads((entry / _SOURCES).read_text())):
                        continue
                    # Rename it first, so that no trainer finds it half deleted.
                    entry = entry.rename(entry.with_suffix(".gone"))
                shutil.rmtree(entry)

    def _make(self, entry: Path, dataset_ids: list[str], fill: Callable[[Path], None]) -> None:
        draft = entry.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)  # A killed trainer may have left one.
        draft.mkdir(parents=True)
        try:
            fill(draft)
            (draft / _SOURCES).write_text(json.dumps(dataset_ids))
            for file in draft.iterdir():  # Or a power cut could leave an entry of damaged files.
                with file.open("rb") as written:
                    os.fsync(written)
            draft.rename(entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _lock(self, entry: Path) -> BaseFileLock:
        """Return an entry's lock. Entries share a few, as a lock file cannot safely be removed."""
        return FileLock(self._locks / entry.name[:2])
