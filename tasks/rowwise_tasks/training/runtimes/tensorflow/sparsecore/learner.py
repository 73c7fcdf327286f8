"""Training with the tables on a TPU's SparseCores, and the dense part on its TensorCores.

The host keeps a copy of the whole model, which it brings up to date to score it or to save it.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise.backends.tf_distribute import already_summed
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import Tpu
from rowwise_tasks.training.model.parts import Part, Source
from rowwise_tasks.training.model.snapshot import EVERYTHING, BlockingSnapshot, Wanted
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.devices import OneDevice, Replicas
from rowwise_tasks.training.runtimes.tensorflow.replicas import run_on_each
from rowwise_tasks.training.runtimes.tensorflow.sparsecore import inputs as sparsecore_inputs
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.partitions import Limits
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.tables import (
    SparseCoreTables,
    feature_configs,
)
from rowwise_tasks.training.step import host_lookups
from rowwise_tasks.training.step.computation import Computation, narrow_dtype
from rowwise_tasks.training.step.learner import AnyLearner, Outcome
from rowwise_tasks.training.step.objective import Objective

_PIPELINED_STEPS = 32
"""The steps in one call when pipelining. Only the steps of one loop on the TPU can overlap."""

log = logging.getLogger(__name__)


class SparseCoreLearner(AnyLearner):
    """Trains with the tables on SparseCores, and recompiles when a batch exceeds its limits."""

    def __init__(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        devices: Replicas,
        settings: Tpu,
        sample: Iterable[Batch],
        precision: str = "float32",
    ) -> None:
        """Make the model. Limits on ids that `settings` leaves open are estimated from `sample`."""
        self.variables = Variables.of(architecture, layout, initial, OneDevice("cpu"))
        strategy = devices.strategy
        self._strategy, self._settings, self._cores = (
            strategy,
            settings,
            strategies.sparse_cores(strategy),
        )
        self._objective = Objective(architecture, self.variables.stacks)
        self._dtype = narrow_dtype(precision)
        self._steps_per_call = (
            _PIPELINED_STEPS if settings.pipeline_execution_with_tensor_core else 1
        )
        self._dense = Variables(layout, [], architecture.dense_shapes(), devices)
        self._dense.build_optimizers()
        with strategy.scope():
            self._losses = tf.Variable(tf.zeros(self._steps_per_call), trainable=False)
        needs = zip(*(self._needs(self._ids_of(batch)) for batch in sample), strict=True)
        self.limits = list(map(self._limits_for, needs))
        self.tables: SparseCoreTables | None = None
        self._waiting: list[tuple[Batch, list[Bags]]] = []
        self._open_snapshot: BlockingSnapshot | None = None
        self._is_ahead_of_host = False

    @property
    def in_flight(self) -> int:
        return len(self._waiting)

    def submit(self, batch: Batch) -> list[Outcome]:
        ids, outcomes = self._ids_of(batch), []
        for index, needed in enumerate(self._needs(ids)):
            self.variables.changed[index][ids[index].ids] = True
            if not self.limits[index].allow(needed):
                outcomes += self.drain()
                self._pull()
                wider = self._limits_for([needed])
                self.limits[index] = Limits(*map(max, self.limits[index], wider))
                self.tables = None
        self._waiting.append((batch, ids))
        return outcomes + (self.drain() if self.in_flight == self._steps_per_call else [])

    def drain(self) -> list[Outcome]:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return []
        inputs = sparsecore_inputs.arrange(
            waiting, self._strategy.num_replicas_in_sync, self._cores
        )
        if self.tables is None:
            self._place(inputs)
        self._is_ahead_of_host = True
        self.loop(inputs)
        steps = int(self._dense.optimizers.composite.iterations.numpy())
        self.variables.optimizers.set_iterations(
            steps, dict.fromkeys(self.variables.optimizers.children, steps)
        )
        return [Outcome(float(loss)) for loss in self._losses.numpy()[: len(waiting)]]

    def score(self, batch: Batch) -> Array:
        """Score a batch on the host, since the cores take only batches of the training size.

        TensorFlow's build for TPUs cannot compile for a CPU, so these are plain ops.
        """
        self._pull()
        host, computation = self.variables, Computation(self._objective, self.variables.devices)
        lookups = host_lookups.prepare(batch, self._objective.readers)
        rows = [
            Part(table).memory().take(lookup.rows, axis=0, mode="clip")
            for table, lookup in zip(host.tables, lookups, strict=True)
        ]
        with runtime.on_cpu():
            scores = computation.scores(host.dense, rows, lookups, tf.constant(batch.numeric))
        return scores.numpy()[: batch.size]

    def snapshot(self, wanted: Wanted = EVERYTHING) -> BlockingSnapshot:
        self._pull()
        parts = self.variables.parts

        def slices(name: str) -> Iterator[Array]:
            yield np.atleast_1d(parts[name].memory())

        self._open_snapshot = BlockingSnapshot(slices, wanted)
        return self._open_snapshot

    def _ids_of(self, batch: Batch) -> list[Bags]:
        return [
            sparsecore_inputs.ids_of(batch, reader, self._cores)
            for reader in self._objective.readers
        ]

    def _needs(self, ids: Sequence[Bags]) -> list[Limits]:
        return [Limits.needed(each.ids, each.lengths, self._cores) for each in ids]

    def _limits_for(self, needs: Sequence[Limits]) -> Limits:
        """Return limits that cover these needs, or refuse if the spec's own limit is too low."""
        given = {}
        for field in ("ids", "unique_ids"):
            most = max(getattr(each, field) for each in needs)
            if limit := getattr(self._settings, name := f"max_{field}_per_partition"):
                if limit < most:
                    raise Refusal(
                        f"A batch needs embedding.tpu.{name} to be {most}, and it is {limit}. "
                        "Raise it, or remove it to have it follow the data."
                    )
                given[field] = limit
        return Limits.covering(needs)._replace(**given)

    def _place(self, inputs: dict[str, Any]) -> None:
        """Compile for the present limits, and copy the host's model to the TPU."""
        log.info("SparseCore's limits for each stack of tables: %s", self.limits)
        host, dense, size = self.variables, self._dense, inputs["examples"][0].shape[2]
        bags = [size * len(reader.features) for reader in self._objective.readers]
        configs = feature_configs(host, bags, lambda: dense.optimizers.composite.iterations)
        with self._strategy.scope():
            self.tables = SparseCoreTables(host, configs, self.limits, self._steps_per_call > 1)
        self.tables.push()
        steps = int(host.optimizers.composite.iterations.numpy())
        dense.load(_CopyOf(host), steps, host.optimizers.iterations())
        self.loop = tf.function(self._loop, [sparsecore_inputs.signature(inputs)], autograph=False)

    def _pull(self) -> None:
        """Bring the host's copy of the model up to date with the TPU's."""
        if not self._is_ahead_of_host:
            return
        assert self.tables
        if self._open_snapshot:
            self._open_snapshot.wait()
        self.tables.pull()
        for name in self._dense.parts:
            self.variables.load_part(name, _CopyOf(self._dense))
        self._is_ahead_of_host = False

    def _loop(self, inputs: dict[str, Any]) -> None:
        def one_step(step: Tensor) -> tuple[Tensor]:
            replicas = range(self._strategy.num_replicas_in_sync)
            each = [(step, *sparsecore_inputs.of_replica(inputs, step, r)) for r in replicas]
            run_on_each(self._strategy, self._step, each)
            return (step + 1,)

        tf.while_loop(partial(tf.greater, tf.shape(inputs["examples"][0])[0]), one_step, (0,))

    def _step(
        self, step: Tensor, ids: list[Tensor], weights: list[Tensor], *examples: Tensor
    ) -> None:
        assert self.tables
        tables, objective, dense = self.tables, self._objective, self._dense.read_dense()
        _, labels, loss_weights, _ = examples
        with tf.GradientTape() as tape:
            tape.watch(dense)
            sums = tables.look_up(ids, weights)
            looked_up = [tf.reshape(x, (labels.shape[0], -1, x.shape[1])) for x in sums]
            losses, for_batch = objective.losses(dense, looked_up, examples, dtype=self._dtype)
            if objective.l2:
                losses += objective.l2 * tf.add_n([tf.reduce_sum(x * x, (1, 2)) for x in looked_up])
            replicas = self._strategy.num_replicas_in_sync
            loss = tf.reduce_sum(losses * loss_weights) + for_batch / replicas
        # Differentiating by the layer's one variable makes the cores update their rows.
        sources = list(dense.values()), tables.layer.trainable_variables
        gradients, _ = tape.gradient(loss, sources, unconnected_gradients="zero")
        loss, gradients = tf.distribute.get_replica_context().all_reduce("SUM", (loss, gradients))
        with already_summed():
            self._dense.optimizers.apply([], [], gradients)
        self._losses.assign(tf.where(tf.range(self._steps_per_call) == step, loss, self._losses))


class _CopyOf:
    """Some variables' present values, as a `Source` for others."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables

    def __call__(self, name: str, out: Array) -> None:
        np.copyto(out, self._variables.fetch(self._variables.parts[name]))

    def runs(self, name: str) -> Iterator[tuple[Array, Array]]:
        values = self._variables.fetch(self._variables.parts[name])
        yield np.arange(len(values)), values
