"""DCN V2 (Wang et al. 2021): cross layers x ← x₀ ⊙ (Wx + b) + x, and an MLP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.settings.checks import one_of, whole
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Dcn(layers.DeepFamily):
    """A deep and cross network, whose cross layers learn explicit feature interactions."""

    has_heads: ClassVar[bool] = True

    cross_layers: Annotated[int, whole(1, 100)] = 2
    """The number of cross layers. Each raises the degree of the interactions by one."""
    rank: Annotated[int | None, whole(1).or_none()] = None
    """If set, each cross layer's matrix is the product of two matrices of this rank."""
    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer of the MLP."""
    structure: Annotated[Literal["stacked", "parallel"], one_of("stacked", "parallel")] = "parallel"
    """Whether the MLP follows the cross layers (`stacked`), or runs beside them (`parallel`)."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        width = sum(widths) + numeric
        shapes: dict[str, Shape] = {}
        for index in range(self.cross_layers):
            if self.rank:
                shapes[f"cross_{index}/down/kernel"] = width, self.rank
            shapes |= layers.shapes(self.rank or width, {f"cross_{index}": width})
        if not self._is_parallel:
            return shapes | layers.shapes(width, layers.to_output(self.hidden_units))
        deep = layers.shapes(width, layers.named("hidden", self.hidden_units))
        return shapes | deep | layers.shapes(width + self.hidden_units[-1], {"output": 1})

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        x = first = layers.joined(ops, inputs)
        for index in range(self.cross_layers):
            low = ops.matmul(x, weights[f"cross_{index}/down/kernel"]) if self.rank else x
            x = first * layers.apply(ops, weights, [f"cross_{index}"], low) + x
        dropout = self.dropping(ops, inputs)
        if not self._is_parallel:
            return layers.apply(ops, weights, layers.to_output(self.hidden_units), x, dropout)
        deep = layers.apply(ops, weights, layers.named("hidden", self.hidden_units), first, dropout)
        both = ops.concatenate([x, dropout(ops.relu(deep), "output")], axis=1)
        return layers.apply(ops, weights, ["output"], both)

    @property
    def _is_parallel(self) -> bool:
        return self.structure == "parallel" and len(self.hidden_units) > 0
