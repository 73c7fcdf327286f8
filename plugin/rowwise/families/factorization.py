"""A factorization machine (Rendle 2010) over the id features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rowwise.families.base import Inputs, ModelFamily, Side, Tensor, Tower, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Factorization(ModelFamily):
    """A sum of biases, a linear term, and the dot product of every pair of id features."""

    has_biases: ClassVar[bool] = True
    needs_equal_widths: ClassVar[bool] = True
    has_towers: ClassVar[bool] = True

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        linear: dict[str, Shape] = {"numeric/kernel": (numeric, 1)} if numeric else {}
        return {**linear, "output/bias": (1,)}

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        score = self._pairs(ops, weights, inputs).offsets + self._extra_term(ops, weights, inputs)
        if "numeric/kernel" in weights:
            score += ops.matmul(inputs.numeric, weights["numeric/kernel"])
        return score

    def tower(self, ops: Any, weights: Weights, inputs: Inputs, side: Side) -> Tower:
        """Sum one side's embeddings into its vector.

        The pairs across the two sides add up to the dot product of those sums. The pairs within a
        side go into its offset.
        """
        total, offsets = self._pairs(ops, weights, inputs)
        if side.numeric:
            kernel = ops.take(weights["numeric/kernel"], side.numeric, axis=0)
            offsets += ops.matmul(inputs.numeric, kernel)
        return Tower(total, offsets)

    def table_stddev(self, width: int) -> float:
        # The rows' products are the score, and a row that is seldom looked up keeps its noise.
        return 0.25 * width**-0.5

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        return 0 if name == "numeric/kernel" else super().first_value(name, shape, rng)

    def _pairs(self, ops: Any, weights: Weights, inputs: Inputs) -> Tower:
        """Return the sum of the embeddings, and the sum of all pairwise products and biases."""
        total, squares = self._sums(ops, weights, inputs)
        pairs = ops.sum((ops.square(total) - squares) / 2, axis=1, keepdims=True)
        return Tower(total, pairs + ops.sum(inputs.bias, axis=1, keepdims=True))

    def _sums(self, ops: Any, weights: Weights, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the sum of the vectors that are paired, and the sum of their squares."""
        rows = ops.reshape(inputs.embeddings, (-1, len(inputs.widths), inputs.widths[0]))
        return ops.sum(rows, axis=1), ops.sum(ops.square(rows), axis=1)

    def _extra_term(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        """Return what is added to the pairs and the linear term: here, the global bias."""
        return weights["output/bias"]
