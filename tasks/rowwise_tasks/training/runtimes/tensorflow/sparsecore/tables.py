"""A model's stacks on a TPU's SparseCores, in keras-rs' `DistributedEmbedding`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras_rs
import numpy as np
import tensorflow as tf

from rowwise.backends.portable import Tensor
from rowwise.tpu import support
from rowwise_tasks.training.model.parts import Part
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtimes.tensorflow import strategies
from rowwise_tasks.training.runtimes.tensorflow.sparsecore.partitions import Limits

_API = tf.tpu.experimental.embedding
_USUAL_IDS_A_BAG = _API.SparseCoreEmbeddingConfig().max_ids_per_chip_per_sample


def feature_configs(
    host: Variables, bags: Sequence[int], step: Callable[[], Any]
) -> dict[str, Any]:
    """Return the config of one table and one feature for each stack.

    `bags` is how many of each stack's bags a replica takes, and `step` gives the step for
    schedules.

    These are TensorFlow's configs. Those of keras-rs take only stock Keras optimizers, and on
    TensorFlow lose the limits on ids.
    """
    configs = {}
    for index, (stack, count) in enumerate(zip(host.stacks, bags, strict=True)):
        settings, schedule = host.layout.optimizers[stack.owner], host.layout.rates.get(stack.owner)
        rate = (lambda own=schedule: own(step())) if schedule else float(settings.learning_rate)
        table = _API.TableConfig(
            *stack.shape,
            initializer=tf.zeros_initializer(),
            optimizer=support.sparsecore_optimizer(settings, rate),
            combiner="sum",  # The weights of a bag's ids have the combiner in them.
            name=(name := f"stack_{index:04}"),
        )
        configs[name] = _API.FeatureConfig(table, output_shape=[count], name=name)
    return configs


class SparseCoreTables:
    """The stacks on the SparseCores, and their copying to and from the host.

    Make it in the strategy's scope. `host` has the same stacks in the CPU's memory.
    """

    def __init__(
        self, host: Variables, configs: dict[str, Any], limits: Sequence[Limits], is_pipelined: bool
    ) -> None:
        self._host, self._names = host, list(configs)
        self._cores = strategies.sparse_cores(tf.distribute.get_strategy())
        by_name = dict(zip(self._names, limits, strict=True))
        settings = _API.SparseCoreEmbeddingConfig(
            disable_table_stacking=True,  # They are stacked already, and the limits go by name.
            max_ids_per_chip_per_sample=max(
                _USUAL_IDS_A_BAG, *(each.ids_per_bag for each in limits)
            ),
            max_ids_per_table={name: each.ids for name, each in by_name.items()},
            max_unique_ids_per_table={name: each.unique_ids for name, each in by_name.items()},
            allow_id_dropping=False,
        )
        self.layer = keras_rs.layers.DistributedEmbedding(
            configs,
            pipeline_execution_with_tensor_core=is_pipelined,
            sparse_core_embedding_config=settings,
        )
        self.layer.build({name: tuple(config.output_shape) for name, config in configs.items()})

    def look_up(self, ids: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        """Return the sum of each bag of each stack, in a replica.

        Single ids have None as weights.
        """
        named_ids, named_weights = (dict(zip(self._names, x, strict=True)) for x in (ids, weights))
        sums = self.layer(named_ids, weights=None if weights[0] is None else named_weights)
        return [sums[name] for name in self._names]

    def push(self) -> None:
        """Copy the weights and slots from the host to the cores."""
        for whole, sharded in self._pairs():
            (rows, width), copies = whole.shape, sharded.values
            padded = np.zeros(sharded.shape, np.float32)
            padded[:rows, :width] = whole.memory()
            by_core = padded.reshape(-1, self._cores, padded.shape[1]).swapaxes(0, 1)
            for copy, own in zip(copies, np.split(by_core, len(copies)), strict=True):
                copy.assign(own.reshape(copy.shape))

    def pull(self) -> None:
        """Copy the weights and slots from the cores to the host."""
        for whole, sharded in self._pairs():
            (rows, width), by_core = (
                whole.shape,
                np.concatenate([x.numpy() for x in sharded.values]),
            )
            padded = by_core.reshape(self._cores, -1, by_core.shape[1]).swapaxes(0, 1)
            whole.memory()[:] = padded[:, :, :width].reshape(-1, width)[:rows]

    def _pairs(self) -> Iterator[tuple[Part, Any]]:
        """Yield each stack and slot on the host, and the variable that holds it on the cores."""
        # The layer's own methods read only weights, and write nothing.
        host, theirs = self._host, self.layer._tpu_embedding.variables
        for name, stack, table in zip(self._names, host.stacks, host.tables, strict=True):
            yield Part(table), theirs[name]["parameters"]
            for ours, slot in support.rule_of(host.layout.optimizers[stack.owner]).slots.items():
                yield Part(host.optimizers.composite.get_slot(table, ours)), theirs[name][slot]
