"""Sparse gradients, and reading and writing single rows of a variable.

Only TensorFlow hands an optimizer sparse gradients, so this is where it is called by name.
"""

from typing import Any

import keras

from rowwise.optimizers.rules import Tensor

Variable = Any
"""A Keras variable or a raw `tf.Variable`."""

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

if ON_TENSORFLOW:
    import tensorflow as tf

    class DistinctRows(tf.IndexedSlices):
        """A sparse gradient in which no id repeats.

        Under XLA, ids past the last row are padding: their updates are dropped.
        """


def is_sparse(gradient: Tensor) -> bool:
    return ON_TENSORFLOW and isinstance(gradient, tf.IndexedSlices)


def sum_repeats(gradient: Tensor, variable: Variable) -> Tensor:
    """One row of gradient for each id. Anything but a sparse gradient passes through."""
    if not is_sparse(gradient) or isinstance(gradient, DistinctRows):
        return gradient
    ids, places = tf.unique(tf.convert_to_tensor(gradient.indices))
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids))
    # The caller's dense_shape may be wrong or missing, and Keras relies on it.
    return DistinctRows(values, ids, tf.constant(list(variable.shape), ids.dtype))


def with_values(gradient: Tensor, values: Tensor) -> Tensor:
    """`values` in place of the gradient's own, on the same rows if it is sparse."""
    if not is_sparse(gradient):
        return values
    return type(gradient)(values, gradient.indices, gradient.dense_shape)


def values_of(gradient: Tensor) -> Tensor:
    return gradient.values if is_sparse(gradient) else gradient


def gather(variable: Variable, ids: Tensor) -> Tensor:
    if ON_TENSORFLOW:
        # `ops.take` would read the whole table first.
        return tf.gather(_native(variable), ids)
    return keras.ops.take(variable, ids, axis=0)


def scatter(variable: Variable, ids: Tensor, rows: Tensor) -> None:
    native = _native(variable)
    native.scatter_update(tf.IndexedSlices(tf.cast(rows, native.dtype), ids))


def _native(variable: Variable) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable
