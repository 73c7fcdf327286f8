"""Batches, and the examples in memory that they are taken from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array, spans, starts_of
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.transforms import Transform, expanded
from rowwise_tasks.data.order import Rows


class Batch(NamedTuple):
    """The encoded examples of one step, padded to a fixed size."""

    ids: Array | Bags
    """Each id's row in its table: int32 of (batch, features), or bags of (features, batch)."""
    numeric: Array
    """The numeric inputs: float32 of (batch, numeric inputs)."""
    labels: Array
    """The float32 labels: 0 or 1, a standardized number or, in retrieval, the log of the item's
    share of the rows. Several labels have a column each, with NaN for a blank."""
    size: int
    """How many examples are real. The rest repeat them, so that all batches have one shape."""

    weights: Array | None = None
    """The float32 sample weights, whose mean over the split is 1."""
    keys: Array | None = None
    """In training, a random int32 for each example, from which dropout draws."""

    @property
    def loss_weights(self) -> Array:
        """Each example's weight in the batch's mean loss. Padding has none."""
        loss_weights = np.zeros(len(self.labels), np.float32)
        loss_weights[: self.size] = 1 / self.size
        return loss_weights if self.weights is None else loss_weights * self.weights

    @property
    def rows(self) -> EncodedRows:
        """The examples, with their padding, in the form that a trained model scores."""
        ids = self.ids.transposed() if isinstance(self.ids, Bags) else self.ids
        return EncodedRows(ids, self.numeric)

    @property
    def by_example(self) -> tuple[Array, Array, Array, Array]:
        """All that a step takes beside the ids: numeric inputs, labels, loss weights and keys."""
        keys = np.zeros(len(self.labels), np.int32) if self.keys is None else self.keys
        return self.numeric, self.labels, self.loss_weights, keys


@dataclass(frozen=True)
class Examples:
    """Encoded examples in memory, from which batches are taken."""

    ids: Array
    """The table rows, of (inputs, examples). If there are `bags`, those hold the ids instead."""
    codes: Array
    """The numbers as `Transform.code` gives them, of (numeric columns, examples)."""
    labels: Array
    weights: Array | None = None
    bags: Bags | None = None
    transforms: Sequence[Transform] = ()
    """What expands each numeric column's codes into inputs."""
    records: Array | None = None
    """One record for each example, of which the arrays above are fields. If it is set, examples are
    taken from it whole, which is faster."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows, batch_size: int, keys: Array | None = None) -> Batch:
        """Return a batch of these rows, padded to `batch_size`.

        The padding repeats them in turn, so that it hardly changes a batch's statistics.
        """
        padded = rows if len(rows) == batch_size else np.resize(rows, batch_size)
        ids: Array | Bags
        if self.records is None:
            ids, codes, labels = self.ids.T[padded], self.codes.T[padded], self.labels[padded]
            weights = None if self.weights is None else self.weights[padded]
        else:
            taken = self.records.take(padded)
            ids, codes, labels, weights = (taken[name] for name in taken.dtype.names or ())
        if self.bags:
            lengths = np.ascontiguousarray(self.bags.lengths[padded].T)
            places = spans(self._bag_starts[padded].T, lengths)
            ids = Bags(self.bags.ids[places], self.bags.weights[places], lengths)
        return Batch(ids, expanded(codes, self.transforms), labels, len(rows), weights, keys)

    @cached_property
    def _bag_starts(self) -> Array:
        assert self.bags
        return starts_of(self.bags.lengths)
