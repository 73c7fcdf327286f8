"""Features with any number of ids in an example."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from rowwise.arrays import Array, spans, starts_of
from rowwise.encoding.transforms import MAX_MAGNITUDE
from rowwise.settings.tables import Combiner


class Bags(NamedTuple):
    """A matrix of bags, each of which has any number of weighted ids.

    The bags lie end to end in the row-major order of `lengths`. Encoded rows have a matrix of
    (examples, inputs). A training batch has its transpose, so that a feature's ids lie together.

    Attributes:
        ids: Each id's row in its table, as int32.
        weights: Each id's float32 weight. A bag's embedding is the weighted sum of its rows.
        lengths: The int32 matrix of how many ids each bag has.
    """

    ids: Array
    weights: Array
    lengths: Array

    @classmethod
    def side_by_side(cls, parts: Sequence[Self | Array]) -> Self:
        """Join the inputs of the same examples. A part that is an array has one id per example."""
        bags = [part if isinstance(part, Bags) else cls.of(part[:, None]) for part in parts]
        totals = np.stack([part.lengths.sum(axis=1) for part in bags], axis=1)
        ids, weights = np.empty(totals.sum(), np.int32), np.empty(totals.sum(), np.float32)
        for part, starts, lengths in zip(bags, starts_of(totals).T, totals.T, strict=True):
            positions = spans(starts, lengths)
            ids[positions], weights[positions] = part.ids, part.weights
        return cls(ids, weights, np.hstack([part.lengths for part in bags]))

    @classmethod
    def of(cls, ids: Array) -> Self:
        """Wrap an (examples, inputs) array of ids as bags of one id each."""
        return cls(ids.ravel(), np.ones(ids.size, np.float32), np.ones(ids.shape, np.int32))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Join the examples of several parts, which have the same inputs."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, examples: Array, inputs: Sequence[int] | None = None) -> "Bags":
        """Return the bags of these examples, for the given inputs or for all of them."""
        chosen = examples if inputs is None else np.ix_(examples, np.array(inputs, int))
        positions = spans(starts_of(self.lengths)[chosen], self.lengths[chosen])
        return Bags(self.ids[positions], self.weights[positions], self.lengths[chosen])

    def replaced(self, examples: Array, inputs: Sequence[int], new: "Bags") -> "Bags":
        """Return these bags, with `new` ones in place of some examples' inputs."""
        starts, lengths = starts_of(self.lengths), self.lengths.copy()
        chosen = np.ix_(examples, np.array(inputs, int))
        starts[chosen], lengths[chosen] = len(self.ids) + starts_of(new.lengths), new.lengths
        positions = spans(starts, lengths)
        ids, weights = (np.append(*pair)[positions] for pair in zip(self[:2], new[:2], strict=True))
        return Bags(ids, weights, lengths)

    def transposed(self) -> "Bags":
        """Return the same bags, ordered by the other axis."""
        lengths = np.ascontiguousarray(self.lengths.T)
        positions = spans(starts_of(self.lengths).T, lengths)
        return Bags(self.ids[positions], self.weights[positions], lengths)

    def offsets(self) -> Array:
        """Return where each bag starts in `ids`, and then where the last one ends."""
        offsets = np.zeros(self.lengths.size + 1, np.int32)
        np.cumsum(self.lengths, dtype=np.int32, out=offsets[1:])
        return offsets


class MultiValued(NamedTuple):
    """How a column with several ids in a cell is read.

    Attributes:
        separator: The text between two ids, if cells are text and not lists.
        weight_column: The column that has a weight for each id, if any.
        max_sequence_length: Above 0, the ids are kept in order, as this many inputs.
        combiner: How the ids' rows become one vector, if they are not a sequence.
    """

    separator: str | None = None
    weight_column: str | None = None
    max_sequence_length: int = 0
    combiner: Combiner = "mean"

    def arrange(self, ids: Array, weights: Array, counts: Array) -> Bags:
        """Make bags from all examples' ids, their raw weights and each example's count of ids.

        A missing weight is 1. The combiner's divisor is folded into the weights.
        """
        weights = np.where(np.isfinite(weights), weights, 1.0)
        if length := self.max_sequence_length:
            kept = spans(starts_of(counts), np.minimum(counts, length))
            ids, weights = ids[kept], weights[kept]
            lengths = np.arange(length) < counts[:, None]
        else:
            weights, lengths = self._combined(weights, counts), counts[:, None]
        capped = np.clip(weights, -MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32)
        return Bags(ids.astype(np.int32), capped, lengths.astype(np.int32))

    def _combined(self, weights: Array, counts: Array) -> Array:
        """Divide each weight by its bag's divisor, so that a weighted sum gives the combiner."""
        if self.combiner == "sum":
            return weights
        example_of_id = np.repeat(np.arange(len(counts)), counts)
        with np.errstate(over="ignore"):
            sums = np.bincount(example_of_id, weights if self.combiner == "mean" else weights**2)
            divisors = (sums if self.combiner == "mean" else np.sqrt(sums))[example_of_id]
            return np.divide(weights, divisors, out=np.zeros_like(weights), where=divisors != 0)


def inputs_of(features: Mapping[str, str], multi: Mapping[str, MultiValued]) -> dict[str, str]:
    """Return the table of each of the model's inputs, by the input's name.

    A sequence has one input for each position. The first is named after the column, and the others
    add a NUL and their position.
    """
    return {
        f"{column}\0{position}" if position else column: table
        for column, table in features.items()
        for position in range(multi.get(column, MultiValued()).max_sequence_length or 1)
    }


def sequences_of(multi: Mapping[str, MultiValued]) -> dict[str, int]:
    """Return the length of each column that is a sequence."""
    return {name: how.max_sequence_length for name, how in multi.items() if how.max_sequence_length}
