"""Incremental checkpoints: a full copy of the weights and slots, plus the rows changed since."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.store import packs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Delta, Manifest
from rowwise_tasks.store.packs import PackReader, Pieces


def write(
    database: Database,
    lease: Lease,
    arrays: Mapping[str, Pieces],
    changed: Mapping[str, Array],
    base_iterations: int,
) -> Delta:
    """Store a delta over a full copy, and return its description.

    Every row is read all the same, so that the digest is that of a full copy.

    Args:
        database: Where to store it.
        lease: The lease of the attempt that writes.
        arrays: All weights and slots, in the order of their names.
        changed: For some of the arrays, the sorted numbers of the only rows to store. The other
            arrays are stored whole.
        base_iterations: The step of the full copy.
    """
    digest, stored, rows_of = packs.Digest(), {}, {}
    for name, array in arrays.items():
        pieces = digest.of(name, array)
        if (rows := changed.get(name)) is None:
            stored[name] = array._replace(pieces=pieces)
            continue
        stored[name] = Pieces(
            array.dtype, (len(rows), *array.shape[1:]), _selected_rows(pieces, rows)
        )
        # A variable shares these with its slots, which are named `<variable>:<slot>`.
        rows_of[name] = "rows:" + re.sub(r":\w+$", "", name)
        stored[rows_of[name]] = packs.whole(rows)
    pack = packs.write(database, lease, stored)
    return Delta(base_iterations=base_iterations, digest=digest.hex(), pack=pack, rows=rows_of)


def _selected_rows(pieces: Iterable[Array], rows: Array) -> Iterator[Array]:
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
