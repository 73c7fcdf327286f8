"""A multilayer perceptron over the embeddings and the numeric inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Mlp(layers.DeepFamily):
    """Fully connected ReLU layers over the concatenated embeddings and numbers."""

    has_heads: ClassVar[bool] = True

    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        return layers.shapes(sum(widths) + numeric, layers.to_output(self.hidden_units))

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        mlp = layers.to_output(self.hidden_units)
        return layers.apply(ops, weights, mlp, inputs, self.dropping(ops, inputs))
