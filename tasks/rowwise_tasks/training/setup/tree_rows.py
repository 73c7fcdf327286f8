"""The rows that trees are grown on, held in memory in the form that the trees read."""

from typing import NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.inference.trees import tree_inputs
from rowwise_tasks.data.batches import Examples

_INPUTS_AT_ONCE = 1 << 22


class TreeRows(NamedTuple):
    """Some examples, whose ids are not yet replaced by their statistics."""

    ids: Bags
    numbers: Array
    """The last columns of `tree_inputs`."""
    labels: Array
    """A column for each label, with NaN for a blank."""
    weights: Array
    is_training: Array
    """Which rows are of the training split, whose negatives may have been downsampled."""

    @classmethod
    def of(cls, examples: Examples, is_training: bool) -> Self:
        """Convert examples. The network's inputs are wide, so few of them are made at a time."""
        assert examples.weights is not None
        count, transforms = len(examples), examples.transforms
        step = max(1, _INPUTS_AT_ONCE // (1 + sum(each.width for each in transforms)))
        pieces = np.split(np.arange(count), range(step, count, step))
        batches = (examples.take(rows, len(rows)).numeric for rows in pieces)
        return cls(
            examples.bags or Bags.of(examples.ids.T),
            np.concatenate([tree_inputs(np, x[:, :0], x, transforms) for x in batches]),
            examples.labels.reshape(count, -1).astype(np.float64),
            examples.weights.astype(np.float64),
            np.full(count, is_training),
        )

    def followed_by(self, more: Self) -> "TreeRows":
        """Return these rows and then some more."""
        arrays = map(np.concatenate, zip(self[1:], more[1:], strict=True))
        return TreeRows(Bags.stacked([self.ids, more.ids]), *arrays)

    def counting_for(self, label: int) -> Array:
        """Return which rows have one of the labels, and a weight above 0."""
        return ~np.isnan(self.labels[:, label]) & (self.weights > 0)
