"""A multilayer perceptron over the embeddings and the numeric inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rowwise.families import layers
from rowwise.families.base import Inputs, ModelFamily, Tensor, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Mlp(ModelFamily):
    """Fully connected ReLU layers over the concatenated embeddings and numbers."""

    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        return layers.shapes(sum(widths) + numeric, layers.to_output(self.hidden_units))

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        return layers.apply(ops, weights, layers.to_output(self.hidden_units), inputs)
