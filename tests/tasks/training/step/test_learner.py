from dataclasses import replace
from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

import rowwise
from rowwise.families.architecture import TableShape
from rowwise.families.mlp import Mlp
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stock import STOCK, Adam
from rowwise_tasks.training.step.learner import Learner
from tests.tasks.training.kit import (
    FACTORIZATION,
    FEATURES,
    KINDS,
    MLP,
    TABLES,
    PlainModel,
    Saved,
    bag_batches,
    batches,
    initial_weights,
    learner_for,
    textbook_loss,
    values,
)

DECAYING = rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3)
EAGER_ADAM = rowwise.AdamParameters(0.001, epsilon=1e-3, lazy_adam=False)
LINEAR = replace(MLP, family=Mlp(hidden_units=[], embedding_l2=0.1), tables=TABLES)

OWNERS = {
    "adagrad": (DECAYING, lambda: rowwise.SparseOptimizer(DECAYING)),
    "eager_adam": (EAGER_ADAM, lambda: rowwise.SparseOptimizer(EAGER_ADAM)),
    "yogi": (YogiSettings(), rowwise.Yogi),
    "lazy_yogi": (YogiSettings(lazy=True), partial(rowwise.Yogi, lazy=True)),
    "clipped": (YogiSettings(clipnorm=0.01), partial(rowwise.Yogi, clipnorm=0.01)),
    "sm3": (SM3Settings(learning_rate=0.01), partial(rowwise.SM3, 0.01)),
    "stock": (Adam(epsilon=1e-3), partial(keras.optimizers.Adam, epsilon=1e-3)),
}


@pytest.mark.parametrize(
    ("kind", "architecture", "owner"),
    [
        *(("xla", FACTORIZATION, owner) for owner in ("adagrad", "sm3", "clipped")),
        *(("xla", MLP, owner) for owner in ("adagrad", "eager_adam", "yogi", "stock")),
        *((kind, FACTORIZATION, "adagrad") for kind in KINDS[1:]),
        *((kind, MLP, owner) for kind in KINDS[1:] for owner in ("lazy_yogi", "sm3")),
    ],
)
def test_the_compiled_step_equals_the_plain_one(kind, architecture, owner):
    settings, make = OWNERS[owner]
    learner, plain = learner_for(architecture, settings, kind), PlainModel(architecture, make())
    # With more lookups than some stacks have rows, and fewer than others. The last two are short.
    for batch in batches([2100, 2100, 700, 1], 2100):
        loss = plain.train(partial(textbook_loss, architecture), batch)
        assert learner.train(batch) == pytest.approx(loss, rel=1e-4)
    plain.assert_equals(learner)


def textbook_loss_of_bags(weights, batch):
    ends = np.cumsum(batch.ids.lengths.sum(axis=1))[:-1]
    each = zip(*(np.split(x, ends) for x in batch.ids[:2]), batch.ids.lengths, strict=True)
    pooled, norms = [], 0
    for table, (ids, id_weights, lengths) in zip(FEATURES.values(), each, strict=True):
        rows = ops.take(weights[f"tables/{table}/embeddings"], ids, 0)
        examples = np.repeat(np.arange(batch.size), lengths)
        pooled.append(ops.segment_sum(rows * id_weights[:, None], examples, batch.size))
        norms += ops.sum(rows**2)
    x = ops.concatenate([*pooled, batch.numeric], 1) @ weights["dense/output/kernel"]
    logits = (x + weights["dense/output/bias"])[:, 0]
    return (ops.sum(ops.softplus(logits) - batch.labels * logits) + 0.1 * norms) / batch.size


@pytest.mark.parametrize("kind", KINDS)
def test_weighted_bags_train_as_the_plain_model_does(kind):
    learner = learner_for(LINEAR, DECAYING, kind)
    plain = PlainModel(LINEAR, rowwise.SparseOptimizer(DECAYING))
    for batch in bag_batches([50] * 3, 50):
        loss = plain.train(textbook_loss_of_bags, batch)
        assert learner.train(batch) == pytest.approx(loss, rel=1e-4)
    plain.assert_equals(learner)


def test_stacking_changes_no_logical_weight_or_slot():
    stacked, paths = learner_for(FACTORIZATION, DECAYING, "xla"), list(FACTORIZATION.shapes())
    layout = OptimizerLayout(dict.fromkeys(paths, DECAYING), {path: path for path in paths})
    apart = Learner(FACTORIZATION, layout, initial_weights(FACTORIZATION))
    assert (len(stacked.variables.tables), len(apart.variables.tables)) == (2, 6)
    for batch in batches([32, 32], 32):
        stacked.train(batch)
        apart.train(batch)
    one, other = (values(x.variables.parts) for x in (stacked, apart))
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_optimizer_goes_on_exactly_from_its_logical_state(name):
    architecture = replace(MLP, tables=MLP.tables | {"b": TableShape(9000, 1)})
    first, second = batches([16, 16], 16)
    learner = learner_for(architecture, STOCK[name](), "xla")
    learner.train(first)
    saved = values(learner.variables.parts)
    restored = Learner(architecture, learner.variables.layout, None)
    restored.variables.load(Saved(saved), 1, learner.variables.optimizers.iterations())
    for each in (learner, restored):
        each.train(second)
    for one, other in zip(
        *(x.variables.optimizers.composite.variables for x in (learner, restored)), strict=True
    ):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
    np.testing.assert_equal(values(restored.variables.weights), values(learner.variables.weights))
    kernel = "dense/output/kernel"
    assert (saved[kernel] != initial_weights(architecture)(kernel)).any()
