"""Snapshots of one step's weights and slots, which a thread reads while training goes on.

On the host, the tables are not copied. Before a step, the trainer sets aside the old values of the
rows that it is about to change, and the reader lays those over what it finds in a table. From a
device, what the checkpoint needs is copied to the host before training goes on.

Each kind has the method `slices`, which yields a part's value in slices of rows. It can read each
part once.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.store.deltas import selected_rows
from rowwise_tasks.training.model.parts import DeviceTable, rows_per_slice
from rowwise_tasks.training.model.set_aside import SetAside
from rowwise_tasks.training.model.variables import Variables

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """What a snapshot is to hold, and where it may keep it. By default it holds everything."""

    rows: Mapping[str, Array] = {}
    """For some of the tables' parts, the sorted numbers of the only rows that will be read."""
    scratch: Path | None = None
    """A folder for temporary files."""


class _Closable:
    """A snapshot for which training can wait.

    Attributes:
        seconds_waited: How long it has waited.
    """

    def __init__(self) -> None:
        self.seconds_waited, self._closed = 0.0, threading.Event()

    def wait(self) -> None:
        """Block until the snapshot is closed."""
        began = time.monotonic()
        self._closed.wait()
        self.seconds_waited += time.monotonic() - began

    def close(self) -> None:
        """Mark the snapshot as read, which lets training go on if it is waiting."""
        self._closed.set()


class Snapshot(_Closable):
    """A copy-on-write snapshot of variables in the host's memory.

    If the disk cannot take the old values, training waits for the reader.
    """

    def __init__(self, variables: Variables, wanted: Wanted) -> None:
        super().__init__()
        self._variables, self._parts, self._wanted = variables, variables.parts, wanted
        self._unread = set(self._parts)
        self._aside: SetAside | None = None
        self._in_use = threading.Lock()

    def set_aside(self, looked_up: Sequence[Array]) -> bool:
        """Keep the old values of the rows that the next steps will change, given for each stack.

        It returns False once the snapshot is closed, and need not be called again.
        """
        try:
            with self._in_use:
                if not self._closed.is_set():
                    self._aside = self._aside or SetAside(self._variables, self._wanted.scratch)
                    self._aside.add(looked_up, self._unread.copy())
        except OSError as error:
            log.warning("Training waits for the checkpoint, as no rows can be set aside: %s", error)
            self.wait()
        return not self._closed.is_set()

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's wanted rows."""
        part, wanted = self._parts[name], self._wanted.rows.get(name)
        total = (part.shape or (1,))[0] if wanted is None else len(wanted)
        for start in range(0, total, count := rows_per_slice(part.shape)):
            rows = slice(start, start + count) if wanted is None else wanted[start : start + count]
            with self._variables.lock:
                whole = np.atleast_1d(part.memory())
                piece = whole[rows].copy() if isinstance(rows, slice) else whole.take(rows, axis=0)
                del whole  # Or the next step would copy the variable.
            # Whatever a step changed before that copy was done has been set aside by now.
            if self._aside:
                self._aside.restore(name, rows, piece)
            yield piece
        self._unread.discard(name)

    def close(self) -> None:
        with self._in_use:
            super().close()
            aside, self._aside = self._aside, None
        if aside:
            aside.close()


class HostCopy:
    """The snapshot of variables on a device. Training waits only while they are fetched."""

    seconds_waited = 0.0

    def __init__(self, variables: Variables, wanted: Wanted) -> None:
        self._values = {
            name: DeviceTable(part, variables.devices)[wanted.rows[name]]
            if name in wanted.rows
            else variables.fetch(part)
            for name, part in variables.parts.items()
        }

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's wanted rows."""
        values = np.atleast_1d(self._values.pop(name))
        count = rows_per_slice(values.shape)
        yield from np.split(values, range(count, len(values), count))

    def close(self) -> None:
        """Free the copied values."""
        self._values.clear()


class BlockingSnapshot(_Closable):
    """A snapshot that copies nothing, and instead makes training wait until it has been read.

    Whatever would change the variables must call `wait` first.
    """

    def __init__(self, slices: Callable[[str], Iterator[Array]], wanted: Wanted) -> None:
        super().__init__()
        self._slices, self._rows = slices, wanted.rows

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's wanted rows. All its rows are read to find them."""
        pieces = self._slices(name)
        return selected_rows(pieces, self._rows[name]) if name in self._rows else pieces


AnySnapshot = Snapshot | HostCopy | BlockingSnapshot
EVERYTHING = Wanted()
