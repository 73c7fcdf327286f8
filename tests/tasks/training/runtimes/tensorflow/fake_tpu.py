"""TensorFlow's real `TPUStrategy` with no TPU. Its variables lie on the CPU.

`strategy` can only trace. `emulated` also runs the replicas, with plain ops in place of the two
calls that only a SparseCore has kernels for.
"""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow.core.protobuf.tpu.topology_pb2 import TPUHardwareFeature

from rowwise.optimizers import rules
from rowwise.settings.parameters import PARAMETERS
from rowwise.tpu.support import SPARSECORE
from rowwise_tasks.training.runtimes.tensorflow import strategies

CHIPS, CORES_A_CHIP = 2, 2
V2 = tf.tpu.experimental.embedding.TPUEmbeddingV2


class Resolver:
    environment = ""

    def __init__(self, has_sparsecore=True):
        self.tpu_hardware_feature = TPUHardwareFeature(
            embedding_feature="V2" if has_sparsecore else "UNSUPPORTED",
            num_embedding_devices_per_chip=CORES_A_CHIP,
        )

    def get_tpu_system_metadata(self):
        names = [f"/job:localhost/replica:0/task:0/device:TPU:{chip}" for chip in range(CHIPS)]
        chips = [SimpleNamespace(name=name) for name in names]
        return SimpleNamespace(
            num_cores=CHIPS, num_hosts=1, num_of_cores_per_host=CHIPS, devices=chips
        )


def strategy():
    return tf.distribute.TPUStrategy(Resolver())


class Emulated(tf.distribute.MirroredStrategy, tf.distribute.TPUStrategy):
    def __init__(self, has_sparsecore=True):
        tpu = tf.distribute.TPUStrategy(Resolver(has_sparsecore)).extended
        mirrored = strategies.mirrored_strategy("cpu", CHIPS).extended
        summing = tf.distribute.ReductionToOneDevice()
        tf.distribute.Strategy.__init__(
            self, type(mirrored)(self, mirrored.worker_devices, summing)
        )
        self.extended.tpu_hardware_feature, self.extended.num_hosts = tpu.tpu_hardware_feature, 1
        self.extended._tpu_devices = tpu._tpu_devices.copy()
        self.extended._tpu_devices[:, 0] = self.extended.worker_devices

    run = tf.distribute.Strategy.run


def emulate(monkeypatch):
    monkeypatch.setattr(V2, "embedding_lookup", _look_up)
    monkeypatch.setattr(V2, "apply_gradients", _apply)


def _place(variable, ids):
    """Row r lies on core r mod n, and the chips' variables hold the cores' rows end to end."""
    cores = CHIPS * CORES_A_CHIP
    return ids % cores * (variable.shape[0] // cores) + ids // cores


def _look_up(self, features, weights):
    sums, kept = {}, {}
    for name, ids in features.items():
        table, (count,) = (
            self.variables[name]["parameters"],
            self._feature_config[name].output_shape,
        )
        if weights is None:
            kept[name] = ids, tf.ones(count), tf.range(count)
        else:
            kept[name] = ids.values, weights[name].values, ids.value_rowids()
        ids, gains, bags = kept[name]
        rows = tf.gather(tf.concat(table.values, 0), _place(table, ids)) * gains[:, None]
        width = table.shape[1] - self._table_to_padding_columns[name]
        sums[name] = tf.math.unsorted_segment_sum(rows, bags, count)[:, :width]
    return sums, kept


def _apply(self, gradients, preserved_outputs):
    def on_all_cores(strategy, each):
        for name, variables in self.variables.items():
            ids, terms = (tf.concat(strategy.experimental_local_results(x), 0) for x in each[name])
            places, index = tf.unique(_place(variables["parameters"], ids))
            g = tf.math.unsorted_segment_sum(terms, index, tf.size(places))
            g = tf.pad(g, [[0, 0], [0, self._table_to_padding_columns[name]]])
            _update(self._table_name_to_table[name].optimizer, variables, places, g)

    terms = {
        name: (ids, tf.gather(gradients[name], bags) * gains[:, None])
        for name, (ids, gains, bags) in preserved_outputs.items()
    }
    tf.distribute.get_replica_context().merge_call(on_all_cores, (terms,))


def _update(optimizer, variables, places, g):
    """Our own rule, with the arguments that TensorFlow's optimizer was given."""
    name, rule = next(x for x in SPARSECORE.items() if x[1].optimizer == type(optimizer).__name__)
    arguments = {ours: getattr(optimizer, theirs) for ours, theirs in rule.arguments.items()}
    whole = {slot: tf.concat(variable.values, 0) for slot, variable in variables.items()}
    rows = {slot: tf.gather(value, places) for slot, value in whole.items()}
    rate = optimizer.learning_rate
    weights, slots = rules.table_rule(
        PARAMETERS[name](1.0, **arguments),
        rows["parameters"],
        g,
        {ours: rows[theirs] for ours, theirs in rule.slots.items()},
        rate() if callable(rate) else tf.constant(rate),
    )
    for slot, new in [("parameters", weights), *((rule.slots[s], x) for s, x in slots.items())]:
        value = tf.tensor_scatter_nd_update(whole[slot], places[:, None], new)
        for copy, own in zip(variables[slot].values, tf.split(value, CHIPS), strict=True):
            copy.assign(own)
