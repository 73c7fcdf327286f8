"""Variables of 16 bits."""

from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import rowwise
from tests.plugin.kit import OPTIMIZERS, assert_close, gradients, value

HALVES = ["float16", "bfloat16"]


def as_float32(x):
    return value(ops.cast(x, "float32"))


def stepped(optimizer, dtype, steps):
    """A table of one row, which starts at 0.5 and is looked up `len(terms)` times in each step."""
    table = rowwise.TableConfig("t", 1, 2, initializer=keras.initializers.Constant(0.5))
    (embed := rowwise.EmbeddingCollection([rowwise.FeatureConfig("f", table)], dtype=dtype)).build()
    for terms in steps:

        def loss(terms=terms):
            rows = embed({"f": np.zeros(len(terms), "int32")})["f"]
            return ops.sum(ops.cast(rows, "float32") * ops.convert_to_tensor(np.float32(terms)))

        optimizer.apply(gradients(loss, embed.weights), embed.weights)
    return as_float32(embed.weights[0])[0]


def test_a_small_gradient_and_then_none_does_not_blow_adam_up():
    adam = rowwise.SparseOptimizer(rowwise.AdamParameters(0.01))
    assert stepped(adam, "float16", [[[0.001, 1]], [[0, 1]]])[0] == pytest.approx(0.44, abs=0.005)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_every_rule_keeps_the_slots_that_float32_has(make, dtype):
    half, single, steps = make(), make(), [[[2**-13, 1]], [[0, 1]]]
    assert_close([stepped(half, dtype, steps)], [stepped(single, "float32", steps)], atol=0.01)
    for ours, theirs in zip(half.own_slots(), single.own_slots(), strict=True):
        assert ours.value.dtype == "float32"
        np.testing.assert_allclose(value(ours.value), value(theirs.value), rtol=0.02)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_repeat_of_an_id_counts(dtype):
    sgd = rowwise.SparseOptimizer(rowwise.StochasticGradientDescentParameters(2**-12))
    assert stepped(sgd, dtype, [[[1, 1]] * 4096]).tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("dtype", HALVES)
def test_slots_that_a_release_saved_in_16_bits_load_whole(dtype):
    model = keras.saving.load_model(Path(__file__).parents[2] / f"stored/format-5/{dtype}.keras")
    m, v = (model.optimizer.get_slot(model.weights[0], name) for name in "mv")
    assert (model.weights[0].dtype, m.dtype, int(model.optimizer.iterations)) == (
        dtype,
        "float32",
        1,
    )
    assert_close([m, v], [[[0], [0.5], [0]], [[0], [0.25], [0]]])
