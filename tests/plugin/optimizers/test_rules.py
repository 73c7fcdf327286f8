import json

import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rowwise
from tests.plugin.kit import OPTIMIZERS, assert_close, dense, sparse, table, tensor, value

every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
SHAPE = (6, 2)


@every_optimizer
@settings(max_examples=10)
@given(
    ids=st.lists(st.integers(0, 5), min_size=5, max_size=5),
    clip=st.sampled_from([{}, {"clipnorm": 0.5}, {"global_clipnorm": 0.5}, {"clipvalue": 0.2}]),
    order=st.permutations(range(5)),
)
@example(ids=[], clip={}, order=[])
def test_repeats_and_order_change_nothing_and_other_rows_keep_their_bits(make, ids, clip, order):
    values = np.random.default_rng(1).integers(1, 9, (len(ids), 2)) / [8, -8]
    forms = [
        sparse(values, ids, SHAPE),
        sparse(values[order], [ids[index] for index in order], SHAPE),
        dense(values, ids, SHAPE),
    ]
    states = []
    for gradient in forms:
        variable, optimizer = table("embeddings"), make(**clip)
        optimizer.apply([dense([[1, 1]], [0], SHAPE)], [variable])  # Row 0 now has momentum.
        before = value(variable)
        optimizer.apply([gradient], [variable])
        idle = [row for row in range(6) if row not in ids]
        np.testing.assert_array_equal(value(variable)[idle], before[idle])
        states.append([variable, *optimizer.variables])
    assert_close(states[0], states[1], atol=1e-6)
    assert_close(states[0], states[2], atol=1e-6)


@every_optimizer
@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 2)])
def test_takes_any_rank_in_half_precision(make, shape):
    half, single = (keras.Variable(np.ones(shape, kind)) for kind in ("float16", "float32"))
    for variable in (half, single):
        make().apply([keras.ops.ones_like(variable.value) / 4], [variable])
    assert np.all(value(single) < 1)
    assert_close([half], [single], atol=2e-3)


def walk(parameters, gradients, start=0.5):
    """One weight's path under a table rule, in a row that is looked up each step."""
    variable, optimizer = table(rows=[[start, start]]), rowwise.SparseOptimizer(parameters)
    path = []
    for gradient in gradients:
        optimizer.apply([sparse([[gradient, 1.0]], [0], (1, 2))], [variable])
        path.append(float(value(variable)[0, 0]))
    return path


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize(("beta2", "exponent"), [(1, 2), (0.9, 3)])
def test_adagrad_momentum_follows_its_formula(nesterov, beta2, exponent):
    w, a, m, expected = 0.5, 0, 0, []
    for g in (gradients := [0.3, -0.7, 0.0, 0.2]):
        a = a + g * g if beta2 == 1 else beta2 * a + (1 - beta2) * g * g
        s = g * (a + 1e-10) ** (-1 / exponent)
        m = 0.8 * m + s
        expected.append(w := w - 0.1 * (0.8 * m + s if nesterov else m))
    parameters = rowwise.AdagradMomentumParameters(0.1, 0.8, nesterov, exponent, beta2)
    assert walk(parameters, gradients) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("multiplied", [False, True])
@pytest.mark.parametrize("power", [-0.5, -0.3, 0])
def test_ftrl_follows_its_formula_with_beta(multiplied, power):
    w, n, z, expected = 0.5, 0.1, 0, []
    for g in (gradients := [0.3, -0.7, 0.2]):
        z += g - ((n + g * g) ** -power - n**-power) * w / 0.1
        n += g * g
        shrunk = np.sign(z) * max(abs(z) - 0.02, 0)
        expected.append(w := -shrunk / ((n**-power + 0.7) / 0.1 + 2 * 0.3))
    parameters = rowwise.FtrlParameters(
        0.1, power, 0.1, 0.02, 0.3, beta=0.7, multiply_linear_by_learning_rate=multiplied
    )
    assert walk(parameters, gradients) == pytest.approx(expected, abs=1e-6)


def test_ftrl_gives_no_nan_at_an_accumulator_or_a_rate_of_zero():
    empty = rowwise.FtrlParameters(0.1, initial_accumulator_value=0, allow_zero_accumulator=True)
    assert walk(empty, [0.0]) == [0]
    warm_up = keras.optimizers.schedules.PolynomialDecay(0.0, 1, end_learning_rate=0.1)
    first, second = walk(rowwise.FtrlParameters(warm_up), [0.3, 0.3])
    assert first == 0.5 and np.isfinite(second)


@pytest.mark.parametrize("form", [sparse, dense])
def test_adam_that_is_not_lazy_moves_every_row(form):
    variable = table(rows=[[1.0], [1.0]])
    optimizer = rowwise.SparseOptimizer(rowwise.AdamParameters(0.1, 0.5, 0.75, lazy_adam=False))
    for row in (0, 1):
        optimizer.apply([form([[1.0]], [row], (2, 1))], [variable])
    assert_close([variable], [[[0.9 - 0.1 * 0.25 / 0.1875**0.5], [0.9]]], atol=1e-6)


@pytest.mark.parametrize(("by_rate", "expected"), [(False, 0.4), (True, 0.85)])
def test_decay_comes_before_the_rule_on_the_given_rows(by_rate, expected):
    variable = table(rows=[[1.0], [1.0]])
    parameters = rowwise.StochasticGradientDescentParameters(
        0.1, weight_decay_factor=0.5, multiply_weight_decay_factor_by_learning_rate=by_rate
    )
    rowwise.SparseOptimizer(parameters).apply([sparse([[1.0]], [0], (2, 1))], [variable])
    assert_close([variable], [[[expected], [1.0]]], atol=1e-6)


@pytest.mark.parametrize(("lazy", "expected"), [(False, 0.09), (True, 0.1)])
def test_only_lazy_yogi_leaves_the_moment_of_an_idle_row(lazy, expected):
    variable, optimizer = table(rows=[[1.0], [1.0]]), rowwise.Yogi(lazy=lazy)
    for row in (0, 1):
        optimizer.apply([sparse([[1.0]], [row], (2, 1))], [variable])
    assert value(optimizer.get_slot(variable, "m"))[0, 0] == pytest.approx(expected)


def test_sm3_keeps_one_number_for_each_row_of_a_table():
    embeddings, kernel, optimizer = table("embeddings"), table("kernel"), rowwise.SM3(0.1, 0.9)
    optimizer.build([embeddings, kernel])
    assert tuple(optimizer.get_slot(kernel, "momentum").shape) == (6, 2)
    assert tuple(optimizer.get_slot(kernel, "accumulator_1").shape) == (2,)
    with pytest.raises(KeyError, match=r"It has: \['accumulator_0'\]"):
        optimizer.get_slot(embeddings, "momentum")


def test_a_fixed_loss_scale_and_accumulation_over_steps_take_sparse_gradients():
    plain, scaled, accumulated = (table("embeddings") for _ in range(3))
    make = OPTIMIZERS["adagrad"]
    make().apply([sparse([[0.2, 0.2]], [1], SHAPE)], [plain])
    make(loss_scale_factor=4.0).apply([sparse([[0.8, 0.8]], [1], SHAPE)], [scaled])
    optimizer = make(gradient_accumulation_steps=2)
    with pytest.warns(UserWarning, match="because of gradient_accumulation_steps"):
        for size in (0.1, 0.3):
            optimizer.apply([sparse([[size, size]], [1], SHAPE)], [accumulated])
    assert_close([scaled, accumulated], [plain, plain], atol=1e-6)


@every_optimizer
def test_the_config_round_trips(make):
    optimizer = make(clipvalue=2.0)
    stored = json.dumps(keras.optimizers.serialize(optimizer))
    assert keras.optimizers.deserialize(json.loads(stored)).get_config() == optimizer.get_config()


def test_the_config_holds_the_exact_rate_until_it_changes():
    optimizer = rowwise.Yogi(1e-4)
    assert optimizer.get_config()["learning_rate"] == 1e-4
    optimizer.learning_rate = 0.5
    optimizer.apply([tensor([1.0])], [table(rows=[1.0])])
    assert optimizer.get_config()["learning_rate"] == 0.5


def test_a_rules_arguments_can_be_read_but_not_set():
    optimizer = rowwise.Yogi(beta1=0.5)
    with pytest.raises(AttributeError, match="beta1 is fixed"):
        optimizer.beta1 = 0.9
    assert optimizer.beta1 == 0.5
