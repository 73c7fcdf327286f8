"""The kernel step: Numba pools the rows, XLA runs the dense part, and Numba updates the rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor, Variable
from rowwise.encoding.bags import Bags
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.machine import usable_cores
from rowwise_tasks.training.model.parts import Part
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtimes.tensorflow.devices import compiled
from rowwise_tasks.training.runtimes.tensorflow.kernels import rows, sorting
from rowwise_tasks.training.runtimes.tensorflow.kernels.translation import row_update_source
from rowwise_tasks.training.runtimes.tensorflow.runtime import memory_of
from rowwise_tasks.training.step.objective import Objective
from rowwise_tasks.training.step.stack_ids import stack_bags

_IDS_A_THREAD = 4096
"""The fewest ids that are worth a thread. Fewer are done before another thread has woken."""


class StackKernels:
    """One stack's memory, and the kernels for its width and its rule."""

    def __init__(self, table: Variable, changed: Array, owner: Any, with_l2: bool) -> None:
        slots = {slot.name: slot.value for slot in owner.own_slots() if slot.owner is table}
        ranks = {name: len(slot.shape) for name, slot in slots.items()}
        self.owner, self.table, self.changed = owner, Part(table).memory(), changed
        self.width = self.table.shape[1]
        matrices = [Part(slot).memory().reshape(len(self.table), -1) for slot in slots.values()]
        self.slots = tuple(matrices) or (self.table,)  # Numba cannot loop over an empty tuple.
        self.pool = rows.pooling(self.width, with_l2)
        self.update = rows.updating(
            self.width, row_update_source(owner, self.width, ranks), with_l2
        )


class KernelStep:
    """A training step on a CPU, in which Numba reads and updates the tables in place.

    Every table's optimizer must be lazy and local to the row. XLA never writes to a table.
    """

    def __init__(self, variables: Variables, objective: Objective) -> None:
        self._variables, self._objective = variables, objective
        self._stacks = [
            StackKernels(
                table, changed, variables.optimizers.children[stack.owner], bool(objective.l2)
            )
            for stack, table, changed in zip(
                variables.stacks, variables.tables, variables.changed, strict=True
            )
        ]
        self._threads = tf.config.threading.get_intra_op_parallelism_threads() or usable_cores()
        self._others = ThreadPoolExecutor(max(1, self._threads - 1), "kernel")
        self._buffers: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        self.dense_step = compiled(self._dense_step)
        self._score = compiled(partial(objective.scores, variables.dense))

    def prepare(self, batch: Batch) -> list[Bags]:
        """Return the batch's bags of rows for each stack."""
        # A table's embeddings and biases have equal readers, and share the work.
        lookups = {reader: stack_bags(batch.ids, reader) for reader in set(self._objective.readers)}
        return [lookups[reader] for reader in self._objective.readers]

    def train(self, batch: Batch, lookups: Sequence[Bags]) -> float:
        """Take one step, and return the batch's loss before it."""
        pooled, squares = self.gather(lookups)
        distinct = {id(bags): bags for bags in lookups}
        by_row = {key: self._others.submit(sorting.by_row, bags) for key, bags in distinct.items()}
        examples = batch.by_example
        scalars, gradients = self.dense_step(pooled, squares, *examples)
        loss_weights = examples[2]
        loss, *rates = scalars.numpy()
        for stack, bags, gradient, rate in zip(
            self._stacks, lookups, gradients, rates, strict=True
        ):
            l2 = self._objective.l2
            l2_factors = (
                np.repeat(loss_weights * np.float32(2 * l2), len(bags.lengths))
                if l2
                else loss_weights
            )
            keys, places = by_row[id(bags)].result()
            self._update(stack, keys, places, bags.weights, memory_of(gradient), l2_factors, rate)
        return float(loss)

    def score(self, batch: Batch) -> Array:
        """Return the score of each example in the batch, padding included."""
        return self._score(self.gather(self.prepare(batch))[0], batch.numeric).numpy()

    def gather(self, lookups: Sequence[Bags]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each stack's pooled bags and, under L2, the summed squares of their rows.

        The next call overwrites them.
        """
        results = []
        for index, (stack, bags) in enumerate(zip(self._stacks, lookups, strict=True)):
            shape, starts = (*bags.lengths.T.shape, stack.width), bags.offsets()
            key = index, shape[0]
            if key not in self._buffers:
                squares = shape if self._objective.l2 else (1, 1, 1)
                self._buffers[key] = tf.fill(shape, 0.0), tf.fill(squares, 0.0)
            results.append(self._buffers[key])
            cuts = self._even_cuts(len(bags.ids)) * shape[0] // max(1, len(bags.ids))
            out = map(memory_of, self._buffers[key])
            pool = partial(stack.pool, stack.table, bags.ids, bags.weights, starts, *out)
            self._run_in_parallel(pool, cuts, shape[0])
        return [pooled for pooled, _ in results], [squares for _, squares in results]

    def _dense_step(
        self,
        pooled: Sequence[Tensor],
        squares: Sequence[Tensor],
        *examples: Tensor,
    ) -> tuple[Tensor, list[Tensor]]:
        """Train the dense variables, and return what the tables' update needs.

        That is a vector of the loss and each stack's rate, and the gradients of the pooled bags.
        """
        objective, dense = self._objective, self._variables.dense
        with tf.GradientTape() as tape:
            tape.watch(pooled)
            losses, for_batch = objective.losses(dense, pooled, examples)
            if objective.l2:  # The kernel adds this term's gradient.
                losses += objective.l2 * tf.add_n([tf.reduce_sum(x, (1, 2)) for x in squares])
            loss = tf.reduce_sum(losses * examples[2]) + for_batch
        sources = list(pooled), [variable.value for variable in dense.values()]
        pooled_gradients, dense_gradients = tape.gradient(
            loss, sources, unconnected_gradients="zero"
        )
        # The rates are read before the step is counted.
        rates = [s.owner.rule_rate(tf.identity(s.owner.learning_rate)) for s in self._stacks]
        scalars = tf.stack([loss, *rates])
        self._train_dense(dense_gradients)
        return scalars, pooled_gradients

    def _train_dense(self, gradients: Sequence[Tensor]) -> None:
        """Update the dense variables, and count the step for optimizers that own only tables."""
        variables = self._variables
        variables.optimizers.composite.apply(gradients, list(variables.dense.values()))
        have_applied = {variables.layout.owners[path] for path in variables.dense}
        for name in sorted(variables.optimizers.children.keys() - have_applied):
            variables.optimizers.children[name].iterations.assign_add(1)

    def _update(
        self,
        stack: StackKernels,
        keys: Array,
        places: Array,
        weights: Array,
        gradient: Array,
        l2_factors: Array,
        rate: float,
    ) -> None:
        # A row's ids stay with one thread.
        cuts = np.searchsorted(keys, keys[self._even_cuts(len(keys))] >> 32 << 32)
        update = partial(stack.update, stack.table, stack.slots, stack.changed)
        arguments = keys, places, weights, gradient.reshape(-1, stack.width), l2_factors, rate
        self._run_in_parallel(partial(update, *arguments), cuts, len(keys))

    def _even_cuts(self, ids: int) -> Array:
        parts = max(1, min(self._threads, ids // _IDS_A_THREAD))
        return np.arange(1, parts) * ids // parts

    def _run_in_parallel(self, kernel: Callable[[int, int], None], cuts: Array, end: int) -> None:
        """Run a kernel over the range from 0 to `end`, split among threads at `cuts`."""
        edges = [*cuts.tolist(), end]
        others = [self._others.submit(kernel, *span) for span in pairwise(edges)]
        kernel(0, edges[0])
        for other in others:
            other.result()
