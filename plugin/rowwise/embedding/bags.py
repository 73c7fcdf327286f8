"""From any form of ids to padded bags, and from bags of rows to activations."""

import keras
from keras import ops

from rowwise.optimizers.rows import ON_TENSORFLOW
from rowwise.optimizers.rules import Tensor
from rowwise.settings.tables import Combiner

if ON_TENSORFLOW:
    import tensorflow as tf

PADDING = -1


def as_bags(x: Tensor, padding: int) -> Tensor:
    """A dense (batch, bag) tensor from a dense, ragged or sparse one of rank 1 or 2."""
    if ON_TENSORFLOW and isinstance(x, tf.RaggedTensor):
        x = x.to_tensor(padding)
    elif ON_TENSORFLOW and isinstance(x, tf.SparseTensor):
        x = tf.sparse.to_dense(tf.sparse.reorder(x), padding)
    return ops.expand_dims(x, -1) if len(x.shape) == 1 else x


def fit_length(bags: Tensor, length: int, padding: int) -> Tensor:
    padded = ops.pad(bags[:, :length], [[0, 0], [0, length]], constant_values=padding)
    return ops.reshape(padded[:, :length], (-1, length))


def require(condition: Tensor, ids: Tensor, message: str) -> None:
    """Fail with the ids at which `condition` is false. XLA compiles this away."""
    if ON_TENSORFLOW:
        wrong = tf.where(condition, tf.zeros_like(ids), ids)
        farthest = tf.where(tf.reduce_min(wrong) < 0, tf.reduce_min(wrong), tf.reduce_max(wrong))
        tf.debugging.Assert(tf.reduce_all(condition), [message, farthest])


def combine(rows: Tensor, weights: Tensor, combiner: Combiner) -> Tensor:
    """Reduce (batch, bag, width) rows that are already weighted. An empty bag gives zeros."""
    total = ops.sum(rows, axis=1)
    if combiner == "sum":
        return total
    spread = ops.sum(weights if combiner == "mean" else weights * weights, axis=1, keepdims=True)
    empty = ops.equal(spread, 0)
    spread = ops.where(empty, ops.ones_like(spread), spread)
    divisor = spread if combiner == "mean" else ops.sqrt(spread)
    return total * ops.cast(ops.logical_not(empty), total.dtype) / divisor


def is_integer(x: Tensor) -> bool:
    return keras.backend.is_int_dtype(keras.backend.standardize_dtype(x.dtype))
