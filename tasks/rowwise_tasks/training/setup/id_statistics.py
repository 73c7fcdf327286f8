"""Describes each id to the trees by numbers: its count, and the mean of each label in its rows.

This is known as target encoding (Micci-Barreca 2001). An id's statistics are, in order:

- its count;
- its mean of each label, less the overall mean;
- its position among the common ids, or 0 if it is rare;
- each mean again if it is common, or 0 if it is rare.
"""

from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.inference.trees import statistics_width

FOLDS = 5
_PRIOR_ROWS = 20
"""An id's mean is pulled towards the overall mean, as if by this many more rows."""
_COMMON_FROM = 100
"""The count from which one row hardly moves its id's mean."""


def with_rare_ids(labels: int) -> range:
    """Return the positions of the statistics that tell rare ids apart by their labels."""
    return range(1 + labels)


def without_rare_ids(labels: int) -> list[int]:
    """Return the positions of the statistics that say nothing of a rare id's labels."""
    return [0, *range(1 + labels, statistics_width(labels))]


class IdStatistics(NamedTuple):
    """The statistics of one id column."""

    by_id: Array
    """A row for each of the table's, to look other rows' ids up in."""
    by_example: Array
    """A row for each training example, in which a rare id's numbers leave that example out."""


def id_statistics(
    bags: Bags, table_rows: int, labels: Array, weights: Array, folds: Array
) -> IdStatistics:
    """Compute a column's statistics from the training examples.

    A rare id's mean would give away an example's own label, and the trees would learn to read it
    there. So an example sees only the mean of the other folds. A common id has the same numbers
    in all examples, which lets a tree single it out.

    Args:
        bags: The examples' ids in this column.
        table_rows: The number of rows in the column's table.
        labels: A column for each label, with NaN for a blank.
        weights: Each example's sample weight.
        folds: Each example's fold, which is below `FOLDS`.
    """
    examples = np.repeat(np.arange(len(labels)), bags.lengths.ravel())
    rows, ids, counts = np.unique(bags.ids, return_inverse=True, return_counts=True)
    is_rare, groups = counts[ids] < _COMMON_FROM, ids * FOLDS + folds[examples]

    def totals(values: Array) -> tuple[Array, Array]:
        """Sum a value over each id's examples, and over those that each occurrence may see."""
        of_ids, of_groups = (np.bincount(keys, values[examples]) for keys in (ids, groups))
        return of_ids, of_ids[ids] - is_rare * of_groups[groups]

    columns: list[tuple[Array, Array]] = [(counts, counts[ids] - is_rare)]
    for label in labels.T:
        own, filled = np.where(np.isnan(label), 0, weights), np.nan_to_num(label)
        sums, sizes = totals(own * (filled - np.average(filled, weights=own))), totals(own)
        columns.append((sums[0] / (sizes[0] + _PRIOR_ROWS), sums[1] / (sizes[1] + _PRIOR_ROWS)))
    is_common = counts >= _COMMON_FROM
    for of_ids in [np.cumsum(is_common), *(means for means, _ in columns[1:])]:
        columns.append((of_ids * is_common, (of_ids * is_common)[ids]))
    by_id = np.zeros((table_rows, len(columns)), np.float32)
    by_example = np.empty((len(labels), len(columns)), np.float32)
    for index, (of_ids, of_occurrences) in enumerate(columns):
        by_id[rows, index] = of_ids
        by_example[:, index] = np.bincount(examples, of_occurrences * bags.weights, len(labels))
    return IdStatistics(by_id, by_example)
