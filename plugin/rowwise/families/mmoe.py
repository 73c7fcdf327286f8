"""Multi-gate mixture of experts (Ma et al. 2018), for several labels."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.families.signature import Signature
from rowwise.settings.checks import whole
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Mmoe(layers.DeepFamily):
    """Expert MLPs that all labels share, with a gate and a tower for each label.

    A label's gate weighs the experts for each example, so that labels which have little in common
    can use different experts. Gates and towers are numbered by their labels' names, in sorted
    order.
    """

    has_heads: ClassVar[bool] = True

    experts: Annotated[int, whole(1, 100)] = 4
    """The number of experts."""
    hidden_units: layers.Units = (64,)
    """The width of each layer of an expert."""
    tower_units: layers.Units = (32,)
    """The width of each hidden layer of a label's tower."""

    def variables_for(self, signature: Signature) -> dict[str, Shape]:
        if not self.hidden_units:
            raise ValueError("An mmoe's experts need a layer. Give hidden_units a width.")
        width, heads = sum(signature.widths) + signature.numeric, len(signature.labels)
        shapes: dict[str, Shape] = {}
        for expert in range(self.experts):
            shapes |= layers.shapes(width, self._expert(expert))
        for head in range(heads):
            shapes |= layers.shapes(width, {f"gate_{head}": self.experts})
            shapes |= layers.shapes(self.hidden_units[-1], self._tower(head))
        return shapes | layers.shapes(
            [*self.hidden_units, *self.tower_units][-1], {"output": heads}
        )

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        x, dropout = layers.joined(ops, inputs), self.dropping(ops, inputs)

        def hidden(names: dict[str, int], x: Tensor) -> Tensor:
            for name in names:
                x = dropout(ops.relu(layers.apply(ops, weights, [name], x)), name)
            return x

        experts = ops.stack([hidden(self._expert(each), x) for each in range(self.experts)], axis=1)
        towers = []
        for head in range(weights["output/bias"].shape[0]):
            gate = ops.softmax(layers.apply(ops, weights, [f"gate_{head}"], x))
            towers.append(hidden(self._tower(head), ops.sum(gate[:, :, None] * experts, axis=1)))
        products = ops.stack(towers, axis=2) * weights["output/kernel"]
        return ops.sum(products, axis=1) + weights["output/bias"]

    def _expert(self, index: int) -> dict[str, int]:
        return layers.named(f"expert_{index}/hidden", self.hidden_units)

    def _tower(self, index: int) -> dict[str, int]:
        return layers.named(f"tower_{index}/hidden", self.tower_units)
