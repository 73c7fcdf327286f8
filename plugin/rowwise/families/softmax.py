"""The sampled softmax of retrieval, with uniform negatives, masked repeats or many positions.

A row's *candidates* are its own item and its share of the uniform negatives. Every query of the
batch is scored against all rows' candidates, so a step's cost does not depend on the number of
items.
"""

from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.families.base import Tensor, Tower

MASKED_LOGIT = -1e9


class Sampling(NamedTuple):
    """How a training step varies its items. None of it affects predictions."""

    uniform: int = 0
    """How many uniformly drawn negatives each row brings."""
    masks_repeats: bool = False
    """Whether a candidate that is a query's own item is left out of its negatives."""
    hidden_share: float = 0.0
    """The share of items whose id is hidden, so that the model learns to do with their features."""


class Targets(NamedTuple):
    """What the loss needs to know of a batch's items. It travels as the batch's labels."""

    log_counts: Any
    """For each row's candidates, the log of how often such an item is expected among all of
    them."""
    candidates: Any
    """For each row's candidates, a small number that is the same wherever the item is."""
    queries: Any
    """The flat positions that have an item to predict, packed into few columns, and then -1."""
    wanted: Any
    """For each of those, the number of its item."""

    def packed(self) -> Array:
        """Return the labels."""
        return np.hstack(self).astype(np.float32)

    @classmethod
    def unpacked(cls, labels: Tensor, candidates: int) -> "Targets":
        """Split the labels of rows that have this many candidates each."""
        first, second = 2 * candidates, candidates + labels.shape[1] // 2
        parts = (0, candidates), (candidates, first), (first, second), (second, labels.shape[1])
        return cls(*(labels[:, start:stop] for start, stop in parts))


class Contrast(NamedTuple):
    """A batch's queries, the items that they should prefer, and those to tell them from."""

    queries: Tensor
    """The user's vector at each position of each row, end to end. Most models have one position."""
    positives: Tower
    """The item that follows each position."""
    candidates: Tower
    sampling: Sampling

    def losses(self, ops: Any, labels: Tensor) -> Tensor:
        """Return each row's loss. With several positions, that is the mean over the batch's.

        Each candidate's exponential is divided by its expected count. With repeats masked, their
        sum is then an unbiased estimate of the sum over all other items.
        """
        targets, size = Targets.unpacked(labels, 1 + self.sampling.uniform), labels.shape[0]
        positions = ops.cast(ops.ravel(targets.queries), "int32")
        queries, vectors, offsets = (
            ops.take(x, ops.maximum(positions, 0), axis=0) for x in (self.queries, *self.positives)
        )
        own = ops.cast(ops.sum(queries * vectors, 1) + offsets[:, 0], "float32")
        logits = ops.cast(ops.matmul(queries, ops.transpose(self.candidates.vectors)), "float32")
        logits += ops.cast(self.candidates.offsets[:, 0], "float32") - ops.ravel(targets.log_counts)
        if self.sampling.masks_repeats:
            is_own = ops.equal(ops.ravel(targets.wanted)[:, None], ops.ravel(targets.candidates))
            others = ops.logsumexp(ops.where(is_own, MASKED_LOGIT, logits), 1)
            losses = ops.softplus(others - own)
        else:
            losses = ops.logsumexp(logits, 1) - own + targets.log_counts[:, 0]
        losses = ops.where(positions >= 0, losses, 0.0)
        if self.queries.shape[0] == size:
            return losses
        return ops.sum(losses) / ops.sum(ops.cast(positions >= 0, "float32")) * ops.ones(size)
