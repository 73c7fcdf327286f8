"""The model as a Keras user writes it, with Keras', keras-rs' or Rowwise's parts."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

import rowwise
from benchmarks.contenders import Round, step_by_step
from benchmarks.gpu.devices import Device, platforms_of, require_on, wait_for
from benchmarks.workload import HIDDEN_UNITS, INITIAL_ACCUMULATOR, LEARNING_RATE, Workload
from rowwise_tasks.data.batches import Batch

Lookups = Callable[[dict[str, Any]], dict[str, Any]]


def _stock_layers(workload: Workload) -> Lookups:
    shape = workload.rows, workload.width
    layers = {name: keras.layers.Embedding(*shape, name=name) for name in workload.names}
    return lambda ids: {name: layer(ids[name]) for name, layer in layers.items()}


def collection(workload: Workload, stacked: bool = False) -> Any:
    tables = [rowwise.TableConfig(name, workload.rows, workload.width) for name in workload.names]
    features = [rowwise.FeatureConfig(table.name, table) for table in tables]
    return rowwise.EmbeddingCollection(features, stacked=stacked)


def _keras_rs(workload: Workload) -> Lookups:
    from keras_rs import layers

    def feature(name: str) -> Any:
        table = layers.TableConfig(name, workload.rows, workload.width, placement="default_device")
        batch = workload.batch_size
        return layers.FeatureConfig(name, table, (batch,), (batch, workload.width))

    return layers.DistributedEmbedding({name: feature(name) for name in workload.names})


_LAYERS = {"stock": _stock_layers, "rowwise": collection, "keras-rs": _keras_rs}


def _lookups(workload: Workload, layers: str) -> tuple[list[Any], list[Any]]:
    """Return the inputs of ids, and their rows. A stacked layer takes one matrix of ids."""
    size = workload.batch_size
    if layers == "stacked":
        matrix = keras.Input((workload.tables,), size, "int32")
        return [matrix], [keras.layers.Flatten()(collection(workload, stacked=True)(matrix))]
    ids = {name: keras.Input((), size, "int32", name=f"{name}_id") for name in workload.names}
    rows = _LAYERS[layers](workload)(ids)
    return list(ids.values()), [rows[name] for name in workload.names]


def _model(
    workload: Workload, threads: int, layers: str, optimizer: str, **compiling: Any
) -> keras.Model:
    if keras.backend.backend() == "tensorflow":  # JAX takes all the cores that it may use.
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(threads)
    ids, rows = _lookups(workload, layers)
    numeric = keras.Input((workload.numeric,), workload.batch_size)
    x = keras.layers.Concatenate()([*rows, numeric])
    for units in HIDDEN_UNITS:
        x = keras.layers.Dense(units, "relu")(x)
    model = keras.Model([*ids, numeric], keras.layers.Dense(1)(x))
    tables = workload.initial_arrays("tables/")
    tables = [np.concatenate(tables)] if layers == "stacked" else tables
    model.set_weights([*tables, *workload.initial_arrays("dense/")])
    adagrad = keras.optimizers.Adagrad(LEARNING_RATE, INITIAL_ACCUMULATOR)
    if optimizer == "rowwise":
        rule = rowwise.AdagradParameters(LEARNING_RATE, INITIAL_ACCUMULATOR)
        pairs = [(rowwise.SparseOptimizer(rule), "*/embeddings"), (adagrad, "dense*")]
        adagrad = rowwise.CompositeOptimizer(pairs)
    model.compile(adagrad, keras.losses.BinaryCrossentropy(from_logits=True), **compiling)
    return model


def step(workload: Workload, threads: int, layers: str) -> Round:
    """The step of `fit` on TensorFlow, with none of its loop. XLA would only slow it."""
    import tensorflow as tf

    model = _model(workload, threads, layers, "stock")
    model.optimizer.build(model.trainable_variables)
    train_step = tf.function(lambda ids, x, y: model.train_step(([*tf.unstack(ids, axis=1), x], y)))

    def train(batch: Batch) -> float:
        model.reset_metrics()
        return float(train_step(batch.ids, batch.numeric, batch.labels)["loss"])

    return step_by_step(train)


def _epochs(model: keras.Model, workload: Workload, wait: Callable[[], object]) -> Round:
    """An epoch of `model.fit` on arrays, from its first batch to its end, over its steps.

    The rest of the call is left out: `tf.data` may wait a second or more as it shuts down.
    """

    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        ids, numeric, labels = map(np.concatenate, list(zip(*batches, strict=True))[:3])
        times: list[float] = []

        def note(_: int, logs: Any) -> None:
            times.append(time.perf_counter())

        def finish(epoch: int, logs: Any) -> None:
            wait()
            note(epoch, logs)

        clock = keras.callbacks.LambdaCallback(on_train_batch_begin=note, on_epoch_end=finish)
        options = {"callbacks": [clock], "shuffle": False, "verbose": 0}
        columns = [ids] if len(model.inputs[0].shape) == 2 else ids.T.copy()
        history = model.fit([*columns, numeric], labels, workload.batch_size, **options)
        return [(times[-1] - times[0]) / len(batches)], history.history["loss"][0]

    return run


def fit(
    workload: Workload,
    threads: int,
    layers: str,
    optimizer: str,
    device: Device | None = None,
    **compiling: Any,
) -> Round:
    """With a `device`, the clock waits for the last update, and the weights must be on it."""
    model = _model(workload, threads, layers, optimizer, **compiling)
    if device is None:
        return _epochs(model, workload, wait=lambda: None)

    def state() -> list[keras.Variable]:
        return [*model.weights, *model.optimizer.variables]

    epoch = _epochs(model, workload, lambda: wait_for(state()))

    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        timed = epoch(batches)
        require_on(device, platforms_of(state()))
        return timed

    return run
