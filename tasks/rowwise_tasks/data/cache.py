"""Folders of prepared data on this machine. Any may be deleted: it is made again from SQL."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

_VERSION = 1
"""Raise it when the same files and settings would give other cached values."""
_SOURCES = "datasets.json"
_UNUSED_SECONDS = 7 * 86400
_UNFINISHED_SECONDS = 86400


class Cache:
    def __init__(self, home: Path) -> None:
        self._root = home / "cache"

    def folder(self, key: Any, dataset_ids: list[str], fill: Callable[[Path], None]) -> Path:
        """The entry for a JSON key. If there is none, `fill` makes it, and it appears whole."""
        name = hashlib.sha256(json.dumps([_VERSION, key], sort_keys=True).encode()).hexdigest()
        entry = self._root / name[:32]
        if not entry.exists():
            self._root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._root) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                fill(draft)
                (draft / _SOURCES).write_text(json.dumps(dataset_ids))
                try:
                    draft.rename(entry)
                except OSError:
                    if not entry.exists():  # Otherwise another trainer was quicker.
                        raise
        entry.touch()
        return entry

    def prune(self, existing: Callable[[Collection[str]], bool]) -> None:
        """Remove entries whose data sets are gone, those long unused, and abandoned drafts."""
        for entry in self._root.glob("*"):
            try:
                age = time.time() - entry.stat().st_mtime
                if (entry / _SOURCES).exists():
                    sources = json.loads((entry / _SOURCES).read_text())
                    stale = age > _UNUSED_SECONDS or not existing(sources)
                else:
                    stale = age > _UNFINISHED_SECONDS
                if stale:
                    # Renamed first, so that no trainer finds half an entry.
                    shutil.rmtree(entry.rename(entry.with_suffix(".gone")))
            except FileNotFoundError:
                continue  # Another process is pruning too.
