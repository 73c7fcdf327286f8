"""The rows that trees are grown on, held in memory in the form that the trees read."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoder import Encoder
from rowwise.inference.trees import tree_inputs
from rowwise_tasks.data.example_file import ExampleFile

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
    def sampled(
        cls, file: ExampleFile, encoder: Encoder, most: int, seed: int, is_training: bool
    ) -> "TreeRows":
        """Read all of a split's examples or, if it has more than `most`, a random sample."""
        rows = np.random.default_rng(seed).choice(len(file), min(most, len(file)), replace=False)
        # The network's inputs are wide, so few of them are made at a time.
        batch_size, parts = max(1, _INPUTS_AT_ONCE // (1 + sum(encoder.numeric_widths))), []
        for batch in file.batches_of(np.sort(rows), batch_size):
            assert batch.weights is not None
            part = cls(
                batch.rows.bags,
                tree_inputs(np, batch.numeric[:, :0], batch.numeric, encoder.numeric.values()),
                batch.labels.reshape(batch.size, -1).astype(np.float64),
                batch.weights.astype(np.float64),
                np.full(batch.size, is_training),
            )
            parts.append(part)
        return cls.stacked(parts)

    @classmethod
    def stacked(cls, parts: Sequence["TreeRows"]) -> "TreeRows":
        """Join the rows of several parts."""
        ids, *arrays = zip(*parts, strict=True)
        return cls(Bags.stacked(ids), *map(np.concatenate, arrays))

    def digest(self) -> str:
        """Return a hash by which to recognize these rows, even after their tables have grown."""
        return hashlib.sha256(self.labels.tobytes() + self.numbers.tobytes()).hexdigest()

    def counting_for(self, label: int) -> Array:
        """Return which rows have one of the labels, and a weight above 0."""
        return ~np.isnan(self.labels[:, label]) & (self.weights > 0)
