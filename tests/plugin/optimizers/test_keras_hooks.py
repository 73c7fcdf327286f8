import keras
import numpy as np
import tensorflow as tf

from rowwise.optimizers.keras_hooks import HookedOptimizer


class Recorder(HookedOptimizer):
    def update_step(self, gradient, variable, learning_rate):
        self.seen = gradient


def test_a_variable_and_its_backend_twin_share_a_key():
    first, second, optimizer = keras.Variable([1.0]), keras.Variable([1.0]), Recorder(0.1)
    assert optimizer.variable_key(first) == optimizer.variable_key(first.value)
    assert optimizer.variable_key(first) != optimizer.variable_key(second)


def test_the_variables_of_build_are_remembered():
    variable, optimizer = keras.Variable([1.0]), Recorder(0.1)
    optimizer.build([variable])
    assert optimizer.variables_or_built(None)[0] is variable


def test_clipping_keeps_a_gradient_sparse():
    optimizer = Recorder(0.1, global_clipnorm=1.0)
    gradient = tf.IndexedSlices(tf.constant([[3.0, 4.0]]), tf.constant([1]), tf.constant([3, 2]))
    optimizer.apply([gradient], [tf.Variable(tf.zeros((3, 2)))])
    np.testing.assert_allclose(optimizer.seen.values, [[0.6, 0.8]], atol=1e-6)
