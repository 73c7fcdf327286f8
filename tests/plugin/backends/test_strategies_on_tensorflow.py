from concurrent.futures import ThreadPoolExecutor
from functools import cache

import keras
import pytest
import tensorflow as tf

import rowwise
from tests.plugin.kit import Recommender, X, Y, assert_close, state, table, value

pytestmark = pytest.mark.long


@cache  # The collective ops of two such strategies would clash.
def mirrored():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


LAYOUTS = {
    "children_clip": lambda: Recommender(clipnorm=0.05, weight_decay=0.1).compile(),
    "composite_clips": lambda: (made := Recommender()).compile(
        rowwise.CompositeOptimizer(made.pairs, global_clipnorm=0.1)
    ),
    "stock_child_on_tables": lambda: Recommender().compile(
        rowwise.CompositeOptimizer([(keras.optimizers.Adagrad(0.1, 1e-3, clipvalue=0.02), "*")])
    ),
    "alone": lambda: Recommender().compile(rowwise.SM3(0.1, clipvalue=0.02)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fit_on_two_replicas_equals_fit_on_one(layout):
    states = []
    for strategy in (tf.distribute.get_strategy(), mirrored()):
        with strategy.scope():
            model = LAYOUTS[layout]().model
        model.fit(X, Y, batch_size=12, shuffle=False, verbose=0)  # The last batch has 8.
        states.append(state(model))
    assert value(model.optimizer.iterations) == 3
    assert_close(*states, atol=1e-5)
    for variable in (*model.weights, *model.optimizer.variables):
        assert_close(variable.value.values[:1], variable.value.values[1:])


def test_replicas_drop_or_apply_a_dated_gradient_together():
    with (strategy := mirrored()).scope():
        w = table(rows=[0.0, 1.0])
        optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(1.0), 0)
        optimizer.build([w])
    step = tf.function(lambda: strategy.run(lambda: optimizer.apply([-tf.ones(2)], [w], 0)))
    step()
    step()
    assert list(map(value, optimizer.counters())) == [1, 1]
    assert value(w).tolist() == [2, 3]


def test_of_many_threads_that_read_one_step_no_more_apply_than_the_limit_allows():
    w = table(rows=[0.0])
    optimizer = rowwise.DropStaleGradientOptimizer(keras.optimizers.SGD(1.0), 1)
    optimizer.build([w])
    apply = tf.function(lambda read: optimizer.apply([-tf.ones(1)], [w], computed_at=read))
    apply.get_concrete_function(optimizer.read_step())
    with ThreadPoolExecutor(8) as threads:
        for _ in range(100):
            list(threads.map(apply, [optimizer.read_step()] * 8))
    assert (int(optimizer.iterations), int(optimizer.stale_count)) == (200, 600)
    assert value(w).tolist() == [200]
