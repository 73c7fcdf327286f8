"""Pool the rows, run the dense part in XLA, and update the rows where they lie."""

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
"""Fewer are done before another thread has woken."""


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
    """Every table's owner must be lazy and local to the row. XLA never writes to a table."""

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
        # A table's embeddings and biases have equal readers, and share the work.
        lookups = {reader: stack_bags(batch.ids, reader) for reader in set(self._objective.readers)}
        return [lookups[reader] for reader in self._objective.readers]

    def train(self, batch: Batch, lookups: Sequence[Bags]) -> float:
        pooled, squares = self.gather(lookups)
        distinct = {id(bags): bags for bags in lookups}
        by_row = {key: self._others.submit(sorting.by_row, bags) for key, bags in distinct.items()}
        loss_weights = batch.loss_weights
        figures, gradients = self.dense_step(
            pooled, squares, batch.numeric, batch.labels, loss_weights
        )
        loss, *rates = figures.numpy()
        for stack, bags, gradient, rate in zip(
            self._stacks, lookups, gradients, rates, strict=True
        ):
            l2 = self._objective.l2
            pulls = (
                np.repeat(loss_weights * np.float32(2 * l2), len(bags.lengths))
                if l2
                else loss_weights
            )
            keys, places = by_row[id(bags)].result()
            self._update(stack, keys, places, bags.weights, memory_of(gradient), pulls, rate)
        return float(loss)

    def score(self, batch: Batch) -> Array:
        return self._score(self.gather(self.prepare(batch))[0], batch.numeric).numpy()

    def gather(self, lookups: Sequence[Bags]) -> tuple[list[Tensor], list[Tensor]]:
        """For each stack its bags' activations and, under L2, their rows' summed squares.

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
            cuts = np.searchsorted(starts, self._even_cuts(len(bags.ids)))
            out = map(memory_of, self._buffers[key])
            pool = partial(stack.pool, stack.table, bags.ids, bags.weights, starts, *out)
            self._share(pool, cuts, len(starts) - 1)
        return [pooled for pooled, _ in results], [squares for _, squares in results]

    def _dense_step(
        self,
        pooled: Sequence[Tensor],
        squares: Sequence[Tensor],
        numeric: Tensor,
        labels: Tensor,
        loss_weights: Tensor,
    ) -> tuple[Tensor, list[Tensor]]:
        """Train the dense variables. Gives the loss and each stack's rate, and the gradients."""
        objective, dense = self._objective, self._variables.dense
        with tf.GradientTape() as tape:
            tape.watch(pooled)
            losses = objective.losses(dense, pooled, numeric, labels)
            if objective.l2:  # The kernel adds this term's gradient.
                losses += objective.l2 * tf.add_n([tf.reduce_sum(x, (1, 2)) for x in squares])
            loss = tf.reduce_sum(losses * loss_weights)
        sources = list(pooled), [variable.value for variable in dense.values()]
        of_pooled, of_dense = tape.gradient(loss, sources, unconnected_gradients="zero")
        figures = tf.stack([loss, *self._rates()])
        self._train_dense(of_dense)
        return figures, of_pooled

    def _rates(self) -> list[Tensor]:
        """Each stack's, for the step that is not yet counted."""
        return [s.owner.rule_rate(tf.identity(s.owner.learning_rate)) for s in self._stacks]

    def _train_dense(self, gradients: Sequence[Tensor]) -> None:
        """This also counts the step for the optimizers that own only tables."""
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
        pulls: Array,
        rate: float,
    ) -> None:
        # A row's ids stay with one thread.
        cuts = np.searchsorted(keys, keys[self._even_cuts(len(keys))] >> 32 << 32)
        update = partial(stack.update, stack.table, stack.slots, stack.changed)
        arguments = keys, places, weights, gradient.reshape(-1, stack.width), pulls, rate
        self._share(partial(update, *arguments), cuts, len(keys))

    def _even_cuts(self, ids: int) -> Array:
        parts = max(1, min(self._threads, ids // _IDS_A_THREAD))
        return np.arange(1, parts) * ids // parts

    def _share(self, kernel: Callable[[int, int], None], cuts: Array, end: int) -> None:
        edges = [*cuts.tolist(), end]
        others = [self._others.submit(kernel, *span) for span in pairwise(edges)]
        kernel(0, edges[0])
        for other in others:
            other.result()
