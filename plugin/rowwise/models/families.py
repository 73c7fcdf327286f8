"""Each family's forward pass, from the rows that a batch looked up to one score an example."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.settings.models import Factorization, Family, Mlp


class Inputs(NamedTuple):
    numeric: Tensor
    embeddings: Tensor
    """(batch, summed width): the features' rows side by side."""
    bias: Tensor = None
    """(batch, features), in a family whose tables have biases."""


Weights = Mapping[str, Tensor]


def _factorization(family: Factorization, weights: Weights, inputs: Inputs) -> Tensor:
    """Biases, a linear term, and the dot product of every pair of features."""
    features = inputs.bias.shape[1]
    rows = ops.reshape(inputs.embeddings, (-1, features, inputs.embeddings.shape[1] // features))
    pairs = (ops.square(ops.sum(rows, axis=1)) - ops.sum(ops.square(rows), axis=1)) / 2
    score = ops.sum(pairs, axis=1, keepdims=True) + ops.sum(inputs.bias, axis=1, keepdims=True)
    score += weights["dense/output/bias"]
    if "dense/numeric/kernel" in weights:
        score += ops.matmul(inputs.numeric, weights["dense/numeric/kernel"])
    return score


def _mlp(family: Mlp, weights: Weights, inputs: Inputs) -> Tensor:
    def dense(layer: str, x: Tensor) -> Tensor:
        return ops.matmul(x, weights[f"dense/{layer}/kernel"]) + weights[f"dense/{layer}/bias"]

    x = ops.concatenate([inputs.embeddings, inputs.numeric], axis=1)
    for index in range(len(family.hidden_units)):
        x = ops.relu(dense(f"hidden_{index}", x))
    return dense("output", x)


_FORWARD: Mapping[type[Family], Callable[..., Tensor]] = {Factorization: _factorization, Mlp: _mlp}


def score(family: Family, weights: Weights, inputs: Inputs) -> Tensor:
    """A logit or, in a regression, the standardized label."""
    return _FORWARD[type(family)](family, weights, inputs)[:, 0]
