"""DeepFM (Guo et al. 2017): a factorization machine plus an MLP over the same embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.families.factorization import Factorization
from rowwise.families.signature import Signature
from rowwise.settings.optimizers import Shape

_FACTORS = "numeric/factors"
_SCALES = "output/factorization_scale"


@dataclass(frozen=True, kw_only=True)
class DeepFm(Factorization, layers.DeepFamily):
    """A factorization machine plus an MLP, which share their embeddings.

    In the factorization, a number's embedding is its value times a vector of its own. The MLP takes
    the value itself, since its first layer can stand for any such vector. With several labels, each
    head learns a factor for the factorization's term, which all of them share.
    """

    has_heads: ClassVar[bool] = True

    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer of the MLP."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        factors: dict[str, Shape] = {_FACTORS: (numeric, widths[0])} if numeric else {}
        deep = layers.shapes(sum(widths) + numeric, layers.to_output(self.hidden_units))
        return factors | super().variables(widths, numeric) | deep

    def variables_for(self, signature: Signature) -> dict[str, Shape]:
        shapes, heads = super().variables_for(signature), len(signature.labels)
        return shapes | {_SCALES: (heads,)} if heads > 1 else shapes

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        if _SCALES not in weights:
            return super().score(ops, weights, inputs)
        shared = self._pairs(ops, weights, inputs).offsets
        if "numeric/kernel" in weights:
            shared += ops.matmul(inputs.numeric, weights["numeric/kernel"])
        return shared * weights[_SCALES] + self._extra_term(ops, weights, inputs)

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        if name == _SCALES:
            return 1
        if name == _FACTORS:
            return rng.normal(0, self.table_stddev(shape[1]), shape)
        return super().first_value(name, shape, rng)

    def _sums(self, ops: Any, weights: Weights, inputs: Inputs) -> tuple[Tensor, Tensor]:
        total, squares = super()._sums(ops, weights, inputs)
        if _FACTORS in weights:
            total += ops.matmul(inputs.numeric, weights[_FACTORS])
            squares += ops.matmul(ops.square(inputs.numeric), ops.square(weights[_FACTORS]))
        return total, squares

    def _extra_term(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        mlp = layers.to_output(self.hidden_units)
        return layers.apply(ops, weights, mlp, inputs, self.dropping(ops, inputs))
