"""A factorization machine (Rendle 2010) over the id features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rowwise.families.base import Inputs, ModelFamily, Side, Tensor, Tower, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Factorization(ModelFamily):
    """Biases, a linear term, and the dot product of every pair of features."""

    has_biases: ClassVar[bool] = True
    needs_equal_widths: ClassVar[bool] = True
    has_towers: ClassVar[bool] = True

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        linear: dict[str, Shape] = {"numeric/kernel": (numeric, 1)} if numeric else {}
        return {**linear, "output/bias": (1,)}

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        score = self._pairs(ops, weights, inputs).offsets + self._rest(ops, weights, inputs)
        if "numeric/kernel" in weights:
            score += ops.matmul(inputs.numeric, weights["numeric/kernel"])
        return score

    def tower(self, ops: Any, weights: Weights, inputs: Inputs, side: Side) -> Tower:
        """The pairs across two sides sum to the dot product of each side's sum."""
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
        total, squares = self._sums(ops, weights, inputs)
        pairs = ops.sum((ops.square(total) - squares) / 2, axis=1, keepdims=True)
        return Tower(total, pairs + ops.sum(inputs.bias, axis=1, keepdims=True))

    def _sums(self, ops: Any, weights: Weights, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Of the vectors that are paired, and of their squares."""
        rows = ops.reshape(inputs.embeddings, (-1, len(inputs.widths), inputs.widths[0]))
        return ops.sum(rows, axis=1), ops.sum(ops.square(rows), axis=1)

    def _rest(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        return weights["output/bias"]
