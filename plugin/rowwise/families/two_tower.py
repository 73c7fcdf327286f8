"""Two towers (Yi et al. 2019): one makes a vector of the user, and one of the item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rowwise.families import layers
from rowwise.families.base import Inputs, Side, Tower, Weights
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class TwoTower(layers.DeepFamily):
    """A dot product of a user's vector and an item's.

    Each vector is the embedding of that side's id, plus an MLP over its other features.

    The id's row bypasses the MLP, whose kernels could grow to undo the L2 on that row.
    """

    has_biases: ClassVar[bool] = True
    needs_sides: ClassVar[bool] = True

    hidden_units: layers.Units = (64,)
    """The width of each hidden layer of both sides' MLPs."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        return {"output/bias": (1,)}

    def tower_variables(self, widths: Sequence[int], sides: Sequence[Side]) -> dict[str, Shape]:
        width, *others = {widths[side.features[0]] for side in sides}
        if others:
            raise ValueError(
                "A two_tower multiplies the user's embedding by the item's. Give both tables the "
                "same embedding_dim."
            )
        shapes: dict[str, Shape] = {}
        for side in sides:
            if inputs := sum(widths[index] for index in side.features[1:]) + len(side.numeric):
                shapes |= layers.shapes(inputs, self._layers(side, width))
        return shapes

    def tower(self, ops: Any, weights: Weights, inputs: Inputs, side: Side) -> Tower:
        width = inputs.widths[0]
        vectors, rest = inputs.embeddings[:, :width], inputs.embeddings[:, width:]
        if side.features[1:] or side.numeric:
            x = ops.concatenate([rest, inputs.numeric], axis=1)
            dropout = self.dropping(ops, inputs)
            vectors += layers.apply(ops, weights, self._layers(side, width), x, dropout)
        return Tower(vectors, ops.sum(inputs.bias, axis=1, keepdims=True))

    def table_stddev(self, width: int) -> float:
        return 0.25 * width**-0.5

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        value = super().first_value(name, shape, rng)
        return 0.1 * value if "_output/" in name else value  # Or it would drown the id's row.

    def _layers(self, side: Side, width: int) -> dict[str, int]:
        return layers.named(side.name, self.hidden_units) | {f"{side.name}_output": width}
