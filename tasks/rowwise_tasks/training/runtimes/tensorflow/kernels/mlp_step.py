"""The kernel step for an MLP whose cost lies in its first layer. XLA runs only the optimizer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture
from rowwise.families.mlp import Mlp
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.parts import Part
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtimes.tensorflow.devices import compiled
from rowwise_tasks.training.runtimes.tensorflow.kernels import first_layer, upper_layers
from rowwise_tasks.training.runtimes.tensorflow.kernels.first_layer import BLOCK, FeatureRows
from rowwise_tasks.training.runtimes.tensorflow.kernels.products import (
    ROWS_A_TILE,
    WIDEST_TILE,
    whole_tiles,
)
from rowwise_tasks.training.runtimes.tensorflow.kernels.step import KernelStep
from rowwise_tasks.training.runtimes.tensorflow.kernels.upper_layers import Layers
from rowwise_tasks.training.runtimes.tensorflow.runtime import memory_of
from rowwise_tasks.training.step.objective import Objective

_MIN_FEATURES = 8
"""The fewest features for this step. Fewer leave too little work to share among threads."""
_UPPER_WEIGHTS_UP_TO = 1 << 16
"""The most weights after the first layer.

More would not fit a core's cache, and XLA's products are then faster.
"""


class MlpStep(KernelStep):
    """Trains an MLP on a CPU, computing the first layer once for each distinct id.

    Scoring, and batches with bags, would gain nothing from that, and run as in `KernelStep`.
    """

    @staticmethod
    def suits(architecture: Architecture) -> bool:
        """Return whether the model is an MLP whose sizes fit these kernels."""
        # Not a subclass, which may score in a way of its own.
        units = architecture.family.hidden_units if type(architecture.family) is Mlp else ()
        return (
            len(units) > 0
            and units[0] % BLOCK == 0
            and all(count % WIDEST_TILE == 0 for count in units)
            and sum(below * above for below, above in pairwise(units)) <= _UPPER_WEIGHTS_UP_TO
            and all(table.width % ROWS_A_TILE == 0 for table in architecture.tables.values())
            and len(architecture.features) >= _MIN_FEATURES
        )

    def __init__(self, variables: Variables, objective: Objective) -> None:
        super().__init__(variables, objective)
        model = objective.architecture
        starts = [0, *accumulate(model.tables[table].width for table in model.features.values())]
        self._offsets = [np.take(starts, reader.features) for reader in objective.readers]
        self._embedded, self._is_binary = model.embedded_width, model.task.has_classes
        self._gradients = [tf.fill(variable.shape, 0.0) for variable in variables.dense.values()]
        self._dense_gradients = [memory_of(gradient) for gradient in self._gradients]
        self._upper_gradients = self._upper(self._dense_gradients)
        self._scratch: dict[int, tuple[list[FeatureRows], Array]] = {}
        self._finish = compiled(self._finish_dense)

    def train(self, batch: Batch, lookups: Sequence[Bags]) -> float:
        if isinstance(batch.ids, Bags):
            return super().train(batch, lookups)
        distinct, sums = self._scratch_for(len(batch.labels))
        loss = self._differentiate(batch, lookups, distinct, sums)
        by_row = [self._others.submit(each.by_row) for each in distinct]
        rates = self._finish(self._gradients).numpy()
        for i, stack in enumerate(self._stacks):
            l2_factors = batch.loss_weights
            if l2 := self._objective.l2:
                l2_factors, term = distinct[i].l2(l2_factors * np.float32(l2))
                loss += term
            keys, places = by_row[i].result()
            gradient = distinct[i].gradients
            self._update(stack, keys, places, lookups[i].weights, gradient, l2_factors, rates[i])
        return loss

    def _scratch_for(self, batch_size: int) -> tuple[list[FeatureRows], Array]:
        """Return the buffers for the distinct rows and the first layer's sums, made once."""
        if batch_size not in self._scratch:
            shapes = zip(self._offsets, self._stacks, strict=True)
            distinct = [
                FeatureRows.allocate(len(o), batch_size, stack.width) for o, stack in shapes
            ]
            sums = tf.fill((whole_tiles(batch_size), self._dense_gradients[0].shape[1]), 0.0)
            self._scratch[batch_size] = distinct, memory_of(sums)
        return self._scratch[batch_size]

    def _differentiate(
        self, batch: Batch, lookups: Sequence[Bags], distinct: Sequence[FeatureRows], sums: Array
    ) -> float:
        """Return the loss without L2, and write the gradients to `distinct` and `_gradients`."""
        dense = [Part(variable).memory() for variable in self._variables.dense.values()]
        stacks = list(zip(self._stacks, distinct, self._offsets, strict=True))
        blocks = sums.shape[1] // BLOCK
        for i, (stack, read, offsets) in enumerate(stacks):
            gather, rows = first_layer.gathering(stack.width), lookups[i].ids
            self._run_evenly(partial(gather, stack.table, rows, read), len(offsets))
            project = first_layer.forward(stack.width, adds=i > 0)
            self._run_evenly(partial(project, read, dense[0], offsets, sums), blocks)
        loss = self._through_upper_layers(self._upper(dense), batch, sums)
        for stack, read, offsets in stacks:
            arguments = read, dense[0], offsets, sums, self._dense_gradients[0]
            self._run_evenly(partial(first_layer.backward(stack.width), *arguments), len(offsets))
        return loss

    def _upper(self, dense: Sequence[Array]) -> Layers:
        """Select the layers of `upper_layers` from the dense variables, or from their gradients."""
        return Layers((dense[0][self._embedded :], *dense[2::2]), tuple(dense[1::2]))

    def _through_upper_layers(self, weights: Layers, batch: Batch, sums: Array) -> float:
        """Return the loss, set the upper layers' gradients, and replace `sums` with its gradient.

        Each thread takes some examples, so the last bits depend on the number of threads, as in
        XLA.
        """
        numbers = batch.numeric.shape[1]
        numeric = np.zeros((len(sums), whole_tiles(numbers)), np.float32)
        labels, loss_weights = np.zeros((2, len(sums)), np.float32)
        given = slice(len(batch.labels))
        numeric[given, :numbers], labels[given] = batch.numeric, batch.labels
        loss_weights[given] = batch.loss_weights
        transposed = tuple(kernel.T.copy() for kernel in weights.kernels)
        results: dict[int, tuple[float, Layers]] = {}

        def run(first: int, last: int) -> None:
            span, own = slice(first * ROWS_A_TILE, last * ROWS_A_TILE), weights.empty_like()
            examples = sums[span], numeric[span], labels[span], loss_weights[span]
            loss = upper_layers.differentiate(weights, transposed, self._is_binary, *examples, own)
            results[first] = loss, own

        self._run_evenly(run, len(sums) // ROWS_A_TILE)
        losses, parts = zip(*(results[first] for first in sorted(results)), strict=True)
        self._upper_gradients.set_to_sum(parts)
        return sum(losses)

    def _finish_dense(self, gradients: Sequence[Tensor]) -> Tensor:
        """Update the dense variables, and return each stack's learning rate for this step."""
        rates = tf.stack(self._rates())
        self._train_dense(gradients)
        return rates

    def _run_evenly(self, kernel: Callable[[int, int], None], count: int) -> None:
        parts = min(self._threads, count)
        self._run_in_parallel(kernel, np.arange(1, parts) * count // parts, count)
