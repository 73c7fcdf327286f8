"""Finds where a model family multiplies its embeddings by weights, by watching its calls to `ops`.

A family is written once, against `keras.ops`. Given `Watcher` in its place, the same code yields
the matrices of those products, or computes its scores from products that were made elsewhere.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import tensorflow as tf
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.families.architecture import Architecture
from rowwise_tasks.training.step.objective import Dense

_TRIAL_BATCH = 8


class Watcher:
    """A stand-in for `keras.ops`, which hands products of embeddings and weights to a function.

    It sees `ops.matmul` of the embeddings, alone or concatenated with other columns, and a matrix
    that does not depend on the batch.

    Args:
        inputs: The batch's inputs, by their names in `Inputs`.
        multiply: Given such a matrix, returns the embeddings' product with it.
    """

    def __init__(self, inputs: dict[str, Any], multiply: Callable[[Tensor], Tensor]) -> None:
        self._embeddings, self._multiply = inputs["embeddings"], multiply
        self._of_batch = [x for x in inputs.values() if tf.is_tensor(x)]
        self._joined: list[tuple[Tensor, Sequence[Tensor]]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(ops, name)

    def concatenate(self, xs: Sequence[Tensor], axis: int = 0) -> Tensor:
        """Concatenate tensors, and remember the parts if the embeddings are among them."""
        joined = ops.concatenate(xs, axis)
        if axis in (1, -1) and any(x is self._embeddings for x in xs):
            self._joined.append((joined, list(xs)))
        return joined

    def matmul(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Multiply two tensors, and leave any part of the embeddings to `multiply`."""
        parts = next((parts for joined, parts in self._joined if joined is x1), [x1])
        if not any(x is self._embeddings for x in parts) or not self._is_fixed_matrix(x2):
            return ops.matmul(x1, x2)
        *cuts, _ = accumulate(x.shape[1] for x in parts)
        first, *others = map(self._product, parts, ops.split(x2, cuts) if cuts else [x2])
        return sum(others, first)

    def _is_fixed_matrix(self, x: Tensor) -> bool:
        is_beside = tf.is_symbolic_tensor(x) and x.graph is self._embeddings.graph
        return is_beside and len(x.shape) == 2 and not depends([x], self._of_batch)

    def _product(self, x: Tensor, matrix: Tensor) -> Tensor:
        if x is not self._embeddings:
            return ops.matmul(x, matrix)
        self._of_batch.append(product := self._multiply(matrix))
        return product


class LinearPart(NamedTuple):
    """The products of a model's embeddings and its weights."""

    matrices: list[Tensor]
    """The matrix of each product, in the order of the family's calls."""
    is_only_use: bool
    """Whether the model uses its embeddings in no other way."""

    @classmethod
    def traced(cls, architecture: Architecture, dense: Dense) -> "LinearPart":
        """Trace the model on a batch of zeros, in the graph that is being built.

        XLA drops all that the matrices do not need.
        """
        widths = {"embeddings": architecture.embedded_width, "numeric": architecture.numeric}
        widths |= {"bias": len(architecture.features)} if architecture.family.has_biases else {}
        inputs = {name: _zeros(width) for name, width in widths.items()}
        matrices: list[Tensor] = []

        def multiply(matrix: Tensor) -> Tensor:
            matrices.append(matrix)
            return _zeros(matrix.shape[1])

        watcher = Watcher(inputs, multiply)
        scores = architecture.score(watcher, dense, **inputs, is_costly_to_join=True)
        return cls(matrices, not depends([scores], [inputs["embeddings"]]))

    @classmethod
    def of(cls, architecture: Architecture) -> "LinearPart":
        """Trace the model with no weights, for the shapes alone."""
        with tf.Graph().as_default():
            shapes = architecture.dense_shapes().items()
            dense = {path: tf.compat.v1.placeholder(tf.float32, shape) for path, shape in shapes}
            return cls.traced(architecture, dense)

    @property
    def units(self) -> list[int]:
        """The number of columns of each product."""
        return [matrix.shape[1] for matrix in self.matrices]


def depends(results: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Return whether any of a graph's tensors is computed from any of `sources`."""
    left, seen = [x.op for x in results], set()
    while left:
        if (op := left.pop()) not in seen:
            seen.add(op)
            left += [x.op for x in op.inputs]
    return any(x.op in seen for x in sources)


def _zeros(columns: int) -> Tensor:
    return tf.identity(tf.zeros((_TRIAL_BATCH, columns)))
