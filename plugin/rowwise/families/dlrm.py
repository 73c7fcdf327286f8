"""DLRM (Naumov et al. 2019): a bottom MLP over the numbers, pairwise dot products, a top MLP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Dlrm(layers.DeepFamily):
    """An MLP over the dot products of all pairs of features, with the numbers as one feature."""

    needs_equal_widths: ClassVar[bool] = True
    has_heads: ClassVar[bool] = True

    bottom_units: layers.Units = (64,)
    """The width of each layer of the bottom MLP, which embeds the numeric columns.

    One more layer follows these, as wide as an embedding.
    """
    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer of the top MLP."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        if not numeric and tuple(self.bottom_units) != Dlrm.bottom_units:
            raise ValueError("bottom_units needs numeric columns. Remove it, or add some.")
        vectors = len(widths) + bool(numeric)
        if vectors < 2:
            raise ValueError("A dlrm multiplies pairs of features. Add a feature, or use 'mlp'.")
        bottom = layers.shapes(numeric, self._bottom(widths[0])) if numeric else {}
        inputs = vectors * (vectors - 1) // 2 + (widths[0] if numeric else 0)
        return bottom | layers.shapes(inputs, layers.to_output(self.hidden_units))

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        width, dense, dropout = inputs.widths[0], [], self.dropping(ops, inputs)
        if inputs.numeric.shape[1]:
            bottom = layers.apply(ops, weights, self._bottom(width), inputs.numeric, dropout)
            dense.append(ops.relu(bottom))
        count = len(inputs.widths) + len(dense)
        vectors = ops.concatenate([*dense, inputs.embeddings], axis=1)
        vectors = ops.reshape(vectors, (-1, count, width))
        products = ops.reshape(ops.matmul(vectors, ops.swapaxes(vectors, 1, 2)), (-1, count**2))
        pairs = ops.take(products, np.flatnonzero(np.tri(count, k=-1)).astype(np.int32), axis=1)
        top = ops.concatenate([*dense, pairs], axis=1)
        return layers.apply(ops, weights, layers.to_output(self.hidden_units), top, dropout)

    def table_stddev(self, width: int) -> float:
        return 0.25 * width**-0.5  # As in a factorization, and for its reason.

    def _bottom(self, width: int) -> dict[str, int]:
        return layers.named("bottom", [*self.bottom_units, width])
