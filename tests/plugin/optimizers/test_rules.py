import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import rowwise

VECTORS = json.loads((Path(__file__).parents[2] / "vectors/optimizers.json").read_text())
CASES = [case for case in VECTORS if case["optimizer"] in rowwise.__all__]

OPTIMIZERS = {
    "sgd": lambda **kwargs: rowwise.SparseOptimizer(
        rowwise.StochasticGradientDescentParameters(0.1, weight_decay_factor=0.1), **kwargs
    ),
    "adagrad": lambda **kwargs: rowwise.SparseOptimizer(
        rowwise.AdagradParameters(0.1, clip_gradient_max=0.5, clip_weight_min=-0.2), **kwargs
    ),
    "yogi": lambda **kwargs: rowwise.Yogi(0.1, l2_regularization_strength=0.1, **kwargs),
    "lazy_yogi": lambda **kwargs: rowwise.Yogi(0.1, lazy=True, **kwargs),
    "sm3": lambda **kwargs: rowwise.SM3(0.1, 0.9, **kwargs),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def optimizer_for(case):
    made = getattr(rowwise, case["optimizer"])(**case["arguments"])
    return rowwise.SparseOptimizer(made) if case["optimizer"].endswith("Parameters") else made


def sparse(values, ids, dense_shape=None):
    return tf.IndexedSlices(
        tf.constant(values, tf.float32), tf.constant(ids, tf.int32), dense_shape
    )


def table(name=None):
    return keras.Variable(np.random.default_rng(0).normal(size=(6, 2)).astype("f"), name=name)


def test_the_vectors_cover_each_optimizer():
    assert len(CASES) == 19


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["optimizer"])
def test_follows_the_reference_trajectory(case, mode):
    variable = tf.Variable(case["initial"])
    optimizer = optimizer_for(case)

    def step(values, ids):
        gradient = values if ids is None else tf.IndexedSlices(values, ids)
        optimizer.apply_gradients([(gradient, variable)])

    if mode != "eager":
        step = tf.function(step, jit_compile=mode == "xla", reduce_retracing=True)
    for expected in case["steps"]:
        ids = None if expected["indices"] is None else tf.constant(expected["indices"])
        step(tf.constant(expected["gradient"]), ids)
        np.testing.assert_allclose(variable.numpy(), expected["weights"], atol=1e-5, rtol=0)
    assert int(optimizer.iterations) == 8


@every_optimizer
@pytest.mark.parametrize("clip", [{}, {"clipnorm": 0.5}, {"global_clipnorm": 0.5}])
@given(ids=st.lists(st.integers(0, 5), max_size=10))
def test_repeats_are_summed_first_and_other_rows_keep_their_bits(make, clip, ids):
    values = np.random.default_rng(1).integers(-8, 8, (len(ids), 2)) / 8
    distinct = sorted(set(ids))
    summed = np.array([values[np.equal(ids, row)].sum(0) for row in distinct]).reshape(-1, 2)
    repeated, once = table(), table()
    make(**clip).apply([sparse(values, ids, dense_shape=tf.constant([1, 1]))], [repeated])
    make(**clip).apply([sparse(summed, distinct)], [once])

    np.testing.assert_allclose(repeated.numpy(), once.numpy(), atol=1e-6)
    idle = [row for row in range(6) if row not in ids]
    np.testing.assert_array_equal(repeated.numpy()[idle], table().numpy()[idle])


@every_optimizer
def test_a_tables_dense_gradient_acts_as_the_sparse_one(make):
    first, second = table("embeddings"), table("embeddings")
    given_sparse, given_dense = make(), make()
    for ids in ([0, 2], [2, 5], [0, 1]):
        gradient = sparse([[0.3, -0.7], [0.9, 0.0]], ids, tf.constant([6, 2]))
        given_sparse.apply([gradient], [first])
        given_dense.apply([tf.convert_to_tensor(gradient)], [second])
    for one, other in zip(
        [first, *given_sparse.variables], [second, *given_dense.variables], strict=True
    ):
        np.testing.assert_allclose(one.numpy(), other.numpy(), atol=1e-6)


@every_optimizer
@pytest.mark.parametrize("dtype", [tf.float16, tf.float64])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 2)])
def test_takes_any_float_type_and_rank(make, dtype, shape):
    variable, reference = (tf.Variable(tf.ones(shape, kind)) for kind in (dtype, tf.float32))
    for each in (variable, reference):
        make().apply([tf.ones_like(each) / 4], [each])
    assert np.all(reference.numpy() < 1)
    np.testing.assert_allclose(variable.numpy(), reference.numpy(), atol=2e-3)


@every_optimizer
def test_the_config_round_trips(make):
    optimizer = make(clipvalue=2.0)
    copy = keras.optimizers.deserialize(
        json.loads(json.dumps(keras.optimizers.serialize(optimizer)))
    )
    assert copy.get_config() == optimizer.get_config()


def test_the_config_holds_the_exact_rate_until_it_changes():
    optimizer = rowwise.Yogi(1e-4)
    assert optimizer.get_config()["learning_rate"] == 1e-4
    optimizer.learning_rate = 0.5
    assert optimizer.get_config()["learning_rate"] == 0.5


@pytest.mark.parametrize(("by_rate", "expected"), [(False, 0.4), (True, 0.85)])
def test_decay_comes_before_the_rule_on_the_given_rows(by_rate, expected):
    variable = tf.Variable([[1.0], [1.0]])
    parameters = rowwise.StochasticGradientDescentParameters(
        0.1, weight_decay_factor=0.5, multiply_weight_decay_factor_by_learning_rate=by_rate
    )
    rowwise.SparseOptimizer(parameters).apply([sparse([[1.0]], [0])], [variable])
    np.testing.assert_allclose(variable.numpy(), [[expected], [1.0]], atol=1e-6)


@pytest.mark.parametrize(("lazy", "expected"), [(False, 0.09), (True, 0.1)])
def test_only_lazy_yogi_leaves_the_moment_of_an_idle_row(lazy, expected):
    variable, optimizer = tf.Variable([[1.0], [1.0]]), rowwise.Yogi(lazy=lazy)
    for row in (0, 1):
        optimizer.apply([sparse([[1.0]], [row])], [variable])
    assert optimizer.get_slot(variable, "m").numpy()[0, 0] == pytest.approx(expected)


def test_sm3_gives_its_known_values():
    matrix, optimizer = tf.Variable(tf.fill((2, 2), 0.5)), rowwise.SM3(0.1, 0.9)
    optimizer.apply([tf.zeros((2, 2))], [matrix])
    np.testing.assert_array_equal(matrix.numpy(), 0.5)
    for expected in (0.49, 0.4739):
        optimizer.apply([tf.constant([[0.1, 0.1], [0.01, 0.01]])], [matrix])
        np.testing.assert_allclose(matrix.numpy(), expected, atol=1e-4)

    column = tf.Variable(tf.fill((4, 1), 0.5))
    rowwise.SM3(0.1, 0.9).apply([sparse([[0.1], [0.1]], [1, 3])], [column])
    np.testing.assert_allclose(column.numpy()[:, 0], [0.5, 0.4, 0.5, 0.4], atol=1e-6)


def test_sm3_keeps_one_number_for_each_row_of_a_table():
    embeddings, kernel, optimizer = table("embeddings"), table("kernel"), rowwise.SM3(0.1, 0.9)
    optimizer.build([embeddings, kernel])
    assert optimizer.get_slot(kernel, "momentum").shape == (6, 2)
    assert optimizer.get_slot(kernel, "accumulator_1").shape == (2,)
    with pytest.raises(KeyError, match=r"It has: \['accumulator_0'\]"):
        optimizer.get_slot(embeddings, "momentum")
