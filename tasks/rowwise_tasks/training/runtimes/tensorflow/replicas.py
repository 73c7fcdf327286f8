"""The step on the replicas of a mirrored or TPU strategy.

The host finds the distinct rows of the whole batch. Each replica differentiates its examples
with respect to all of those, so one all-reduce sums every id across the replicas, and each then
runs the same rule on its own copy of the table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor
from rowwise.backends.tf_distribute import already_summed
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtimes.tensorflow.devices import Replicas, compiled
from rowwise_tasks.training.step import host_lookups
from rowwise_tasks.training.step.computation import Computation
from rowwise_tasks.training.step.learner import AnyLearner, Outcome
from rowwise_tasks.training.step.lookups import AnyLookup, Lookup
from rowwise_tasks.training.step.objective import Objective

# A TPU would otherwise pad each input to a size that it learns as it runs.
STATIC_SHAPES = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)


def divided(values: Array, count: int) -> Array:
    """Split a batch's values into equal parts.

    The end is padded with zeros, which make examples with no weight in the loss.
    """
    padding = [(0, -len(values) % count), *[(0, 0)] * (values.ndim - 1)]
    padded = np.pad(values, padding)
    return padded.reshape(count, len(padded) // count, *values.shape[1:])


def run_on_each(strategy: Any, function: Any, arguments: Sequence[tuple[Any, ...]]) -> Any:
    """Run a function on each replica with its own arguments, and return their results."""
    own = strategy.experimental_distribute_values_from_function(
        lambda context: arguments[context.replica_id_in_sync_group]
    )
    return strategy.experimental_local_results(strategy.run(function, own, options=STATIC_SHAPES))


class ReplicatedLearner(AnyLearner):
    """Takes one step at a time on all the replicas of a strategy."""

    def __init__(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        devices: Replicas,
        precision: str = "float32",
    ) -> None:
        self.variables = Variables.of(architecture, layout, initial, devices)
        objective = Objective(architecture, self.variables.stacks)
        self._computation = Computation(objective, devices, precision, devices.count)
        self._strategy, self._precision = devices.strategy, precision
        # Replicas cannot synchronize within an XLA program, so only the middle of the step is one.
        self._gradients = compiled(self._computation.gradients)
        self._scores = compiled(self._computation.scores)
        self.on_replicas = tf.function(self._on_replicas, autograph=False)

    def submit(self, batch: Batch) -> list[Outcome]:
        parts = self.divide(batch)
        for changed, lookup in zip(self.variables.changed, parts[0][0], strict=True):
            changed[lookup.rows] = True
        with runtime.tensorfloat32(self._precision == "tensorfloat32"):
            return [Outcome(float(self.on_replicas(parts, is_training=True)[0]))]

    def score(self, batch: Batch) -> Array:
        return np.concatenate(self.on_replicas(self.divide(batch), is_training=False))[: batch.size]

    def divide(self, batch: Batch) -> list[tuple[Any, ...]]:
        """Return each replica's lookups, and its part of `Batch.by_example`."""
        count, readers = self._strategy.num_replicas_in_sync, self._computation.objective.readers
        lookups = host_lookups.prepare(batch, readers)
        if self._computation.objective.architecture.task.ranks_items:
            # An example's loss depends on all the others, so each replica takes the whole batch.
            numeric, labels, loss_weights, keys = batch.by_example
            return [(tuple(lookups), numeric, labels, loss_weights / count, keys)] * count
        examples = [divided(x, count) for x in batch.by_example]
        by_stack: Sequence[Sequence[AnyLookup]]
        if isinstance(lookups[0], Lookup):
            by_stack = [[Lookup(f.rows, own) for own in divided(f.places, count)] for f in lookups]
        else:
            by_stack = host_lookups.divided_bags(lookups, readers, len(batch.labels), count)
        return list(zip(zip(*by_stack, strict=True), *examples, strict=True))

    def _on_replicas(self, parts: Sequence[tuple[Any, ...]], is_training: bool) -> Any:
        return run_on_each(self._strategy, self._step if is_training else self._score, parts)

    def _step(self, lookups: Sequence[AnyLookup], *examples: Tensor) -> Tensor:
        own = self._gradients(*self._read(lookups), lookups, *examples)
        loss, (sums, dense) = tf.distribute.get_replica_context().all_reduce("SUM", own)
        rows = [lookup.rows for lookup in lookups]
        if tf.__internal__.get_enclosing_xla_context() is None:  # As on anything but a TPU.
            for index, stack in enumerate(self.variables.stacks):
                real = tf.reduce_sum(tf.cast(rows[index] < stack.shape[0], "int32"))
                rows[index], sums[index] = rows[index][:real], sums[index][:real]
        with already_summed():
            self.variables.optimizers.apply(rows, sums, dense)
        return loss

    def _score(self, lookups: Sequence[AnyLookup], numeric: Tensor, *_: Tensor) -> Tensor:
        return self._scores(*self._read(lookups), lookups, numeric)

    def _read(self, lookups: Sequence[AnyLookup]) -> tuple[dict[str, Tensor], list[Tensor]]:
        rows = [
            backend.gather(table, tf.minimum(lookup.rows, table.shape[0] - 1))
            for table, lookup in zip(self.variables.tables, lookups, strict=True)
        ]
        return self.variables.read_dense(), rows
