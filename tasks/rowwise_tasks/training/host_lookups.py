"""Finds a batch's distinct rows on the host, by sorting.

TensorFlow's replicas must agree on the rows before a step, and parameter servers must route them.
A CPU gains from it too if the batch is large: its step then has no work to do for the repeats.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rowwise.backends.portable import Tensor, Variable
from rowwise.embedding import lookups
from rowwise.embedding.lookups import Lookup, Reader
from rowwise.models.numbers import Array
from rowwise_tasks.data.batches import Bags, Batch
from rowwise_tasks.training.computation import BagLookup, Found
from rowwise_tasks.training.reads import padded_bags, room_for
from rowwise_tasks.training.runtimes.padding import NO_ROW, padded
from rowwise_tasks.training.variables import Variables


class HostLookups:
    """The step's `Lookups` on the host. Its `ids` are the arrays of each reader's lookup."""

    state: Sequence[Variable] = ()

    def __init__(self, variables: Variables, readers: Sequence[Reader]) -> None:
        self._changed, self._readers = variables.changed, readers
        self._distinct = list(dict.fromkeys(readers))

    def prepare(self, batch: Batch) -> list[Array]:
        return [array for lookup in prepare(batch, self._distinct) for array in lookup]

    def to_train(self, ids: Sequence[Tensor]) -> list[Found]:
        size = len(ids) // len(self._distinct)
        kind = Lookup if size == len(Lookup._fields) else BagLookup
        found = {r: kind(*ids[size * i : size * (i + 1)]) for i, r in enumerate(self._distinct)}
        return [found[reader] for reader in self._readers]

    to_score = to_train

    def rows_of(self, ids: Sequence[Array]) -> list[Array]:
        return [lookup.rows for lookup in self.to_train(ids)]

    def note_step(self, ids: Sequence[Array]) -> None:
        for changed, rows in zip(self._changed, self.rows_of(ids), strict=True):
            changed[rows] = True

    def update_marks(self) -> None:
        """`note_step` has done it."""


def prepare(batch: Batch, readers: Sequence[Reader]) -> Sequence[Found]:
    """One lookup for each reader. Its distinct rows are sorted, and padded with the stack's end."""
    if not isinstance(batch.ids, Bags):
        return lookups.prepare(batch.ids, readers)
    found = {}
    for reader, (rows, weights, bags) in padded_bags(batch.ids, readers).items():
        distinct, places = np.unique(rows[rows != NO_ROW], return_inverse=True)
        distinct = padded(distinct, min(len(rows), reader.stack_rows), reader.stack_rows)
        found[reader] = BagLookup(distinct, padded(places, len(rows), 0, np.int32), weights, bags)
    return [found[reader] for reader in readers]


def divided_bags(
    found: Sequence[Any], readers: Sequence[Reader], examples: int, count: int
) -> list[list[BagLookup]]:
    """For each stack, the lookups of `count` equal runs of the examples, over the same rows."""
    bags_a_run = [-(-examples // count) * len(reader.features) for reader in readers]
    places = [
        [
            np.flatnonzero((f.bags // bags == run) & (f.bags < examples * len(reader.features)))
            for run in range(count)
        ]
        for f, reader, bags in zip(found, readers, bags_a_run, strict=True)
    ]
    room = room_for(
        max(-(-len(own) // n) for runs, n in zip(places, bags_a_run, strict=True) for own in runs)
    )
    return [
        [
            BagLookup(
                f.rows,
                padded(f.places[own], room * bags),
                padded(f.weights[own], room * bags),
                padded(f.bags[own] % bags, room * bags, bags),
            )
            for own in runs
        ]
        for f, runs, bags in zip(found, places, bags_a_run, strict=True)
    ]
