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
    is_costly_to_join: bool = False
    """Whether a layer should take the embeddings and the numbers apart, to spare a large copy."""

    def times(self, kernel: Tensor) -> Tensor:
        """The embeddings and the numbers side by side, times a matrix."""
        if not self.is_costly_to_join:
            return ops.matmul(ops.concatenate([self.embeddings, self.numeric], axis=1), kernel)
        upper, lower = ops.split(kernel, [self.embeddings.shape[1]])
        return ops.matmul(self.embeddings, upper) + ops.matmul(self.numeric, lower)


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
    first, *others = [*(f"hidden_{i}" for i in range(len(family.hidden_units))), "output"]
    x = inputs.times(weights[f"dense/{first}/kernel"]) + weights[f"dense/{first}/bias"]
    for layer in others:
        x = ops.matmul(ops.relu(x), weights[f"dense/{layer}/kernel"])
        x += weights[f"dense/{layer}/bias"]
    return x


_FORWARD: Mapping[type[Family], Callable[..., Tensor]] = {Factorization: _factorization, Mlp: _mlp}


def score(family: Family, weights: Weights, inputs: Inputs) -> Tensor:
    """A logit or, in a regression, the standardized label."""
    return _FORWARD[type(family)](family, weights, inputs)[:, 0]
