"""Lays out the ids of a batch for each stack of tables, on the host. It looks for no repeats."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rowwise.embedding.lookups import Reader
from rowwise.models.numbers import Array
from rowwise_tasks.data.batches import Bags
from rowwise_tasks.training.runtimes.padding import NO_ROW, padded


class Reads(NamedTuple):
    """Bags of a stack's rows, feature by feature. A single id is a bag of one."""

    rows: Array
    weights: Array
    starts: Array
    """Where each bag starts in `rows`, and then the end."""
    shape: tuple[int, int]
    """The number of examples and of features."""

    def bags(self) -> Array:
        """Each position's bag, counted by example first."""
        places = _counting(self.shape[0] * self.shape[1]).reshape(self.shape).T.ravel()
        return np.repeat(places, np.diff(self.starts))


class PaddedBags(NamedTuple):
    """A batch's bags of one stack, at one of a few lengths.

    Padding is the row `NO_ROW`, with no weight, in a bag past the last.
    """

    rows: Array
    weights: Array
    bags: Array
    """For each id, its example times the number of features, plus its feature."""


def reads_of(ids: Array | Bags, reader: Reader) -> Reads:
    features, first_rows = list(reader.features), np.array(reader.first_rows, np.int32)
    if not isinstance(ids, Bags):
        rows = (ids.T[features] + first_rows[:, None]).ravel()
        starts = _counting(len(rows) + 1)
        return Reads(rows, np.ones(len(rows), np.float32), starts, (len(ids), len(features)))
    ends = np.cumsum(ids.lengths.sum(axis=1))[:-1]
    each_ids, each_weights = np.split(ids.ids, ends), np.split(ids.weights, ends)
    return Reads(
        np.concatenate(
            [each_ids[f] + first for f, first in zip(features, first_rows, strict=True)]
        ),
        np.concatenate([each_weights[f] for f in features]),
        np.cumsum(np.append(0, ids.lengths[features]), dtype=np.int32),
        (ids.lengths.shape[1], len(features)),
    )


def padded_bags(ids: Bags, readers: Sequence[Reader]) -> dict[Reader, PaddedBags]:
    """The bags of each distinct reader.

    Their lengths depend on this batch alone, never on earlier ones, so a restored run executes
    the very programs that an unbroken one does.
    """
    reads = {reader: reads_of(ids, reader) for reader in dict.fromkeys(readers)}
    # One number of ids a bag for all stacks, or their sizes would multiply into many programs.
    room = room_for(max(-(-len(each.rows) // (len(each.starts) - 1)) for each in reads.values()))
    found = {}
    for reader, each in reads.items():
        count = len(each.starts) - 1
        found[reader] = PaddedBags(
            padded(each.rows, room * count, NO_ROW, np.int32),
            padded(each.weights, room * count, 0, np.float32),
            padded(each.bags(), room * count, count, np.int32),
        )
    return found


def room_for(ids_a_bag: int) -> int:
    """The first power of two that holds them."""
    return 1 << max(0, ids_a_bag - 1).bit_length()


@lru_cache(maxsize=16)
def _counting(size: int) -> Array:
    return np.arange(size, dtype=np.int32)
