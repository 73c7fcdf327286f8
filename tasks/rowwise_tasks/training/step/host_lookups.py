"""Finds a batch's distinct rows on the host, by sorting.

TensorFlow's replicas must agree on the rows before a step, and parameter servers must route them.
A CPU gains from it too if the batch is large: its step then has no work to do for the repeats.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rowwise.arrays import Array, distinct_with_inverse, power_of_two_above
from rowwise.backends.portable import Tensor, Variable
from rowwise.encoding.bags import Bags
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.stacks import Reader
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.padding import NO_ROW, padded
from rowwise_tasks.training.step.lookups import AnyLookup, BagLookup, Lookup
from rowwise_tasks.training.step.stack_ids import padded_lookups

# Each size costs one compilation, and padding costs time in every step.
_SIZES = 8
_ALWAYS_FULL = 4096


class HostLookups:
    """The step's `LookupFinder` on the host. Its `ids` are the arrays of each reader's lookup."""

    state: Sequence[Variable] = ()

    def __init__(self, variables: Variables, readers: Sequence[Reader]) -> None:
        self._changed, self._readers = variables.changed, readers
        self._distinct = list(dict.fromkeys(readers))

    def prepare(self, batch: Batch) -> list[Array]:
        return [array for lookup in prepare(batch, self._distinct) for array in lookup]

    def to_train(self, ids: Sequence[Tensor]) -> list[AnyLookup]:
        size = len(ids) // len(self._distinct)
        kind = Lookup if size == len(Lookup._fields) else BagLookup
        lookups = {r: kind(*ids[size * i : size * (i + 1)]) for i, r in enumerate(self._distinct)}
        return [lookups[reader] for reader in self._readers]

    to_score = to_train

    def rows_of(self, ids: Sequence[Array]) -> list[Array]:
        return [lookup.rows for lookup in self.to_train(ids)]

    def note_step(self, ids: Sequence[Array]) -> None:
        for changed, rows in zip(self._changed, self.rows_of(ids), strict=True):
            changed[rows] = True

    def update_marks(self) -> None:
        """Do nothing, since `note_step` has marked the rows already."""


def prepare(batch: Batch, readers: Sequence[Reader]) -> Sequence[AnyLookup]:
    """Return a lookup for each reader.

    Its distinct rows are sorted, and padded with the row past the stack's end.
    """
    if not isinstance(batch.ids, Bags):
        return _single_id_lookups(batch.ids, readers)
    lookups = {}
    for reader, (rows, _, weights, bags) in padded_lookups(batch.ids, readers).items():
        distinct, places = distinct_with_inverse(rows[rows != NO_ROW])
        distinct = padded(distinct, min(len(rows), reader.stack_rows), reader.stack_rows)
        lookups[reader] = BagLookup(distinct, padded(places, len(rows), 0, np.int32), weights, bags)
    return [lookups[reader] for reader in readers]


def divided_bags(
    lookups: Sequence[Any], readers: Sequence[Reader], examples: int, count: int
) -> list[list[BagLookup]]:
    """Split each stack's lookup among `count` equal runs of examples, over the same rows."""
    bags_per_run = [-(-examples // count) * len(reader.features) for reader in readers]
    places = [
        [
            np.flatnonzero((f.bags // bags == run) & (f.bags < examples * len(reader.features)))
            for run in range(count)
        ]
        for f, reader, bags in zip(lookups, readers, bags_per_run, strict=True)
    ]
    ids_per_bag = power_of_two_above(
        max(-(-len(own) // n) for runs, n in zip(places, bags_per_run, strict=True) for own in runs)
    )
    return [
        [
            BagLookup(
                f.rows,
                padded(f.places[own], ids_per_bag * bags),
                padded(f.weights[own], ids_per_bag * bags),
                padded(f.bags[own] % bags, ids_per_bag * bags, bags),
            )
            for own in runs
        ]
        for f, runs, bags in zip(lookups, places, bags_per_run, strict=True)
    ]


def _single_id_lookups(ids: Array, readers: Sequence[Reader]) -> list[Lookup]:
    """Return a lookup for each reader, from (batch, features) row numbers.

    The padded sizes depend on this batch alone, never on earlier ones, so a restored run
    executes the very programs that an unbroken one does.
    """
    # A table's embeddings and biases have equal readers, and share the work.
    lookups = {
        reader: Lookup(
            *distinct_with_inverse(ids[:, reader.features] + np.array(reader.first_rows, np.int32))
        )
        for reader in set(readers)
    }
    most = {reader: min(lookups[reader].places.size, reader.stack_rows) for reader in lookups}
    large = [reader for reader in lookups if most[reader] > _ALWAYS_FULL]
    # One fill level for all stacks, or their sizes would multiply into many programs.
    level = max((_ceil(_SIZES * len(lookups[r].rows), most[r]) for r in large), default=_SIZES)
    for reader, (rows, places) in lookups.items():
        size = _ceil(most[reader] * level, _SIZES) if reader in large else most[reader]
        lookups[reader] = Lookup(padded(rows, size, reader.stack_rows), places)
    return [lookups[reader] for reader in readers]


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
