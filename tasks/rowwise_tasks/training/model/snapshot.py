"""Snapshots of one step's weights and slots, which a thread reads while training goes on.

On the host, the tables are not copied. Before a step, the trainer sets aside the old values of the
rows that it is about to change, and the reader lays those over what it finds in a table. From a
device, what the checkpoint needs is copied to the host before training goes on.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array, distinct
from rowwise_tasks.training.model.parts import DeviceTable, Part, rows_per_slice
from rowwise_tasks.training.model.variables import Variables, new_row_flags
from rowwise_tasks.validation import memory


class Changes(NamedTuple):
    """How the variables differ from an earlier full copy."""

    rows: Mapping[str, Array]
    """For each part that changes only in looked-up rows, the sorted rows that may differ."""
    earlier: Callable[[str], Iterator[Array]]
    """A function that reads a part of that full copy, in slices of rows."""


class Snapshot:
    """A copy-on-write snapshot of variables in the host's memory.

    The old values that it sets aside stay within `memory.SET_ASIDE_BYTES`. Past that, training
    waits for the reader.
    """

    def __init__(self, variables: Variables) -> None:
        self._variables, self._parts = variables, variables.parts
        self.seconds_waited = 0.0
        self._closed = threading.Event()
        self._is_aside = new_row_flags(variables.stacks)
        self._copies: dict[str, Array] = {}
        self._has_copied = False
        self._aside: dict[str, list[tuple[Array, Array]]] = {name: [] for name in self._parts}
        """For each part still to be read: sorted rows, and their old values."""
        self._bytes_aside = dict.fromkeys(self._parts, 0)

    def set_aside(self, looked_up: Sequence[Array]) -> bool:
        """Keep the old values of the rows that the next steps will change, given for each stack.

        It returns False once the snapshot is closed, and need not be called again.
        """
        if self._closed.is_set():
            return False
        fresh = [
            distinct(rows[~is_aside[rows]])
            for rows, is_aside in zip(looked_up, self._is_aside, strict=True)
        ]
        unread = self._aside.copy()
        wanted = {name: self._rows_to_keep(self._parts[name], fresh) for name in unread}
        for name, rows in wanted.items():
            self._bytes_aside[name] += _bytes_of(self._parts[name], rows, self._has_copied)
        if sum(self._bytes_aside[name] for name in unread) > memory.SET_ASIDE_BYTES:
            began = time.monotonic()
            self._closed.wait()
            self.seconds_waited = time.monotonic() - began
            return False
        with self._variables.lock:  # Earlier steps may still run. They leave these rows alone.
            for name, rows in wanted.items():
                if rows is not None:
                    unread[name].append((rows, self._parts[name].memory().take(rows, axis=0)))
                elif not self._has_copied:
                    self._copies[name] = self._parts[name].memory().copy()
        self._has_copied = True
        for rows, is_aside in zip(fresh, self._is_aside, strict=True):
            is_aside[rows] = True
        return True

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's value in slices of rows. Each part can be read once."""
        part = self._parts[name]
        rows, count = (part.shape or (1,))[0], rows_per_slice(part.shape)
        for start in range(0, rows, count):
            span = slice(start, start + count)
            with self._variables.lock:
                piece = np.atleast_1d(part.memory())[span].copy()
            # Whatever a step changed before that copy was done has been set aside by now.
            if name in self._copies:
                piece = np.atleast_1d(self._copies[name])[span]
            for changed, values in self._aside[name].copy():
                low, high = np.searchsorted(changed, (start, start + count))
                piece[changed[low:high] - start] = values[low:high]
            yield piece
        del self._aside[name]
        self._copies.pop(name, None)

    def close(self) -> None:
        """Mark the snapshot as read, which releases training if it is waiting."""
        self._closed.set()

    @staticmethod
    def _rows_to_keep(part: Part, fresh: Sequence[Array]) -> Array | None:
        """Return which of these rows are in a part, counted from its first row.

        The result is None if a step may change all of the part.
        """
        if part.stack_index is None or part.rows is None:
            return None
        rows = fresh[part.stack_index]
        low, high = np.searchsorted(rows, (part.rows.start, part.rows.stop))
        return rows[low:high] - part.rows.start


class HostCopy:
    """The snapshot of variables on a device. Training waits only while they are fetched.

    Given `changes`, it fetches only the rows that changed. A digest covers every row, so the
    reader gets the others from the earlier copy.
    """

    seconds_waited = 0.0

    def __init__(self, variables: Variables, changes: Changes | None = None) -> None:
        self._changes, rows = changes, changes.rows if changes else {}
        self._values = {
            name: DeviceTable(part, variables.devices)[rows[name]]
            if name in rows
            else variables.fetch(part)
            for name, part in variables.parts.items()
        }

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's value in slices of rows. Each part can be read once."""
        values = np.atleast_1d(self._values.pop(name))
        if self._changes is None or name not in self._changes.rows:
            count = rows_per_slice(values.shape)
            yield from np.split(values, range(count, len(values), count))
            return
        rows, start = self._changes.rows[name], 0
        for piece in self._changes.earlier(name):
            low, high = np.searchsorted(rows, (start, start + len(piece)))
            piece[rows[low:high] - start] = values[low:high]
            start += len(piece)
            yield piece

    def close(self) -> None:
        """Free the copied values."""
        self._values.clear()


class BlockingSnapshot:
    """A snapshot that copies nothing, and instead makes training wait until it has been read.

    Whatever would change the variables must call `wait` first.
    """

    def __init__(self, slices: Callable[[str], Iterator[Array]]) -> None:
        self.slices, self.seconds_waited = slices, 0.0
        self._closed = threading.Event()

    def wait(self) -> None:
        """Block until the snapshot is closed."""
        began = time.monotonic()
        self._closed.wait()
        self.seconds_waited += time.monotonic() - began

    def close(self) -> None:
        """Mark the snapshot as read, which lets training go on."""
        self._closed.set()


AnySnapshot = Snapshot | HostCopy | BlockingSnapshot


def _bytes_of(part: Part, rows: Array | None, has_copied: bool) -> int:
    if rows is None:
        return 0 if has_copied else 4 * math.prod(part.shape)
    return 4 * len(rows) * (1 + math.prod(part.shape[1:]))
