"""The training steps that are timed. All start from the same weights."""

from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from benchmarks.workload import Workload
from rowwise import AdagradParameters
from rowwise.models.encoder import Scale
from rowwise.models.initial import initial_value
from rowwise.settings import stock
from rowwise.settings.stacks import Layout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.step import Learner
from rowwise_tasks.training.variables import Read

Step = Callable[[Batch], float]


def _weights(workload: Workload) -> Read:
    return partial(initial_value, workload.architecture(), Scale(0.5, 0.5), 0)


def rowwise_trainer(workload: Workload) -> Step:
    """The step that a job runs, with its preparation of ids."""
    architecture = workload.architecture()
    rate, accumulator = workload.learning_rate, workload.initial_accumulator
    optimizers = {
        "tables": AdagradParameters(rate, accumulator),
        "dense": stock.Adagrad(learning_rate=rate, initial_accumulator_value=accumulator),
    }
    owners = {path: path.split("/")[0] for path in architecture.shapes()}
    return Learner(architecture, Layout(optimizers, owners), _weights(workload)).train


def stock_keras(workload: Workload) -> Step:
    """`Embedding` layers and `Adagrad`, in the step of `fit`. XLA would only slow it."""
    ids = keras.Input((workload.tables,), dtype="int32")
    numeric = keras.Input((workload.numeric,))
    tables = [keras.layers.Embedding(workload.rows, workload.width) for _ in range(workload.tables)]
    x = keras.layers.Concatenate()([*(t(ids[:, i]) for i, t in enumerate(tables)), numeric])
    for units in workload.hidden_units:
        x = keras.layers.Dense(units, "relu")(x)
    model = keras.Model([ids, numeric], keras.layers.Dense(1)(x))
    model.set_weights(list(map(_weights(workload), workload.architecture().shapes())))
    model.compile(
        keras.optimizers.Adagrad(workload.learning_rate, workload.initial_accumulator),
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    model.optimizer.build(model.trainable_variables)
    train_step = tf.function(model.train_step)

    def step(batch: Batch) -> float:
        model.reset_metrics()
        return float(train_step(([batch.ids, batch.numeric], batch.labels))["loss"])

    return step
