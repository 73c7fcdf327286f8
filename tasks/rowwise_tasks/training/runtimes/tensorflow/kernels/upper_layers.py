"""The forward pass, loss and backward pass of an MLP's layers after `first_layer`.

It takes a few examples at a time. It restates `rowwise.families.mlp` and `Objective.losses`, and
the tests check that they agree.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.products import (
    WIDEST_TILE,
    aligned,
    clear,
    multiplying,
    whole_tiles,
)
from rowwise_tasks.training.runtimes.tensorflow.kernels.rows import compiled

_EXAMPLES_AT_ONCE = 64
_multiply, _add_product = multiplying(WIDEST_TILE, adds=False), multiplying(WIDEST_TILE, adds=True)


class Layers(NamedTuple):
    """The weights, or the gradients, of the hidden layers and then the output layer.

    The first kernel has only the rows for the numeric inputs.
    """

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]

    def empty_like(self) -> "Layers":
        """Allocate uninitialized arrays for one thread's gradients."""
        kernels = (aligned(whole_tiles(len(kernel)), kernel.shape[1]) for kernel in self.kernels)
        return Layers(tuple(kernels), tuple(map(np.empty_like, self.biases)))

    def set_to_sum(self, parts: Sequence["Layers"]) -> None:
        """Overwrite these arrays with the sums of the threads' gradients."""
        for out, *terms in zip(
            *(each.kernels + each.biases for each in (self, *parts)), strict=True
        ):
            out[...] = reduce(np.add, terms)[: len(out)]


@compiled
def differentiate(
    weights: Layers,
    transposed: tuple[Array, ...],
    is_binary: bool,
    sums: Array,
    numeric: Array,
    labels: Array,
    loss_weights: Array,
    gradients: Layers,
) -> float:
    """Return these examples' loss, set `gradients`, and replace `sums` with its gradient.

    `sums` is the embeddings' part of the first layer, and `transposed` has each kernel transposed.
    """
    hidden, loss = len(transposed) - 1, 0.0
    activations = [aligned(_EXAMPLES_AT_ONCE, len(bias)) for bias in weights.biases]
    scratch = [aligned(_EXAMPLES_AT_ONCE, len(bias)) for bias in weights.biases]
    for layer in range(hidden + 1):
        clear(gradients.kernels[layer])
        gradients.biases[layer][:] = 0
    for start in range(0, len(sums), _EXAMPLES_AT_ONCE):
        span = slice(start, start + _EXAMPLES_AT_ONCE)
        count = len(sums[span])
        # Each layer's input. On the way back, the gradient from before its ReLU takes its place.
        x = [numeric[span], sums[span]] + [buffer[:count] for buffer in activations[1:hidden]]
        _add_product(x[1], x[0], weights.kernels[0])
        for layer in range(hidden):
            if layer:
                _multiply(x[layer + 1], x[layer], weights.kernels[layer])
            _activate(x[layer + 1], weights.biases[layer])
        loss += _output(x[hidden], weights, is_binary, labels[span], loss_weights[span], gradients)
        for layer in range(hidden - 1, -1, -1):
            _add_rows(gradients.biases[layer], x[layer + 1])
            _add_product(gradients.kernels[layer], x[layer].T, x[layer + 1])
            if layer:
                _multiply(scratch[layer - 1][:count], x[layer + 1], transposed[layer])
                _replace_active(x[layer], scratch[layer - 1])
    return loss


@compiled
def _output(
    x: Array,
    weights: Layers,
    is_binary: bool,
    labels: Array,
    loss_weights: Array,
    gradients: Layers,
) -> float:
    """Return the loss at the output layer, add to its gradients, and backpropagate into `x`."""
    kernel, kernel_gradient, total = weights.kernels[-1].ravel(), gradients.kernels[-1].ravel(), 0.0
    for i, label in enumerate(labels):
        score = weights.biases[-1][0]
        for j in range(len(kernel)):
            score += x[i, j] * kernel[j]
        if is_binary:
            loss = max(score, 0) - score * label + np.log1p(np.exp(-abs(score)))
            slope = 1 / (1 + np.exp(-score)) - label
        else:
            loss, slope = (score - label) * (score - label), 2 * (score - label)
        total += loss_weights[i] * loss
        score_gradient = np.float32(loss_weights[i] * slope)
        gradients.biases[-1][0] += score_gradient
        for j in range(len(kernel)):
            kernel_gradient[j] += score_gradient * x[i, j]
            x[i, j] = score_gradient * kernel[j] * (x[i, j] > 0)
    return total


@compiled
def _activate(x: Array, bias: Array) -> None:
    """Add the bias and apply a ReLU, in place."""
    for i in range(len(x)):
        for j in range(len(bias)):
            value = x[i, j] + bias[j]
            x[i, j] = np.float32(0) if value < 0 else value  # NaN must reach the loss.


@compiled
def _add_rows(total: Array, matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in range(len(total)):
            total[j] += matrix[i, j]


@compiled
def _replace_active(x: Array, gradient: Array) -> None:
    """Backpropagate through a ReLU, replacing its output `x` with the masked gradient."""
    for i in range(len(x)):
        for j in range(x.shape[1]):
            x[i, j] = gradient[i, j] * (x[i, j] > 0)
