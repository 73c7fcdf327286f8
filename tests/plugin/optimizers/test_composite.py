import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowwise
from rowwise.settings.stock import STOCK

IDS = {"user": np.random.default_rng(0).integers(0, 10, 64)}
LABELS = (IDS["user"] % 3).astype("f")


def recommender():
    keras.utils.set_random_seed(0)
    ids = {"user": keras.Input((), dtype="int64", name="user")}
    feature = rowwise.FeatureConfig("user", rowwise.TableConfig("users", 12, 4))
    hidden, head = keras.layers.Dense(3), keras.layers.Dense(1)
    model = keras.Model(ids, head(hidden(rowwise.EmbeddingCollection([feature])(ids)["user"])))
    pairs = [
        (rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1, 1e-3)), "*/embeddings"),
        (rowwise.Yogi(0.01), lambda: head.trainable_variables),
        (rowwise.SM3(0.1, 0.9), [hidden.kernel]),
        (keras.optimizers.Adam(0.01), hidden.bias),
    ]
    return model, pairs


def compiled(**kwargs):
    model, pairs = recommender()
    model.compile(rowwise.CompositeOptimizer(pairs), "mse", **kwargs)
    return model


def fit(model, **kwargs):
    return model.fit(IDS, LABELS, batch_size=8, shuffle=False, verbose=0, **kwargs)


def assert_same_state(first, second):
    states = [[*model.weights, *model.optimizer.variables] for model in (first, second)]
    for one, other in zip(*states, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_equals_each_child_run_alone(jit_compile):
    model = compiled(jit_compile=jit_compile)
    fit(model)

    alone, pairs = recommender()
    embeddings, kernel, bias, *head = alone.trainable_variables
    for start in range(0, 64, 8):
        with tf.GradientTape() as tape:
            predicted = alone({"user": IDS["user"][start : start + 8]})[:, 0]
            loss = tf.reduce_mean((predicted - LABELS[start : start + 8]) ** 2)
        shares = [[embeddings], head, [kernel], [bias]]
        for (child, _), grads, share in zip(
            pairs, tape.gradient(loss, shares), shares, strict=True
        ):
            child.apply(grads, share)

    for one, other in zip(model.get_weights(), alone.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
    assert [int(o.iterations) for o in (model.optimizer, *model.optimizer.optimizers)] == [8] * 5


@pytest.mark.parametrize("name", [kind.__name__ for kind in STOCK.values()])
def test_a_stock_child_gets_repeated_ids_summed(name):
    inside, alone = (keras.Variable(np.ones((4, 2), "f"), name="embeddings") for _ in range(2))
    composite = rowwise.CompositeOptimizer([(getattr(keras.optimizers, name)(0.1), inside)])
    stock = getattr(keras.optimizers, name)(0.1)
    for ids in ([1, 1, 3], [0, 3, 3]):
        values = tf.constant([[0.5, -1.0], [0.25, 0.5], [1.0, 2.0]])
        composite.apply([tf.IndexedSlices(values, tf.constant(ids))], [inside])
        stock.apply([tf.math.unsorted_segment_sum(values, ids, 4)], [alone])
    np.testing.assert_allclose(inside.numpy(), alone.numpy(), atol=1e-6)


def test_any_call_may_carry_a_subset_and_a_callable_may_select_nothing():
    a, b, c = (tf.Variable(1.0) for _ in range(3))
    sgd = keras.optimizers.SGD
    composite = rowwise.CompositeOptimizer([(sgd(0.5), [a, b]), (sgd(0.25), c), (sgd(), list)])
    for variable in (a, b, c):
        composite.apply_gradients([(tf.constant(1.0), variable)])
    assert [float(v) for v in (a, b, c)] == [0.5, 0.5, 0.75]
    assert [int(o.iterations) for o in (composite, *composite.optimizers)] == [3, 2, 1, 0]


def test_a_faulty_layout_is_refused_by_name_before_any_update():
    a, b = keras.Variable(1.0, name="a"), keras.Variable(1.0, name="b")
    grads = [tf.constant(1.0)] * 2
    with pytest.raises(ValueError, match="at least one"):
        rowwise.CompositeOptimizer([])
    with pytest.raises(ValueError, match=r"a has two owners: .*'\*'.* and .*variable a"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), "*"), (rowwise.SM3(), a)]).apply(grads, [a, b])
    with pytest.raises(ValueError, match="No optimizer owns b"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), "a")]).apply(grads, [a, b])
    with pytest.warns(UserWarning, match="'typo' of .* matches none of: a"):
        rowwise.CompositeOptimizer([(rowwise.Yogi(), ["a", "typo"])]).build([a])
    assert float(a) == 1.0


def test_slots_are_found_through_the_composite():
    model = compiled()
    fit(model)
    embeddings, _, bias, *_ = model.trainable_variables
    accumulator = model.optimizer.get_slot(embeddings, "accumulator").numpy()
    assert (accumulator[:10] > 1e-3).all()
    np.testing.assert_array_equal(accumulator[10:], np.float32(1e-3))
    assert model.optimizer.get_slot(bias, "velocity").shape == (3,)


def test_a_rate_callback_reaches_every_child():
    model = compiled()
    fit(model)
    before = model.get_weights()
    fit(model, callbacks=[keras.callbacks.LearningRateScheduler(lambda *_: 0.0)])
    for one, other in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("form", ["keras", "weights", "checkpoint"])
def test_saving_and_loading_changes_nothing(form, tmp_path):
    model, copy = compiled(), compiled()
    fit(model)
    copy.optimizer.build(copy.trainable_variables)
    if form == "keras":
        model.save(tmp_path / "m.keras")
        copy = keras.saving.load_model(tmp_path / "m.keras")
    elif form == "weights":
        model.save_weights(tmp_path / "m.weights.h5")
        copy.load_weights(tmp_path / "m.weights.h5")
    else:
        path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(tmp_path / "m")
        tf.train.Checkpoint(model=copy, optimizer=copy.optimizer).read(path).assert_consumed()
    assert int(copy.optimizer.iterations) == 8
    fit(model)
    fit(copy)
    assert_same_state(model, copy)


def test_importing_rowwise_is_light_and_enough_to_load_a_model(tmp_path):
    model = compiled()
    fit(model)
    model.save(tmp_path / "m.keras")
    script = """
import sys, rowwise
rowwise.AdagradParameters(0.1)
assert "keras" not in sys.modules
import keras
print(int(keras.saving.load_model(sys.argv[1]).optimizer.iterations))
"""
    command = [sys.executable, "-c", script, tmp_path / "m.keras"]
    assert subprocess.check_output(command, text=True).strip() == "8"
