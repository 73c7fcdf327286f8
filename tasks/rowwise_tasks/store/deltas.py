"""Incremental checkpoints: a full copy of the weights and slots, plus the rows changed since."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.store import packs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.digests import Digest
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Delta, Manifest
from rowwise_tasks.store.packs import PackReader, Pieces


class Changes(NamedTuple):
    """What a delta stores of the arrays that change only in the rows that were looked up."""

    changed: Mapping[str, Array]
    """For each of those arrays, the sorted numbers of the rows to store."""
    read: Mapping[str, Array]
    """The sorted rows that the digest needs, which include those. It needs all of other arrays."""

    @classmethod
    def of(
        cls, changed: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]], digest: Digest
    ) -> "Changes":
        """Ask a digest which rows it needs, given those that changed and the arrays' shapes."""
        read = {name: digest.rows_to_read(name, shapes[name], x) for name, x in changed.items()}
        return cls(changed, {name: rows for name, rows in read.items() if rows is not None})


def write(
    database: Database,
    lease: Lease,
    arrays: Mapping[str, Pieces],
    changes: Changes,
    digest: Digest,
    base_iterations: int,
) -> Delta:
    """Store a delta over a full copy, and return its description.

    Args:
        database: Where to store it.
        lease: The lease of the attempt that writes.
        arrays: All weights and slots. Those in `changes.read` bring only those rows.
        changes: The rows to store. Any other array is stored whole.
        digest: The run's digest.
        base_iterations: The step of the full copy.
    """
    stored, rows_of = {}, {}
    for name, array in arrays.items():
        pieces = digest.of(name, *array, read := changes.read.get(name))
        if (rows := changes.changed.get(name)) is None:
            stored[name] = array._replace(pieces=pieces)
            continue
        places = rows if read is None else np.searchsorted(read, rows)
        shape = len(rows), *array.shape[1:]
        stored[name] = Pieces(array.dtype, shape, selected_rows(pieces, places))
        # A variable shares these with its slots, which are named `<variable>:<slot>`.
        rows_of[name] = "rows:" + re.sub(r":\w+$", "", name)
        stored[rows_of[name]] = packs.whole(rows)
    pack = packs.write(database, lease, stored)
    return Delta(base_iterations=base_iterations, digest=digest.finish(), pack=pack, rows=rows_of)


def selected_rows(pieces: Iterable[Array], rows: Array) -> Iterator[Array]:
    """Yield some rows of an array that comes in pieces. Their numbers must be sorted."""
    start = 0
    for piece in pieces:
        low, high = np.searchsorted(rows, (start, start + len(piece)))
        yield piece.take(rows[low:high] - start, axis=0)
        start += len(piece)


class VariableReader:
    """Reads a checkpoint's arrays with any delta applied, quickest in the order of names."""

    def __init__(self, database: Database, manifest: Manifest) -> None:
        self._base, self._delta = PackReader(database, manifest.variables), manifest.delta
        if self._delta:
            # Each keeps the chunk that it read last.
            self._values, self._rows = (PackReader(database, self._delta.pack) for _ in range(2))

    def __call__(self, name: str, out: Array | None = None) -> Array:
        """Return the array with this name, read into `out` if that is given."""
        if not self._delta:
            return self._base(name, out)
        if name not in self._delta.rows:
            return self._values(name, out)
        array = self._base(name, out)
        for rows, values in self._changes(name):
            array[rows] = values
        return array

    def runs(self, name: str) -> Iterator[tuple[Array, Array]]:
        """Yield an array's row numbers and values, a chunk at a time.

        A row that the delta changes comes twice, and its later value counts.
        """
        if not self._delta or name in self._delta.rows:
            start = 0
            for piece in self._base.pieces(name):
                yield np.arange(start, start := start + len(piece)), piece
        if self._delta:
            yield from self._changes(name)

    def _changes(self, name: str) -> Iterator[tuple[Array, Array]]:
        rows, start = self.changed_rows(name), 0
        for piece in self._values.pieces(name):
            yield rows[start : (start := start + len(piece))], piece

    def changed_rows(self, name: str) -> Array:
        """Return the numbers of the rows in which an array may differ from the full copy."""
        if not self._delta:
            return np.empty(0, np.int32)
        if name not in self._delta.rows:
            return np.arange(self._delta.pack.arrays[name].shape[0])
        return self._rows(self._delta.rows[name])
