"""Computes a checkpoint's digest, which tells whether two checkpoints have the same arrays.

This is a stored format. Read `docs/architecture.md` before changing it.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from rowwise.arrays import Array, distinct, power_of_two_below

_WORDS_A_BLOCK = 128
_SEED = b"rowwise"


class Digest:
    """The digest of version 1, which is a SHA-256 of all the arrays' bytes.

    The arrays must pass through `of` in the order of their names. After `finish`, it is ready for
    the run's next checkpoint.
    """

    version = 1

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()

    def rows_to_read(self, name: str, shape: tuple[int, ...], changed: Array) -> Array | None:
        """Return the rows of an array that `of` needs if only these changed, or None for all."""
        return None

    def of(
        self,
        name: str,
        dtype: str,
        shape: tuple[int, ...],
        pieces: Iterable[Array],
        rows: Array | None = None,
    ) -> Iterator[Array]:
        """Yield an array's pieces in their stored form, and hash them on the way.

        Args:
            name: The array's name.
            dtype: Its type.
            shape: Its whole shape.
            pieces: Consecutive runs of its rows.
            rows: The result of `rows_to_read`, if the pieces hold only those rows.
        """
        self._sha256.update(json.dumps([name, dtype, shape]).encode())
        stored = (np.ascontiguousarray(piece, little_endian(dtype)) for piece in pieces)
        yield from self._hashed(name, shape, stored, rows)

    def finish(self) -> str:
        """Return the hash of all that has passed through since the last call, in hexadecimal."""
        finished, self._sha256 = self._sha256, hashlib.sha256()
        return finished.hexdigest()

    def _hashed(
        self, name: str, shape: tuple[int, ...], pieces: Iterable[Array], rows: Array | None
    ) -> Iterator[Array]:
        for piece in pieces:
            self._sha256.update(bytes_of(piece))
            yield piece


class BlockDigest(Digest):
    """The digest of version 2, which is a SHA-256 of a checksum for each small block of rows.

    It remembers the checksums, so that a later checkpoint reads only the blocks that changed.
    """

    version = 2

    def __init__(self) -> None:
        super().__init__()
        self._checksums: dict[str, Array] = {}

    def rows_to_read(self, name: str, shape: tuple[int, ...], changed: Array) -> Array | None:
        if name not in self._checksums:
            return None
        size = _rows_per_block(shape)
        rows = (distinct(changed // size)[:, None] * size + np.arange(size)).ravel()
        return rows[rows < shape[0]].astype(np.int32)

    def _hashed(
        self, name: str, shape: tuple[int, ...], pieces: Iterable[Array], rows: Array | None
    ) -> Iterator[Array]:
        size = _rows_per_block(shape)
        words = max(1, size * math.prod(shape[1:]))
        found, left = [], np.empty(0, "<u4")
        for piece in pieces:
            given = piece.reshape(-1).view("<u4")
            given = np.concatenate([left, given]) if len(left) else given
            whole, left = np.split(given, [len(given) - len(given) % words])
            found.append(_checksums(whole, words))
            yield piece
        found.append(_checksums(np.pad(left, (0, -len(left) % words)), words))
        if rows is None:
            self._checksums[name] = np.concatenate(found)
        else:
            self._checksums[name][rows[::size] // size] = np.concatenate(found)
        self._sha256.update(bytes_of(self._checksums[name]))


VERSIONS = {kind.version: kind for kind in (Digest, BlockDigest)}


def little_endian(dtype: str) -> np.dtype:
    """Return a type as it is stored."""
    return np.dtype(dtype).newbyteorder("<")


def bytes_of(array: Array) -> memoryview:
    """Return a contiguous array's bytes, without copying them."""
    return array.reshape(-1).view(np.uint8).data


def _rows_per_block(shape: tuple[int, ...]) -> int:
    return power_of_two_below(_WORDS_A_BLOCK // max(1, math.prod(shape[1:])))


def _checksums(words: Array, size: int) -> Array:
    """Return the multilinear hash of each block of `size` words, modulo 2**64."""
    return np.einsum("bw,w->b", words.reshape(-1, size), _factors(size), dtype="<u8")


@cache
def _factors(count: int) -> Array:
    return np.frombuffer(hashlib.shake_128(_SEED).digest(8 * count), "<u8")
