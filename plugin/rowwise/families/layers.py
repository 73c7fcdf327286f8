"""The fully connected layers that several families share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from rowwise.families.base import Inputs, ModelFamily, Tensor, Weights
from rowwise.settings.checks import Check, Decay, Positive, whole
from rowwise.settings.optimizers import Shape

Units = Annotated[
    Sequence[int],
    Check(
        "a list of whole numbers above 0, such as [256, 128]",
        lambda x: isinstance(x, list | tuple) and all(map(whole(1).holds, x)),
    ),
]


Dropout = Callable[[Tensor, str], Tensor]
"""Takes a layer's inputs and its name, and returns the inputs after dropout."""


@dataclass(frozen=True, kw_only=True)
class DeepFamily(ModelFamily):
    """The base of the families that have hidden layers, and so take `dropout`."""

    dropout: Decay = 0.0
    """The share of each hidden layer's outputs that a training step sets to zero."""
    table_scale: Positive = 1.0
    """A factor on the tables' initial rows. A small one keeps rare ids' noise out of the layers."""

    def dropping(self, ops: Any, inputs: Inputs) -> Dropout:
        """Return this batch's dropout, to pass to `apply`."""
        return lambda x, layer: inputs.dropout(ops, x, self.dropout, layer)


def named(prefix: str, units: Sequence[int]) -> dict[str, int]:
    """Return each layer's width by its name: `<prefix>_0`, `<prefix>_1` and so on."""
    return {f"{prefix}_{index}": count for index, count in enumerate(units)}


def to_output(hidden_units: Sequence[int]) -> dict[str, int]:
    """Return the widths of an MLP's hidden layers and of its single output, by name."""
    return {**named("hidden", hidden_units), "output": 1}


def shapes(inputs: int, layers: dict[str, int]) -> dict[str, Shape]:
    """Return the kernel and bias shapes of consecutive layers, given the input's width."""
    result: dict[str, Shape] = {}
    for layer, units in layers.items():
        result |= {f"{layer}/kernel": (inputs, units), f"{layer}/bias": (units,)}
        inputs = units
    return result


def joined(ops: Any, inputs: Inputs) -> Tensor:
    """Concatenate the embeddings and the numeric inputs."""
    return ops.concatenate([inputs.embeddings, inputs.numeric], axis=1)


def apply(
    ops: Any,
    weights: Weights,
    layers: Iterable[str],
    x: Tensor | Inputs,
    dropout: Dropout = lambda x, _: x,
) -> Tensor:
    """Run the named layers in turn. A ReLU and any dropout follow each but the last."""
    for index, layer in enumerate(layers):
        x = _matmul(ops, dropout(ops.relu(x), layer) if index else x, weights[f"{layer}/kernel"])
        x += weights[f"{layer}/bias"]
    return x


def _matmul(ops: Any, x: Tensor | Inputs, kernel: Tensor) -> Tensor:
    if not isinstance(x, Inputs):
        return ops.matmul(x, kernel)
    if not x.is_costly_to_join:
        return ops.matmul(joined(ops, x), kernel)
    upper, lower = ops.split(kernel, [sum(x.widths)])
    return ops.matmul(x.embeddings, upper) + ops.matmul(x.numeric, lower)
