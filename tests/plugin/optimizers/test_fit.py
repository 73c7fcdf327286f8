"""A composite of every kind of optimizer, under Keras' own training."""

import warnings

import keras
import numpy as np
import pytest

import rowwise
from tests.plugin.kit import BACKEND, Recommender, assert_close, state, value

RATES = np.array([0.05, 0.01, 0.02, 0.03, 0.04])
pytestmark = pytest.mark.filterwarnings("ignore:Each step of")


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


def rates(made):
    return [float(value(leaf.learning_rate)) for leaf in made.leaves.values()]


@pytest.mark.parametrize(
    "options",
    [
        {"run_eagerly": True},
        {"jit_compile": False},
        {"jit_compile": True},
        {"steps_per_execution": 3},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error:Each step of")
def test_fit_equals_each_child_run_alone(options):
    made, alone, fresh = Recommender().compile(**options).fit(), Recommender(), Recommender()
    assert_close(made.model.weights, alone.loop_each_child_alone().model.weights, atol=1e-5)
    assert [int(o.iterations) for o in (made.optimizer, made.guard, *made.leaves.values())] == [
        4
    ] * 7
    for layer in ("users", "items"):
        trained, first = (value(getattr(each, layer).weights[0]) for each in (made, fresh))
        np.testing.assert_array_equal(trained[-2:], first[-2:])


def test_a_custom_loop_equals_fit():
    made = Recommender().compile()
    variables = made.model.trainable_variables
    made.loop(lambda grads: made.optimizer.apply(list(grads.values()), variables))
    assert_close(state(made.model), state(Recommender().compile().fit().model), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"clipnorm": 0.05},
        {"global_clipnorm": 0.05},
        {"weight_decay": 0.5},
        {"use_ema": True, "ema_momentum": 0.5},
    ],
    ids=str,
)
def test_keras_own_arguments_act_within_each_child(options):
    made = Recommender(**options).compile().fit()
    assert_close(
        made.model.weights, Recommender(**options).loop_each_child_alone().model.weights, 1e-5
    )
    plain = Recommender().loop_each_child_alone()
    for variable, other in zip(made.model.weights, plain.model.weights, strict=True):
        assert not np.array_equal(value(variable), value(other))


def test_constraints_hold():
    made = Recommender()
    for variable in made.model.weights:
        variable.constraint = keras.constraints.NonNeg()
    made.compile().fit()
    assert all((value(variable) >= 0).all() for variable in made.model.weights)


def test_each_child_may_have_its_own_schedule():
    stop = keras.optimizers.schedules.PiecewiseConstantDecay([3], [0.05, 0.0])
    made = Recommender(rate=stop).compile().fit()
    users, head = value(made.users.weights[0]), value(made.head.kernel)
    made.fit()
    np.testing.assert_array_equal(value(made.users.weights[0]), users)
    assert not np.array_equal(value(made.head.kernel), head)


def test_rate_callbacks_change_what_each_child_uses():
    made = Recommender().compile(jit_compile=BACKEND != "torch")
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=1e9)
    made.fit(epochs=2, callbacks=[plateau])
    assert rates(made) == pytest.approx(RATES / 2)
    made.fit(callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.25)])
    assert rates(made) == [0.25] * 5
    before = made.model.get_weights()
    made.fit(callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.0)])
    assert_close(made.model.weights, before)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision_stays_near_float32(policy):
    made = Recommender().compile()
    if policy == "mixed_float16":
        made.compile(keras.optimizers.LossScaleOptimizer(made.optimizer, initial_scale=64.0))
    made.fit()
    assert {variable.dtype for variable in made.model.weights} == {"float32"}
    keras.config.set_dtype_policy("float32")
    assert_close(made.model.weights, Recommender().loop_each_child_alone().model.weights, atol=0.02)
    assert int(made.optimizer.iterations) == 4


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_a_step_that_loss_scaling_skips_changes_nothing(policy):
    made = Recommender().compile()
    composite, scaler = made.optimizer, made.model.optimizer
    made.fit()
    scaler.dynamic_scale.assign(2.0**100)
    before = [value(variable) for variable in (*made.model.weights, *composite.variables)]
    made.fit()
    assert float(value(scaler.dynamic_scale)) == 2.0**96
    assert_close([*made.model.weights, *composite.variables], before)
    made.fit(callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)])
    assert rates(made) == pytest.approx(RATES / 2)
    made.fit(epochs=2, callbacks=[keras.callbacks.LearningRateScheduler(lambda e, _: e * 0.05)])
    assert rates(made) == pytest.approx(RATES)


@pytest.mark.parametrize("kind", ["composite", "alone", "scaled"])
def test_layers_may_be_unfrozen_and_frozen_between_fits(kind):
    made = Recommender()
    adam = keras.optimizers.Adam(0.1, use_ema=True)
    pairs = [(rowwise.Yogi(), "*/embeddings"), (adam, ["*/kernel", "*/bias"])]
    optimizer = rowwise.Yogi(use_ema=True) if kind == "alone" else rowwise.CompositeOptimizer(pairs)
    outermost = keras.optimizers.LossScaleOptimizer(optimizer) if kind == "scaled" else optimizer
    layers = (made.users, made.items, made.hidden, made.head)
    for frozen in ((made.users, made.hidden), (made.items, made.head), (), (made.users, made.head)):
        for layer in layers:
            layer.trainable = layer not in frozen
        for layer in frozen:
            layer.weights[0].assign(value(layer.weights[0]) / 2)
        made.compile(outermost)
        if BACKEND == "jax" and not frozen:  # It knows them all, but not in which order.
            values = [variable.value for variable in made.model.trainable_variables]
            with pytest.raises(ValueError, match="After unfreezing a layer"):
                optimizer.stateless_apply(optimizer.variables, values, values)
        before = [value(layer.weights[0]) for layer in layers]
        made.fit()
        for layer, old in zip(layers, before, strict=True):
            assert np.array_equal(value(layer.weights[0]), old) == (layer in frozen)
    assert int(optimizer.iterations) == 16
    optimizer.summary((printed := []).append)
    listed = [line.split()[0] for line in printed[0].splitlines()[1:-1]]
    assert listed == [variable.path for variable in made.model.weights]


def two_layers():
    first, second = (keras.layers.Dense(2, name=name) for name in ("first", "second"))
    return keras.Sequential([keras.Input((2,)), first, second]), first, second


@pytest.mark.parametrize("was_frozen", [False, True])
def test_a_variable_with_no_owner_is_refused_and_no_weight_is_lost(was_frozen):
    (model, first, second), x = two_layers(), np.ones((4, 2))
    optimizer = rowwise.CompositeOptimizer([(rowwise.Yogi(), second)])
    if was_frozen:
        first.trainable = False
        model.compile(optimizer, "mse")
        model.fit(x, x, verbose=0)
        first.trainable = True
    model.compile(optimizer, "mse")
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"No optimizer owns .*first/kernel"):
        model.fit(x, x, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_layers_of_one_shape_may_take_turns():
    (model, first, second), x = two_layers(), np.ones((4, 2))
    pairs = [(rowwise.Yogi(0.1), first), (keras.optimizers.SGD(0.0), second)]
    model.compile(rowwise.CompositeOptimizer(pairs), "mse")
    for frozen in (None, first, second):
        first.trainable, second.trainable = frozen is not first, frozen is not second
        if BACKEND == "tensorflow":  # Only there does Keras' old step have to be thrown away.
            model.compile(model.optimizer, "mse")
        before = value(first.kernel)
        model.fit(x, x, verbose=0)
        assert np.array_equal(value(first.kernel), before) == (frozen is first)


def test_an_optimizer_warns_if_it_gets_an_unbuilt_layers_empty_list():
    for optimizer in (rowwise.Yogi(), rowwise.CompositeOptimizer([(rowwise.Yogi(), "*")])):
        with pytest.warns(UserWarning, match="got no variables, and trains nothing"):
            optimizer.apply([], keras.layers.Dense(1).trainable_weights)


@pytest.mark.parametrize("cause", [None, "weight_decay", "its regularizer"])
def test_a_setting_that_makes_a_tables_step_dense_warns_once(cause):
    made = Recommender()
    if cause == "its regularizer":
        made.users.weights[0].regularizer = keras.regularizers.L2()
    decay = 0.1 if cause == "weight_decay" else None
    made.pairs[0] = rowwise.Yogi(lazy=True, weight_decay=decay), made.users
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made.compile().fit().fit()
    messages = [str(warning.message) for warning in caught if "dense" in str(warning.message)]
    assert len(messages) == (cause is not None)
    assert all(f"users/embeddings, because of {cause}" in message for message in messages)
