from dataclasses import replace
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowwise
from rowwise.families.mlp import Mlp
from rowwise.settings.models import Architecture, Table
from rowwise.settings.optimizers import SM3Settings, YogiSettings
from rowwise.settings.stacks import Layout
from rowwise.settings.stock import STOCK, Adam
from rowwise_tasks.training.evaluation import auc
from rowwise_tasks.training.learner import Learner, fastest_step
from tests.tasks.training.kit import (
    FACTORIZATION,
    MLP,
    batches,
    first_weights,
    learner_for,
    textbook_loss,
    values,
)

DECAYING = rowwise.AdagradParameters(0.1, 1e-3, weight_decay_factor=0.1, clip_weight_max=0.3)
EAGER_ADAM = rowwise.AdamParameters(0.001, epsilon=1e-3, lazy_adam=False)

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
        ("kernels", FACTORIZATION, "adagrad"),
        *(("kernels", MLP, owner) for owner in ("lazy_yogi", "sm3")),
    ],
)
def test_the_compiled_step_equals_the_plain_one(kind, architecture, owner):
    settings, make = OWNERS[owner]
    learner, read = learner_for(architecture, settings, kind), first_weights(architecture)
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


@pytest.mark.parametrize(
    ("settings", "batch_size", "kind"),
    [
        (DECAYING, 2048, "kernels"),
        (SM3Settings(clipvalue=1.0), 2048, "kernels"),
        (DECAYING, 8, "xla"),
        (SM3Settings(clipnorm=1.0), 2048, "xla"),
        (SM3Settings(weight_decay=0.1), 2048, "xla"),
        (YogiSettings(), 2048, "xla"),
        (EAGER_ADAM, 2048, "xla"),
        (Adam(), 2048, "xla"),
    ],
)
def test_the_kernels_take_large_batches_under_rules_that_see_one_row(settings, batch_size, kind):
    architecture = Architecture(Mlp(), "binary", {"t": Table(9, 256)}, {"f": "t"}, 0)
    layout = Layout({"all": settings}, dict.fromkeys(architecture.shapes(), "all"))
    assert fastest_step(architecture, layout, batch_size) == kind


@pytest.mark.parametrize(
    ("units", "width", "features", "kind"),
    [
        ([256, 128], 32, 26, "mlp"),
        ([256, 100], 32, 26, "kernels"),
        ([96], 32, 26, "kernels"),
        ([], 32, 26, "kernels"),
        ([1024, 512], 32, 26, "kernels"),
        ([256], 30, 26, "kernels"),
        ([256], 256, 2, "kernels"),
        ([64], 8, 26, "kernels"),
    ],
)
def test_the_mlp_step_takes_a_costly_first_layer_of_whole_tiles(units, width, features, kind):
    columns = dict.fromkeys(map(str, range(features)), "t")
    architecture = Architecture(
        Mlp(hidden_units=units), "binary", {"t": Table(9, width)}, columns, 0
    )
    layout = Layout({"all": DECAYING}, dict.fromkeys(architecture.shapes(), "all"))
    assert fastest_step(architecture, layout, 2048) == kind


def test_stacking_changes_no_logical_weight_or_slot():
    stacked, paths = learner_for(FACTORIZATION, DECAYING, "xla"), list(FACTORIZATION.shapes())
    layout = Layout(dict.fromkeys(paths, DECAYING), {path: path for path in paths})
    apart = Learner(FACTORIZATION, layout, first_weights(FACTORIZATION), "xla")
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
    architecture = replace(MLP, tables=MLP.tables | {"b": Table(9000, 1)})
    first, second = batches([16, 16], 16)
    learner = learner_for(architecture, STOCK[name](), "xla")
    learner.train(first)
    saved = values(learner.variables.parts)
    restored = Learner(architecture, learner.variables.layout, None, "xla")
    restored.variables.load(
        lambda name, out: np.copyto(out, saved[name]), 1, learner.variables.iterations()
    )
    for each in (learner, restored):
        each.train(second)
    for one, other in zip(
        *(x.variables.optimizer.variables for x in (learner, restored)), strict=True
    ):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
    np.testing.assert_equal(values(restored.variables.weights), values(learner.variables.weights))
    kernel = "dense/output/kernel"
    assert (saved[kernel] != first_weights(architecture)(kernel)).any()


def test_auc_counts_a_tie_as_half():
    assert auc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1]), np.ones(4)) == 3.5 / 4
