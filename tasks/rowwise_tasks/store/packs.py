"""Writes named arrays to a blob and reads them back, a piece at a time and with no pickle."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.store.blobs import CHUNK_SIZE, BlobReader, BlobWriter
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.digests import Digest, bytes_of, little_endian
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Pack, StoredArray


class Pieces(NamedTuple):
    """An array, given as consecutive runs of its rows so that it need not be in memory at once."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Iterable[Array]


def whole(array: Array) -> Pieces:
    """Wrap an array as a single piece."""
    return Pieces(array.dtype.name, array.shape, [array])


def write(
    database: Database, lease: Lease, arrays: Mapping[str, Pieces], digest: Digest | None = None
) -> Pack:
    """Store arrays in a new blob, in the order of their names, and return their pack.

    The pack's hash is a plain SHA-256, unless another `digest` is given.
    """
    writer, digest, stored = BlobWriter(database, lease), digest or Digest(), {}
    for name, array in sorted(arrays.items()):
        stored[name] = StoredArray(offset=writer.tell(), dtype=array.dtype, shape=array.shape)
        for piece in digest.of(name, *array):
            writer.write(bytes_of(piece))
    writer.finish()
    return Pack(blob_id=writer.id, size=writer.size, sha256=digest.finish(), arrays=stored)


def write_whole(database: Database, lease: Lease, arrays: Mapping[str, Array]) -> Pack:
    """Store arrays that are wholly in memory, as `write` does."""
    return write(database, lease, {name: whole(array) for name, array in arrays.items()})


class PackReader:
    """Reads the arrays of a pack by name."""

    def __init__(self, database: Database, pack: Pack) -> None:
        self._blob, self._arrays = BlobReader(database, pack.blob_id), pack.arrays

    def __call__(self, name: str, out: Array | None = None) -> Array:
        """Return an array. Given `out`, fill that, so that a table is never held twice."""
        stored = self._arrays[name]
        array = np.empty(stored.shape, little_endian(stored.dtype)) if out is None else out
        if (array.shape, array.dtype) != (stored.shape, little_endian(stored.dtype)):
            raise ValueError(f"{name} is stored as {stored.dtype} {stored.shape}.")
        self._blob.read_at(stored.offset, bytes_of(array))
        return array

    def pieces(self, name: str) -> Iterator[Array]:
        """Yield an array in runs of rows, of about a chunk each."""
        stored = self._arrays[name]
        (rows, *row), dtype = stored.shape, little_endian(stored.dtype)
        row_bytes = dtype.itemsize * math.prod(row)
        count = max(1, CHUNK_SIZE // row_bytes)
        for start in range(0, rows, count):
            piece = np.empty((min(count, rows - start), *row), dtype)
            self._blob.read_at(stored.offset + start * row_bytes, bytes_of(piece))
            yield piece
