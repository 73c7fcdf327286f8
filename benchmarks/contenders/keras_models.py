"""The model as a Keras user writes it, with Keras', keras-rs' or Rowwise's parts."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

import rowwise
from benchmarks.contenders import Round, step_by_step
from benchmarks.gpu.devices import Device, platforms_of, require_on
from benchmarks.workload import HIDDEN_UNITS, INITIAL_ACCUMULATOR, LEARNING_RATE, Workload
from rowwise_tasks.data.batches import Batch

Lookups = Callable[[dict[str, Any]], dict[str, Any]]


def _stock_layers(workload: Workload) -> Lookups:
    shape = workload.rows, workload.width
    layers = {name: keras.layers.Embedding(*shape, name=name) for name in workload.names}
    return lambda ids: {name: layer(ids[name]) for name, layer in layers.items()}


def _collection(workload: Workload) -> Lookups:
    tables = [rowwise.TableConfig(name, workload.rows, workload.width) for name in workload.names]
    return rowwise.EmbeddingCollection([rowwise.FeatureConfig(t.name, t) for t in tables])


def _keras_rs(workload: Workload) -> Lookups:
    from keras_rs import layers

    def feature(name: str) -> Any:
        table = layers.TableConfig(name, workload.rows, workload.width, placement="default_device")
        batch = workload.batch_size
        return layers.FeatureConfig(name, table, (batch,), (batch, workload.width))

    return layers.DistributedEmbedding({name: feature(name) for name in workload.names})


_LAYERS = {"stock": _stock_layers, "rowwise": _collection, "keras-rs": _keras_rs}


def _model(workload: Workload, threads: int, layers: str, optimizer: str) -> keras.Model:
    if keras.backend.backend() == "tensorflow":  # JAX takes all the cores that it may use.
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(threads)
    size = workload.batch_size
    ids = {name: keras.Input((), size, "int32", name=f"{name}_id") for name in workload.names}
    numeric = keras.Input((workload.numeric,), size)
    rows = _LAYERS[layers](workload)(ids)
    x = keras.layers.Concatenate()([*(rows[name] for name in workload.names), numeric])
    for units in HIDDEN_UNITS:
        x = keras.layers.Dense(units, "relu")(x)
    model = keras.Model([*ids.values(), numeric], keras.layers.Dense(1)(x))
    model.set_weights(workload.initial_arrays())
    adagrad = keras.optimizers.Adagrad(LEARNING_RATE, INITIAL_ACCUMULATOR)
    if optimizer == "rowwise":
        rule = rowwise.AdagradParameters(LEARNING_RATE, INITIAL_ACCUMULATOR)
        pairs = [(rowwise.SparseOptimizer(rule), "*/embeddings"), (adagrad, "dense*")]
        adagrad = rowwise.CompositeOptimizer(pairs)
    model.compile(adagrad, keras.losses.BinaryCrossentropy(from_logits=True))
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
        history = model.fit([*ids.T.copy(), numeric], labels, workload.batch_size, **options)
        return [(times[-1] - times[0]) / len(batches)], history.history["loss"][0]

    return run


def fit(workload: Workload, threads: int, layers: str, optimizer: str) -> Round:
    return _epochs(_model(workload, threads, layers, optimizer), workload, wait=lambda: None)


def fit_on_jax(
    workload: Workload, threads: int, layers: str, optimizer: str, device: Device
) -> Round:
    """The clock waits for the last update, and the weights and slots must be on `device`."""
    import jax

    model = _model(workload, threads, layers, optimizer)

    def state() -> list[keras.Variable]:
        return [*model.weights, *model.optimizer.variables]

    epoch = _epochs(model, workload, lambda: jax.block_until_ready([v.value for v in state()]))

    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        timed = epoch(batches)
        require_on(device, platforms_of(state()))
        return timed

    return run
