"""Selects a batch's ids for each stack of tables, on the host. It does not look for repeats."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rowwise.arrays import Array, power_of_two_above
from rowwise.encoding.bags import Bags
from rowwise_tasks.training.model.stacks import Reader
from rowwise_tasks.training.runtime_api.padding import NO_ROW, padded
from rowwise_tasks.training.step.lookups import BagLookup


def stack_bags(ids: Array | Bags, reader: Reader) -> Bags:
    """Return a batch's (features, batch) bags of one stack's rows. A single id is a bag of one."""
    features, first_rows = list(reader.features), np.array(reader.first_rows, np.int32)
    if not isinstance(ids, Bags):
        return Bags.of(ids.T[features] + first_rows[:, None])
    ends = np.cumsum(ids.lengths.sum(axis=1))[:-1]
    each_ids, each_weights = np.split(ids.ids, ends), np.split(ids.weights, ends)
    rows = [each_ids[f] + first for f, first in zip(features, first_rows, strict=True)]
    weights = [each_weights[f] for f in features]
    return Bags(np.concatenate(rows), np.concatenate(weights), ids.lengths[features])


def bag_numbers(bags: Bags) -> Array:
    """Return each id's bag, numbered as its example times the features, plus its feature."""
    numbers = _counting(bags.lengths.size).reshape(bags.lengths.T.shape).T.ravel()
    return np.repeat(numbers, bags.lengths.ravel())


def padded_lookups(ids: Bags, readers: Sequence[Reader]) -> dict[Reader, BagLookup]:
    """Return a lookup for each distinct reader, padded with `NO_ROW`. Rows repeat in it.

    The padded lengths depend on this batch alone, never on earlier ones, so a restored run
    executes the same programs as an unbroken one.
    """
    by_reader = {reader: stack_bags(ids, reader) for reader in dict.fromkeys(readers)}
    # One number of ids a bag for all stacks, or their sizes would multiply into many programs.
    ids_per_bag = power_of_two_above(
        max(-(-len(x.ids) // x.lengths.size) for x in by_reader.values())
    )
    lookups = {}
    for reader, bags in by_reader.items():
        count = bags.lengths.size
        lookups[reader] = BagLookup(
            padded(bags.ids, ids_per_bag * count, NO_ROW, np.int32),
            _counting(ids_per_bag * count),
            padded(bags.weights, ids_per_bag * count, 0, np.float32),
            padded(bag_numbers(bags), ids_per_bag * count, count, np.int32),
        )
    return lookups


@lru_cache(maxsize=16)
def _counting(size: int) -> Array:
    return np.arange(size, dtype=np.int32)
