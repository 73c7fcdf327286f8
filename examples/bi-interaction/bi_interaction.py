"""A neural factorization machine (He and Chua 2017), as an example of a family of one's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import rowwise


@dataclass(frozen=True, kw_only=True)
class NeuralFactorization(rowwise.ModelFamily):
    has_biases: ClassVar[bool] = True
    needs_equal_widths: ClassVar[bool] = True

    units: int = 32

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, tuple[int, ...]]:
        if len(widths) < 2 or not self.units:
            raise ValueError("An nfm needs two id features, and at least one unit.")
        return {
            "hidden/kernel": (widths[0] + numeric, self.units),
            "hidden/bias": (self.units,),
            "output/kernel": (self.units, 1),
            "output/bias": (1,),
        }

    def score(self, ops: Any, weights: Mapping[str, Any], inputs: Any) -> Any:
        rows = ops.reshape(inputs.embeddings, (-1, len(inputs.widths), inputs.widths[0]))
        pairs = (ops.square(ops.sum(rows, axis=1)) - ops.sum(ops.square(rows), axis=1)) / 2
        x = ops.concatenate([pairs, inputs.numeric], axis=1)
        x = ops.relu(ops.matmul(x, weights["hidden/kernel"]) + weights["hidden/bias"])
        biases = ops.sum(inputs.bias, axis=1, keepdims=True) + weights["output/bias"]
        return ops.matmul(x, weights["output/kernel"]) + biases
