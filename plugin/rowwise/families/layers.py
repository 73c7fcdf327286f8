"""The fully connected layers that several families share."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.settings.checks import Check, whole
from rowwise.settings.optimizers import Shape

Units = Annotated[
    Sequence[int],
    Check(
        "a list of whole numbers above 0, such as [256, 128]",
        lambda x: isinstance(x, list | tuple) and all(map(whole(1).holds, x)),
    ),
]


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


def apply(ops: Any, weights: Weights, layers: Iterable[str], x: Tensor | Inputs) -> Tensor:
    """Run the named layers in turn, with a ReLU between two layers and none after the last."""
    for index, layer in enumerate(layers):
        x = _matmul(ops, ops.relu(x) if index else x, weights[f"{layer}/kernel"])
        x += weights[f"{layer}/bias"]
    return x


def _matmul(ops: Any, x: Tensor | Inputs, kernel: Tensor) -> Tensor:
    if not isinstance(x, Inputs):
        return ops.matmul(x, kernel)
    if not x.is_costly_to_join:
        return ops.matmul(joined(ops, x), kernel)
    upper, lower = ops.split(kernel, [sum(x.widths)])
    return ops.matmul(x.embeddings, upper) + ops.matmul(x.numeric, lower)
