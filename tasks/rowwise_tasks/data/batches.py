"""Batches, and the examples that they are taken from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array, spans, starts_of
from rowwise.encoding.bags import Bags
from rowwise.encoding.transforms import one_hot
from rowwise_tasks.data.order import Rows


class Batch(NamedTuple):
    ids: Array | Bags
    """Each id's row in its table: int32 of (batch, features), or bags of (features, batch)."""
    numeric: Array
    """(batch, numeric inputs) float32."""
    labels: Array
    """float32: 0 or 1, a standardized label or, in retrieval, the item's log share of rows."""
    size: int
    """How many examples are real. The rest repeat the first, so that all batches have one shape."""

    weights: Array | None = None
    """float32: sample weights, whose mean over the split is 1."""

    @property
    def loss_weights(self) -> Array:
        """Each example's weight in the batch's mean loss. Padding has none."""
        loss_weights = np.zeros(len(self.labels), np.float32)
        loss_weights[: self.size] = 1 / self.size
        return loss_weights if self.weights is None else loss_weights * self.weights


@dataclass(frozen=True)
class Examples:
    """Some examples in memory."""

    ids: Array
    """(inputs, examples). With `bags`, those have the ids."""
    codes: Array
    """(numeric columns, examples), as `Transform.code` gives them."""
    labels: Array
    weights: Array | None = None
    bags: Bags | None = None
    numeric_widths: Sequence[int] = ()
    records: Array | None = None
    """If set, the arrays above are its fields, and an example is quicker to take from it whole."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows, batch_size: int) -> Batch:
        """A batch of these rows, which the first of them fills up."""
        padded = np.append(rows, np.full(batch_size - len(rows), rows[0]))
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
        return Batch(ids, one_hot(codes, self.numeric_widths), labels, len(rows), weights)

    @cached_property
    def _bag_starts(self) -> Array:
        assert self.bags
        return starts_of(self.bags.lengths)
