"""The kernel step for a model whose cost lies in multiplying its embeddings by weights."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rowwise.backends.portable import Tensor
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtimes.tensorflow.devices import compiled
from rowwise_tasks.training.runtimes.tensorflow.kernels import first_layer, sorting
from rowwise_tasks.training.runtimes.tensorflow.kernels.first_layer import BLOCK, FeatureRows
from rowwise_tasks.training.runtimes.tensorflow.kernels.linear_part import LinearPart, Watcher
from rowwise_tasks.training.runtimes.tensorflow.kernels.products import COLUMNS_A_TILE
from rowwise_tasks.training.runtimes.tensorflow.kernels.step import KernelStep, SortedIds
from rowwise_tasks.training.runtimes.tensorflow.runtime import memory_of
from rowwise_tasks.training.step.objective import Objective

_MIN_FEATURES = 8
"""The fewest features for this step. Fewer leave too little work to share among threads."""


class _Scratch(NamedTuple):
    """The buffers for batches of one size."""

    distinct: dict[int, FeatureRows]
    """The distinct rows of each stack of embeddings, by its index."""
    products: Tensor
    """All the products side by side, in blocks of units."""


class DistinctStep(KernelStep):
    """Trains a model on a CPU, and multiplies each distinct id's row by the weights only once.

    Numba computes the products of `linear_part`, and XLA runs the rest of the family's own code.
    Scoring, and batches with bags, would gain nothing from that, and run as in `KernelStep`.
    """

    @staticmethod
    def units_of(architecture: Architecture) -> int:
        """Return how many columns of products these kernels can compute for a model, if any."""
        fits = all(width % COLUMNS_A_TILE == 0 for width in architecture.widths)
        if not fits or len(architecture.features) < _MIN_FEATURES:
            return 0
        return sum(LinearPart.of(architecture).units)

    def __init__(self, variables: Variables, objective: Objective) -> None:
        super().__init__(variables, objective)
        model, linear = objective.architecture, LinearPart.of(objective.architecture)
        starts = [0, *accumulate(model.widths)]
        self._offsets = {
            index: np.take(starts, objective.readers[index].features)
            for index, stack in enumerate(variables.stacks)
            if stack.part == "embeddings"
        }
        """For each stack of embeddings, where each of its features begins among all of them."""
        self._unpooled = set(self._offsets) if linear.is_only_use and not objective.l2 else set()
        """The stacks whose rows XLA does not need."""
        self._units, self._blocks = linear.units, -(-sum(linear.units) // BLOCK)
        self._matrix_gradient = tf.fill((self._blocks, model.embedded_width, BLOCK), 0.0)
        self._scratch: dict[int, _Scratch] = {}
        self._begin, self._middle, self._finish = map(
            compiled, (self._matrix, self._through_the_rest, self._finish_dense)
        )

    def train(self, batch: Batch, lookups: Sequence[Bags]) -> float:
        if isinstance(batch.ids, Bags):
            return super().train(batch, lookups)
        distinct, products = self._scratch_for(len(batch.labels))
        matrix = memory_of(self._begin())
        for number, (index, read) in enumerate(distinct.items()):
            stack, offsets = self._stacks[index], self._offsets[index]
            gather = partial(first_layer.gathering(stack.width), stack.table, lookups[index].ids)
            self._run_evenly(partial(gather, read), len(offsets))
            arguments = read, matrix, offsets, memory_of(products), number > 0
            self._run_evenly(partial(first_layer.forward, *arguments), self._blocks)
        pooled, squares = self.gather(lookups, skipped=self._unpooled)
        sorted_ids = self._sort(lookups, skipped=self._unpooled)
        for index in self._unpooled:
            sorted_ids[index] = self._others.submit(_by_row, lookups[index], distinct[index])
        scalars, products_gradient, of_pooled, of_dense = self._middle(
            products, pooled, squares, batch.numeric, batch.labels, batch.loss_weights
        )
        # Where XLA had no use for a stack's buffer, that takes the gradient.
        gradients = [memory_of(of_pooled.get(index, x)) for index, x in enumerate(pooled)]
        for index, read in distinct.items():
            kernel = first_layer.backward(self._stacks[index].width, index not in self._unpooled)
            given = read, matrix, self._offsets[index], memory_of(products_gradient)
            results = memory_of(self._matrix_gradient), gradients[index]
            self._run_evenly(partial(kernel, *given, *results), len(read.counts))
        self._finish(of_dense, self._matrix_gradient)
        loss, *rates = scalars.numpy()
        self._update_tables(batch, lookups, sorted_ids, gradients, rates)
        return float(loss)

    def _scratch_for(self, batch_size: int) -> _Scratch:
        if batch_size not in self._scratch:
            distinct = {
                index: FeatureRows.allocate(len(offsets), batch_size, self._stacks[index].width)
                for index, offsets in self._offsets.items()
            }
            products = tf.fill((self._blocks, batch_size, BLOCK), 0.0)
            self._scratch[batch_size] = _Scratch(distinct, products)
        return self._scratch[batch_size]

    def _matrix(self, dense: dict[str, Tensor] | None = None) -> Tensor:
        """Return all the products' matrices side by side, in blocks of units."""
        dense = dense or self._variables.read_dense()
        joined = tf.concat(LinearPart.traced(self._objective.architecture, dense).matrices, 1)
        joined = tf.pad(joined, [[0, 0], [0, -sum(self._units) % BLOCK]])
        return tf.transpose(tf.reshape(joined, (-1, self._blocks, BLOCK)), (1, 0, 2))

    def _through_the_rest(
        self, products: Tensor, pooled: list[Tensor], squares: list[Tensor], *batch: Tensor
    ) -> tuple[Tensor, Tensor, dict[int, Tensor], list[Tensor]]:
        """Run the model from its products on, forward and backward.

        Returns:
            A vector of the loss and each stack's rate, and the gradients of the products, of the
            pooled stacks by their index, and of the dense variables.
        """
        dense = self._variables.read_dense()
        used = {index: x for index, x in enumerate(pooled) if index not in self._unpooled}
        sources = products, used, list(dense.values())
        with tf.GradientTape() as tape:
            tape.watch(sources)
            joined = tf.reshape(tf.transpose(products, (1, 0, 2)), (products.shape[1], -1))
            each = iter(tf.split(joined, [*self._units, -1], axis=1))
            watch = partial(Watcher, multiply=lambda _: next(each))
            loss = self._loss(dense, pooled, squares, *batch, ops_for=watch)
        gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        return tf.stack([loss, *self._rates()]), *gradients

    def _finish_dense(self, gradients: Sequence[Tensor], matrix_gradient: Tensor) -> None:
        """Add the products' share to the dense variables' gradients, and update those."""
        dense = self._variables.read_dense()
        with tf.GradientTape() as tape:
            tape.watch(dense)
            matrix = self._matrix(dense)
        shares = tape.gradient(matrix, list(dense.values()), matrix_gradient, "zero")
        self._train_dense([x + share for x, share in zip(gradients, shares, strict=True)])


def _by_row(bags: Bags, read: FeatureRows) -> SortedIds:
    """Sort as `sorting.by_row` does, but only each feature's first lookup of a row."""
    return sorting.by_row(bags, read.first_positions())
