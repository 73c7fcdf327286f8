"""Prepares a batch's ids on the host, so that the compiled step has fixed shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowwise.settings.models import Architecture
from rowwise.settings.stacks import Stack

Ids = NDArray[np.int32]

# Each size costs one compilation, and padding costs time in every step.
_SIZES = 8
_ALWAYS_FULL = 4096


class Lookup(NamedTuple):
    rows: Ids
    """The distinct rows of a stack that the batch reads, padded with a row past the end."""
    places: Ids
    """For each example and feature, its index in `rows`."""


class Reader(NamedTuple):
    """The features that read one stack."""

    features: tuple[int, ...]
    first_rows: tuple[int, ...]
    stack_rows: int


def reader_of(stack: Stack, architecture: Architecture) -> Reader:
    starts = {member.table: span.start for member, span in stack.spans().items()}
    tables = list(architecture.features.values())
    features = tuple(index for index, table in enumerate(tables) if table in starts)
    return Reader(features, tuple(starts[tables[index]] for index in features), stack.shape[0])


def prepare(ids: Ids, readers: Sequence[Reader]) -> list[Lookup]:
    """One lookup for each reader, from (batch, features) row numbers.

    The padded sizes depend on this batch alone, never on earlier ones, so a restored run
    executes the very programs that an unbroken one does.
    """
    # A table's embeddings and biases have equal readers, and share the work.
    found = {
        reader: _distinct(ids[:, reader.features] + np.array(reader.first_rows, np.int32))
        for reader in set(readers)
    }
    most = {reader: min(found[reader].places.size, reader.stack_rows) for reader in found}
    large = [reader for reader in found if most[reader] > _ALWAYS_FULL]
    # One fill level for all stacks, or their sizes would multiply into many programs.
    level = max((_ceil(_SIZES * len(found[r].rows), most[r]) for r in large), default=_SIZES)
    for reader, (rows, places) in found.items():
        size = _ceil(most[reader] * level, _SIZES) if reader in large else most[reader]
        padded = np.full(size, reader.stack_rows, np.int32)
        padded[: len(rows)] = rows
        found[reader] = Lookup(padded, places)
    return [found[reader] for reader in readers]


def _distinct(ids: Ids) -> Lookup:
    # Sorting (id, position) packed in one word takes half the time of `np.unique`'s argsort.
    packed = np.sort(ids.ravel().astype(np.int64) << 32 | np.arange(ids.size))
    ordered = (packed >> 32).astype(np.int32)
    is_new = np.ones(ids.size, bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    places = np.empty(ids.size, np.int32)
    places[packed & 0xFFFFFFFF] = np.cumsum(is_new, dtype=np.int32) - 1
    return Lookup(ordered[is_new], places.reshape(ids.shape))


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
