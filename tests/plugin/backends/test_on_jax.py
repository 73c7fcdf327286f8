"""The row-sparse step under plain `fit`."""

import warnings

import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import rowwise
from rowwise.backends import jax_sums
from rowwise.backends.active import backend
from tests.plugin.kit import X, Y, assert_close, fit, sparse, value

ROWS = 100_003


class Towers(keras.Model):
    """With `stock`, the same model on Keras' `Embedding`, whose gradient is always dense."""

    def __init__(self, use, stock=False):
        super().__init__()
        start = keras.initializers.RandomNormal(stddev=0.5, seed=0)
        table = rowwise.TableConfig("t", ROWS, 2, initializer=start)
        collection = rowwise.EmbeddingCollection([rowwise.FeatureConfig(n, table) for n in "ab"])
        self.embed = keras.layers.Embedding(ROWS, 2, start) if stock else collection
        self.embed.build(None)
        if use == "regularized":
            self.embed.weights[0].regularizer = keras.regularizers.L2(0.01)
        self.use, self.stock = use, stock

    def product(self, a, b):
        rows = (
            {"a": self.embed(a), "b": self.embed(b)} if self.stock else self.embed({"a": a, "b": b})
        )
        return ops.sum(rows["a"] * rows["b"], axis=1)

    def call(self, x):
        product = jax.checkpoint(self.product) if self.use == "remat" else self.product
        score = product(x["user"], x["item"])
        if self.use in ("twice", "remat"):
            score += self.product(x["user"] + 1, x["user"])
        if self.use == "unused":
            self.product(x["user"] + 20, x["item"] + 20)
        if self.use == "tied":
            score += ops.sum(self.embed.weights[0][50])
        return score


def trained(use, **options):
    model = Towers(use, **options)
    optimizer = rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1, weight_decay_factor=0.1))
    if use == "stock optimizer":
        optimizer = keras.optimizers.Adam(0.1)
    optimizer = rowwise.CompositeOptimizer([(optimizer, "*")])
    model.compile(
        keras.optimizers.LossScaleOptimizer(optimizer) if use == "scaled" else optimizer, "mse"
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(model)
    return model, [warning for warning in caught if "is dense" in str(warning.message)]


def lower(model, batch):
    state = [
        [variable.value for variable in variables]
        for variables in (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
    ]
    return jax.jit(model.train_step, donate_argnums=0).lower(tuple(state), batch)


def scratch_bytes(model):
    """What XLA allocates for one step, apart from the variables that it updates in place."""
    return lower(model, (X, Y)).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("use", ["once", "twice", "unused", "scaled"])
def test_the_step_is_right_and_makes_nothing_of_the_tables_size(use):
    (model, warned), (reference, _) = trained(use), trained(use, stock=True)
    assert_close(model.weights, reference.weights, atol=1e-6)
    assert not warned
    assert scratch_bytes(model) < ROWS < scratch_bytes(reference)


@pytest.mark.parametrize("use", ["regularized", "remat", "tied", "stock optimizer"])
def test_where_the_shortcut_cannot_be_taken_the_step_is_still_right(use):
    (model, warned), (reference, _) = trained(use), trained(use, stock=True)
    assert_close(model.weights, reference.weights, atol=1e-5)
    assert not np.array_equal(value(model.weights[0]), value(Towers(use).weights[0]))
    assert len(warned) == (use != "stock optimizer")


@given(ids=st.lists(st.integers(-3, 6), max_size=9))
def test_a_gpus_way_to_sum_repeats_gives_the_same_sums(ids):
    rows = np.arange(2.0 * len(ids), dtype="f").reshape(-1, 2)
    ids, dense = jax.numpy.array(ids, "int32"), []
    for add in (jax_sums.sum_on_device, jax_sums.sum_on_cpu):
        distinct, sums = map(np.asarray, jax.jit(add, static_argnums=2)(ids, rows, 6))
        kept = distinct[distinct < 6].tolist()
        assert len(set(kept)) == len(kept)
        dense.append(dict(zip(kept, sums[distinct < 6].tolist(), strict=True)))
    assert dense[0] == dense[1]


def lowered_step(tables):
    """The program of a step on so many stacked tables."""
    configs = [rowwise.TableConfig(f"t{index}", 50, 4) for index in range(tables)]
    embed = rowwise.EmbeddingCollection(
        [rowwise.FeatureConfig(t.name, t) for t in configs], stacked=True
    )
    model = keras.Sequential([embed, keras.layers.Flatten(), keras.layers.Dense(1)])
    model(ids := np.zeros((8, tables), "int32"))
    model.compile(rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1)), "mse")
    model.train_on_batch(ids, Y[:8])
    return lower(model, (ids, Y[:8]))


def test_on_a_gpu_a_stacked_step_has_no_more_to_do_for_more_tables(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    few, many = lowered_step(2), lowered_step(16)
    assert len(jax.tree.leaves(few.args_info)) == len(jax.tree.leaves(many.args_info))
    for operation in ("stablehlo.gather", "stablehlo.scatter", "stablehlo.sort"):
        assert 0 < few.as_text().count(operation) == many.as_text().count(operation)
    # A scatter whose ids may repeat makes runs differ, or is slow under the deterministic flag.
    scatters = [line for line in many.as_text().splitlines() if '"stablehlo.scatter"' in line]
    assert scatters and all("unique_indices = true" in line for line in scatters)


# Eight ids and their positions fit in 32 bits up to the third of these sizes.
@pytest.mark.parametrize("rows", [3, 1000, 2**28 - 1, 2**28, 2**31 - 2])
def test_repeated_ids_are_summed_in_a_table_of_any_size(rows):
    ids = np.int32([rows - 1, 1, 0, rows - 1, 1, rows, 1, 2])  # One is a BCOO's padding.
    gradient = sparse(np.arange(8.0), ids, (rows, 1))
    summed = backend.sum_repeats(gradient, jax.ShapeDtypeStruct((rows, 1), "float32"))
    found = dict(zip(summed.indices.tolist(), summed.values[:, 0].tolist(), strict=True))
    found.pop(rows)
    assert found == {row: np.flatnonzero(ids == row).sum() for row in (0, 1, 2, rows - 1)}


def test_a_stateless_step_can_be_dropped():
    variable = keras.Variable([0.0])
    optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(1.0), 0)
    optimizer.build([variable])
    step = jax.jit(
        lambda w, state: optimizer.stateless_apply(state, [-ops.ones(1)], w, computed_at=0)
    )
    weights, state = step(*step([variable.value], [v.value for v in optimizer.variables]))
    assert_close([*weights, *state[:2]], [1, 1, 1])
