"""The kernel step: Numba pools the rows, XLA runs the dense part, and Numba updates the rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from rowwise_tasks.training.step.objective import Dense, Objective
from rowwise_tasks.training.step.stack_ids import stack_bags

_IDS_A_THREAD = 4096
"""The fewest ids that are worth a thread. Fewer are done before another thread has woken."""

SortedIds = tuple[Array, Array]
"""The result of `sorting.by_row`."""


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
        sorted_ids = self._sort(lookups)
        scalars, gradients = self.dense_step(
            pooled, squares, batch.numeric, batch.labels, batch.loss_weights
        )
        loss, *rates = scalars.numpy()
        self._update_tables(batch, lookups, sorted_ids, list(map(memory_of, gradients)), rates)
        return float(loss)

    def score(self, batch: Batch) -> Array:
        """Return the score of each example in the batch, padding included."""
        return self._score(self.gather(self.prepare(batch))[0], batch.numeric).numpy()

    def gather(
        self, lookups: Sequence[Bags], skipped: Collection[int] = ()
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each stack's pooled bags and, under L2, the summed squares of their rows.

        The next call overwrites them. The `skipped` stacks' buffers are not filled.
        """
        results = []
        for index, (stack, bags) in enumerate(zip(self._stacks, lookups, strict=True)):
            shape = *bags.lengths.T.shape, stack.width
            key = index, shape[0]
            if key not in self._buffers:
                squares = shape if self._objective.l2 else (1, 1, 1)
                self._buffers[key] = tf.fill(shape, 0.0), tf.fill(squares, 0.0)
            results.append(self._buffers[key])
            if index not in skipped:
                out = map(memory_of, self._buffers[key])
                pool = partial(
                    stack.pool, stack.table, bags.ids, bags.weights, bags.offsets(), *out
                )
                self._run_evenly(pool, shape[0], len(bags.ids) // _IDS_A_THREAD)
        return [pooled for pooled, _ in results], [squares for _, squares in results]

    def _dense_step(
        self,
        pooled: Sequence[Tensor],
        squares: Sequence[Tensor],
        numeric: Tensor,
        labels: Tensor,
        loss_weights: Tensor,
    ) -> tuple[Tensor, list[Tensor]]:
        """Train the dense variables, and return what the tables' update needs.

        That is a vector of the loss and each stack's rate, and the gradients of the pooled bags.
        """
        dense = self._variables.dense
        with tf.GradientTape() as tape:
            tape.watch(pooled)
            loss = self._loss(dense, pooled, squares, numeric, labels, loss_weights)
        sources = list(pooled), [variable.value for variable in dense.values()]
        pooled_gradients, dense_gradients = tape.gradient(
            loss, sources, unconnected_gradients="zero"
        )
        scalars = tf.stack([loss, *self._rates()])
        self._train_dense(dense_gradients)
        return scalars, pooled_gradients

    def _loss(
        self,
        dense: Dense,
        pooled: Sequence[Tensor],
        squares: Sequence[Tensor],
        numeric: Tensor,
        labels: Tensor,
        loss_weights: Tensor,
        **options: Any,
    ) -> Tensor:
        """Return the batch's loss. The options are those of `Objective.losses`."""
        losses = self._objective.losses(dense, pooled, numeric, labels, **options)
        if l2 := self._objective.l2:  # The kernel adds this term's gradient.
            losses += l2 * tf.add_n([tf.reduce_sum(x, (1, 2)) for x in squares])
        return tf.reduce_sum(losses * loss_weights)

    def _rates(self) -> list[Tensor]:
        """Return each stack's learning rate, for the step that has not been counted yet."""
        return [s.owner.rule_rate(tf.identity(s.owner.learning_rate)) for s in self._stacks]

    def _train_dense(self, gradients: Sequence[Tensor]) -> None:
        """Update the dense variables, and count the step for optimizers that own only tables."""
        variables = self._variables
        variables.optimizers.composite.apply(gradients, list(variables.dense.values()))
        have_applied = {variables.layout.owners[path] for path in variables.dense}
        for name in sorted(variables.optimizers.children.keys() - have_applied):
            variables.optimizers.children[name].iterations.assign_add(1)

    def _sort(
        self, lookups: Sequence[Bags], skipped: Collection[int] = ()
    ) -> dict[int, Future[SortedIds]]:
        """Start sorting each stack's ids on other threads, and return the results by stack."""
        wanted = {index: bags for index, bags in enumerate(lookups) if index not in skipped}
        distinct = {id(bags): bags for bags in wanted.values()}
        by_row = {key: self._others.submit(sorting.by_row, bags) for key, bags in distinct.items()}
        return {index: by_row[id(bags)] for index, bags in wanted.items()}

    def _update_tables(
        self,
        batch: Batch,
        lookups: Sequence[Bags],
        sorted_ids: Mapping[int, Future[SortedIds]],
        gradients: Sequence[Array],
        rates: Sequence[float],
    ) -> None:
        """Apply each stack's rule, given the gradient of its pooled bags."""
        for index, (stack, bags) in enumerate(zip(self._stacks, lookups, strict=True)):
            l2_factors = batch.loss_weights
            if l2 := self._objective.l2:
                l2_factors = np.repeat(l2_factors * np.float32(2 * l2), len(bags.lengths))
            keys, places = sorted_ids[index].result()
            # A row's ids stay with one thread.
            even = self._even_cuts(len(keys), len(keys) // _IDS_A_THREAD)
            cuts = np.searchsorted(keys, keys[even] >> 32 << 32)
            update = partial(stack.update, stack.table, stack.slots, stack.changed, keys, places)
            arguments = bags.weights, gradients[index].reshape(-1, stack.width), l2_factors
            self._run_in_parallel(partial(update, *arguments, rates[index]), cuts, len(keys))

    def _even_cuts(self, count: int, most_parts: int) -> Array:
        parts = max(1, min(self._threads, count, most_parts))
        return np.arange(1, parts) * count // parts

    def _run_evenly(
        self, kernel: Callable[[int, int], None], count: int, most_parts: int | None = None
    ) -> None:
        """Run a kernel over the range from 0 to `count`, in equal parts."""
        parts = count if most_parts is None else most_parts
        self._run_in_parallel(kernel, self._even_cuts(count, parts), count)

    def _run_in_parallel(self, kernel: Callable[[int, int], None], cuts: Array, end: int) -> None:
        """Run a kernel over the range from 0 to `end`, split among threads at `cuts`."""
        edges = [*cuts.tolist(), end]
        others = [self._others.submit(kernel, *span) for span in pairwise(edges)]
        kernel(0, edges[0])
        for other in others:
            other.result()
