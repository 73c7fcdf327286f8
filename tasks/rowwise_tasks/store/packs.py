"""Writes named arrays to a blob and reads them back, a piece at a time and with no pickle."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rowwise.models.encoder import Array
from rowwise_tasks.store.blobs import BlobReader, BlobWriter
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.store.manifest import Pack, StoredArray


class Pieces(NamedTuple):
    """An array, given as consecutive runs of its rows."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Iterable[Array]


def whole(array: Array) -> Pieces:
    return Pieces(array.dtype.name, array.shape, [array])


def write(database: Database, lease: Lease, arrays: Mapping[str, Pieces]) -> Pack:
    writer, sha256 = BlobWriter(database, lease), hashlib.sha256()
    stored = {}
    for name, (dtype, shape, pieces) in sorted(arrays.items()):
        stored[name] = StoredArray(offset=writer.tell(), dtype=dtype, shape=shape)
        sha256.update(json.dumps([name, dtype, shape]).encode())
        for piece in pieces:
            data = _bytes_of(np.ascontiguousarray(piece, _little_endian(dtype)))
            sha256.update(data)
            writer.write(data)
    writer.finish()
    return Pack(blob_id=writer.id, size=writer.size, sha256=sha256.hexdigest(), arrays=stored)


class PackReader:
    def __init__(self, database: Database, pack: Pack) -> None:
        self._blob, self._arrays = BlobReader(database, pack.blob_id), pack.arrays

    def __call__(self, name: str) -> Array:
        stored = self._arrays[name]
        array = np.empty(stored.shape, _little_endian(stored.dtype))
        self._blob.read_at(stored.offset, _bytes_of(array))
        return array


def _little_endian(dtype: str) -> np.dtype:
    return np.dtype(dtype).newbyteorder("<")


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
