from dataclasses import replace
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowwise
from rowwise.models.encoder import Scale
from rowwise.models.initial import initial_value
from rowwise.settings.models import Architecture, Factorization, Mlp, Table
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stacks import Layout
from rowwise.settings.stock import STOCK, Adam
from rowwise_tasks.data.batches import Examples
from rowwise_tasks.training.evaluation import auc
from rowwise_tasks.training.step import Learner

TABLES = {"a": Table(40, 3), "b": Table(9000, 3), "c": Table(7, 3)}
FEATURES = {"w": "b", "x": "a", "y": "b", "z": "c"}
FACTORIZATION = Architecture(Factorization(embedding_l2=0.1), "regression", TABLES, FEATURES, 2)
MLP = Architecture(Mlp(hidden_units=[5]), "binary", TABLES | {"a": Table(40, 2)}, FEATURES, 2)
DECAYING = rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3)
EAGER_ADAM = rowwise.AdamParameters(0.001, epsilon=1e-3, lazy_adam=False)

OWNERS = {
    "adagrad": (DECAYING, lambda: rowwise.SparseOptimizer(DECAYING)),
    "eager_adam": (EAGER_ADAM, lambda: rowwise.SparseOptimizer(EAGER_ADAM)),
    "yogi": (YogiSettings(), rowwise.Yogi),
    "clipped": (YogiSettings(clipnorm=0.01), partial(rowwise.Yogi, clipnorm=0.01)),
    "sm3": (SM3Settings(learning_rate=0.01), partial(rowwise.SM3, 0.01)),
    "stock": (Adam(epsilon=1e-3), partial(keras.optimizers.Adam, epsilon=1e-3)),
}


def batches(sizes, batch_size):
    rng = np.random.default_rng(0)
    for size in sizes:
        ids = [rng.integers(1, TABLES[table].rows - 1, size) for table in FEATURES.values()]
        labels = rng.integers(0, 2, size).astype("f")
        examples = Examples(ids, list(rng.normal(size=(2, size))), labels)
        yield examples.take(np.arange(size), batch_size)


def learner_for(architecture, settings):
    read = partial(initial_value, architecture, Scale(0.4, 1), 0)
    layout = Layout({"all": settings}, dict.fromkeys(architecture.shapes(), "all"))
    return Learner(architecture, layout, read), read


def values(parts):
    return {name: np.concatenate([*map(np.atleast_1d, p.slices())]) for name, p in parts.items()}


def textbook_loss(architecture, weights, batch):
    """The model as its documentation states it, with no stacks and no padding."""
    ids, x, labels = (array[: batch.size] for array in batch[:3])

    def look_up(part):
        names = enumerate(FEATURES.values())
        return [tf.gather(weights[f"tables/{name}/{part}"].value, ids[:, i]) for i, name in names]

    rows = look_up("embeddings")
    if architecture.task == "binary":
        x = tf.concat([*rows, x], 1) @ weights["dense/hidden_0/kernel"]
        x = tf.nn.relu(x + weights["dense/hidden_0/bias"]) @ weights["dense/output/kernel"]
        logits = (x + weights["dense/output/bias"])[:, 0]
        return tf.reduce_mean(tf.math.softplus(logits) - labels * logits)
    biases = look_up("bias")
    linear = (
        sum(biases) + tf.matmul(x, weights["dense/numeric/kernel"]) + weights["dense/output/bias"]
    )
    pairs = sum(tf.reduce_sum(rows[i] * rows[j], 1) for i in range(4) for j in range(i))
    norms = sum(tf.reduce_sum(row**2, 1) for row in rows + biases)
    return tf.reduce_mean((linear[:, 0] + pairs - labels) ** 2 + 0.1 * norms)


@pytest.mark.parametrize(
    ("architecture", "owner"),
    [
        *((FACTORIZATION, owner) for owner in ("adagrad", "sm3", "clipped")),
        *((MLP, owner) for owner in ("adagrad", "eager_adam", "yogi", "stock")),
    ],
)
def test_the_compiled_step_equals_the_plain_one(architecture, owner):
    settings, make = OWNERS[owner]
    learner, read = learner_for(architecture, settings)
    weights = {
        path: keras.Variable(read(path), name="embeddings" if path[0] == "t" else "dense")
        for path in architecture.shapes()
    }
    plain = rowwise.CompositeOptimizer([(make(), list(weights.values()))])
    # Large enough to be padded to several sizes, and the last two are short.
    for batch in batches([2100, 2100, 700, 1], 2100):
        with tf.GradientTape() as tape:
            loss = textbook_loss(architecture, weights, batch)
        plain.apply(tape.gradient(loss, list(weights.values())), list(weights.values()))
        assert learner.train(batch) == pytest.approx(float(loss), rel=1e-4)
    for path, value in values(learner.variables.weights).items():
        np.testing.assert_allclose(value, weights[path].numpy(), atol=2e-5, err_msg=path)


def test_stacking_changes_no_logical_weight_or_slot():
    stacked, read = learner_for(FACTORIZATION, DECAYING)
    paths = list(FACTORIZATION.shapes())
    layout = Layout(dict.fromkeys(paths, DECAYING), {path: path for path in paths})
    apart = Learner(FACTORIZATION, layout, read)
    assert (len(stacked.variables.tables), len(apart.variables.tables)) == (2, 6)
    for batch in batches([32, 32], 32):
        stacked.train(batch)
        apart.train(batch)
    one, other = (values(x.variables.weights | x.variables.slots) for x in (stacked, apart))
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_optimizer_goes_on_exactly_from_its_logical_state(name):
    architecture = replace(MLP, tables=MLP.tables | {"b": Table(9000, 1)})
    first, second = batches([16, 16], 16)
    learner, read = learner_for(architecture, STOCK[name]())
    learner.train(first)
    saved = values(learner.variables.weights) | {
        key: np.reshape(value, learner.variables.slots[key].shape)
        for key, value in values(learner.variables.slots).items()
    }
    layout = Layout({"all": STOCK[name]()}, dict.fromkeys(architecture.shapes(), "all"))
    restored = Learner(architecture, layout, saved.__getitem__)
    restored.variables.load_slots(saved.__getitem__)
    restored.variables.load_iterations(1, learner.variables.iterations())
    for each in (learner, restored):
        each.train(second)
    for one, other in zip(
        *(x.variables.optimizer.variables for x in (learner, restored)), strict=True
    ):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
    np.testing.assert_equal(values(restored.variables.weights), values(learner.variables.weights))
    assert (saved["dense/output/kernel"] != read("dense/output/kernel")).any()


def test_auc_counts_a_tie_as_half():
    assert auc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1])) == 3.5 / 4
