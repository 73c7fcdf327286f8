"""Keeps the old values of weights and slots in a temporary file, while a snapshot is read."""

import errno
import math
import os
import shutil
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array, distinct
from rowwise_tasks.training.model.parts import Part
from rowwise_tasks.training.model.variables import Variables

_SPARE_BYTES = 256 << 20
"""What must stay free on the disk, beside the room for a full copy of the model."""


class _Table(NamedTuple):
    """A table's rows in a stack, which its weights and its slots have in common."""

    stack_index: int
    start: int
    stop: int


class SetAside:
    """The values that the parts of a model had before training changed them.

    Each part has its own region in a sparse file, to which rows are appended as they are about to
    change. The file stays in the system's cache while memory allows, so it is about as fast as
    memory, but only the disk limits its size. One thread adds, and another reads.

    Raises:
        OSError: If the file cannot be made or written, or would leave its disk no room for the
            checkpoint, which SQLite may be writing there.
    """

    def __init__(self, variables: Variables, folder: Path | None) -> None:
        self._parts, self._lock = variables.parts, variables.lock
        sizes = (np.dtype(x.dtype).itemsize * math.prod(x.shape) for x in self._parts.values())
        *offsets, size = accumulate(sizes, initial=0)
        self._offsets = dict(zip(self._parts, offsets, strict=True))
        self._room = shutil.disk_usage(folder or gettempdir()).free - size - _SPARE_BYTES
        self._file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._file.truncate(size)
        self._places = [np.zeros(len(flags), np.int32) for flags in variables.changed]
        """For each row of each stack, its place in its parts' regions, from 1, or else 0."""
        self._counts = Counter[_Table]()
        self._copied: set[str] = set()
        self._mapped: dict[str, Array] = {}

    def add(self, looked_up: Sequence[Array], names: Collection[str]) -> None:
        """Keep what these parts now hold, given each stack's rows that are about to change.

        A part that may change in other rows too is kept whole.
        """
        fresh = [distinct(x[at[x] == 0]) for x, at in zip(looked_up, self._places, strict=True)]
        rows_of: dict[_Table, Array] = {}
        with self._lock:  # Earlier steps may still run. They leave these rows alone.
            for name in names:
                part = self._parts[name]
                if table := _table_of(part):
                    low, high = np.searchsorted(fresh[table.stack_index], table[1:])
                    rows = rows_of[table] = fresh[table.stack_index][low:high]
                    values = part.memory().take(rows - table.start, axis=0)
                    self._write(name, self._counts[table], values)
                elif name not in self._copied:
                    self._write(name, 0, np.atleast_1d(part.memory()))
                    self._copied.add(name)
        for table, rows in rows_of.items():  # Only now, when the reader will find their values.
            first = self._counts[table] + 1
            self._places[table.stack_index][rows] = np.arange(first, first + len(rows))
            self._counts[table] += len(rows)

    def restore(self, name: str, rows: slice | Array, piece: Array) -> None:
        """Overwrite a copy of some of a part's rows with any old values that they have here."""
        if table := _table_of(self._parts[name]):
            places = self._places[table.stack_index][table.start : table.stop][rows]
            if len(changed := np.flatnonzero(places != 0)):
                piece[changed] = self._region(name).take(places[changed] - 1, axis=0)
        elif name in self._copied:
            piece[...] = self._region(name)[rows]

    def close(self) -> None:
        """Delete the file."""
        self._mapped.clear()
        self._file.close()

    def _write(self, name: str, first_row: int, values: Array) -> None:
        row_bytes = values.itemsize * math.prod(values.shape[1:])
        at, left = self._offsets[name] + first_row * row_bytes, values.reshape(-1).view(np.uint8)
        self._room -= len(left)
        if self._room < 0:
            raise OSError(errno.ENOSPC, "The disk needs its free space for the checkpoint")
        while len(left):
            written = os.pwrite(self._file.fileno(), left.data, at)
            at, left = at + written, left[written:]

    def _region(self, name: str) -> Array:
        """Map a part's region into memory, in place of the last part's."""
        if name not in self._mapped:
            part, offset = self._parts[name], self._offsets[name]
            self._mapped = {name: np.memmap(self._file, part.dtype, "r", offset, part.shape or 1)}
        return self._mapped[name]


def _table_of(part: Part) -> _Table | None:
    """Return a part's rows, or None if a step may change all of it."""
    if part.stack_index is None or part.rows is None:
        return None
    return _Table(part.stack_index, part.rows.start, part.rows.stop)
