"""The sampled softmax of retrieval, with uniform negatives, masked repeats or many positions.

A row's *candidates* are its own item and its share of the uniform negatives. Every query of the
batch is scored against all rows' candidates, so a step's cost does not depend on the number of
items.
"""

from itertools import pairwise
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
    masks_history: bool = False
    """Whether the items of a query's history are left out of its negatives too."""


class Targets(NamedTuple):
    """What the loss needs to know of a batch's items. It travels as the batch's labels."""

    log_counts: Any
    """For each row's candidates, the log of how often such an item is expected among all of
    them."""
    candidates: Any
    """For each row's candidates, a small number that is the same wherever the item is."""
    windows: Any
    """Those numbers for each row's item and then its history, with one more than it has
    positions."""
    queries: Any
    """The flat positions that have an item to predict, packed into few columns, and then -1."""

    def packed(self) -> Array:
        """Return the labels."""
        return np.hstack(self).astype(np.float32)

    @classmethod
    def unpacked(cls, labels: Tensor, candidates: int, positions: int) -> "Targets":
        """Split the labels of rows that each have this many candidates and positions."""
        ends = 0, candidates, 2 * candidates, 2 * candidates + positions + 1, labels.shape[1]
        return cls(*(labels[:, start:stop] for start, stop in pairwise(ends)))

    def is_masked(self, ops: Any, positions: Tensor, masks_history: bool) -> Tensor:
        """Return which candidates are each query's own item or, if asked, in its history."""
        candidates, length = ops.ravel(self.candidates), self.windows.shape[1] - 1
        if not masks_history:
            return ops.equal(
                ops.take(ops.ravel(self.windows[:, :-1]), positions)[:, None], candidates
            )
        places = ops.arange(length + 1, dtype="int32")[:, None]
        oldest = ops.max(ops.where(ops.equal(self.windows[:, :, None], candidates), places, -1), 1)
        return ops.take(oldest, positions // length, axis=0) >= (positions % length)[:, None]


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
        size, sampling = labels.shape[0], self.sampling
        targets = Targets.unpacked(labels, 1 + sampling.uniform, self.queries.shape[0] // size)
        positions = ops.cast(ops.ravel(targets.queries), "int32")
        queries, vectors, offsets = (
            ops.take(x, ops.maximum(positions, 0), axis=0) for x in (self.queries, *self.positives)
        )
        own = ops.cast(ops.sum(queries * vectors, 1) + offsets[:, 0], "float32")
        logits = ops.cast(ops.matmul(queries, ops.transpose(self.candidates.vectors)), "float32")
        logits += ops.cast(self.candidates.offsets[:, 0], "float32") - ops.ravel(targets.log_counts)
        if sampling.masks_repeats:
            is_own = targets.is_masked(ops, ops.maximum(positions, 0), sampling.masks_history)
            others = ops.logsumexp(ops.where(is_own, MASKED_LOGIT, logits), 1)
            losses = ops.softplus(others - own)
        else:
            losses = ops.logsumexp(logits, 1) - own + targets.log_counts[:, 0]
        losses = ops.where(positions >= 0, losses, 0.0)
        if self.queries.shape[0] == size:
            return losses
        return ops.sum(losses) / ops.sum(ops.cast(positions >= 0, "float32")) * ops.ones(size)
