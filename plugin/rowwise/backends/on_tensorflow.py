"""TensorFlow, whose gradients of a lookup are sparse by themselves."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from rowwise.backends import portable, tf_checkpoint
from rowwise.backends.portable import Tensor, Variable


class DistinctRows(tf.IndexedSlices, portable.DistinctRows):
    pass


class Backend(portable.Backend):
    gives_sparse_gradients = True
    Trackable = tf_checkpoint.SavedWhole

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, tf.IndexedSlices) or isinstance(gradient, DistinctRows):
            return gradient
        ids, places = tf.unique(tf.convert_to_tensor(gradient.indices))
        values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids))
        # The caller's dense_shape may be wrong or missing, and Keras relies on it.
        return DistinctRows(values, ids, tf.constant(list(variable.shape), ids.dtype))

    def for_stock_optimizer(self, gradient: Tensor, variable: Variable) -> Tensor:
        return self.sum_repeats(gradient, variable)

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, tf.IndexedSlices):
            return gradient
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, variable.shape[0])

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        # `ops.take` would read the whole table first.
        return tf.gather(_native(variable), ids)

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        native = _native(variable)
        native.scatter_update(tf.IndexedSlices(tf.cast(rows, native.dtype), ids))

    def padded(self, x: Tensor, padding: int) -> Tensor:
        if isinstance(x, tf.RaggedTensor):
            return x.to_tensor(padding)
        if isinstance(x, tf.SparseTensor):
            return tf.sparse.to_dense(tf.sparse.reorder(x), padding)
        return x

    def require(self, holds: Tensor, ids: Tensor, message: str) -> None:
        if tf.executing_eagerly():
            super().require(holds, ids, message)
        else:  # A graph can raise too. XLA compiles this away.
            wrong = tf.where(holds, tf.zeros_like(ids), ids)
            lowest, highest = tf.reduce_min(wrong), tf.reduce_max(wrong)
            example = tf.where(lowest < 0, lowest, highest)
            tf.debugging.Assert(tf.reduce_all(holds), [message, example])

    def branch(
        self, condition: Tensor, change: Callable[[], None], variables: list[Variable]
    ) -> None:
        tf.cond(condition, change, lambda: None)

    def outside_trace(self) -> AbstractContextManager[Any]:
        return tf.init_scope()


def _native(variable: Variable) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable
