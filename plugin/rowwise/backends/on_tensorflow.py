"""The TensorFlow backend, where the gradient of a lookup is already sparse."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from rowwise.backends import portable, tf_checkpoint, tf_distribute
from rowwise.backends.portable import Locked, RowUpdate, Tensor, Variable

_MIN_WEIGHTS_TO_COMPILE = 1 << 18
"""The table size from which a copy in each step costs more than compiling the update."""
_PADDED_LENGTHS = [quarters << power for power in range(6, 29) for quarters in (4, 5, 6, 7)]


class DistinctRows(tf.IndexedSlices, portable.DistinctRows):
    """`tf.IndexedSlices` in which no id repeats."""

    unsummed: tuple[Tensor, Tensor] | None = None
    """The terms that `values` sums, and the row of each. XLA sums them in half the time."""


class Backend(portable.Backend):
    """The operations on TensorFlow, with or without a distribution strategy."""

    gives_sparse_gradients = True
    Trackable = tf_checkpoint.SavedWhole

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, tf.IndexedSlices) or isinstance(gradient, DistinctRows):
            return gradient
        ids, inverse = tf.unique(tf.convert_to_tensor(gradient.indices))
        values = _segment_sum(gradient.values, inverse, tf.size(ids))
        # The caller's dense_shape may be wrong or missing, and Keras relies on it.
        summed = DistinctRows(values, ids, tf.constant(list(variable.shape), ids.dtype))
        summed.unsummed = gradient.values, inverse
        return summed

    def for_stock_optimizer(self, gradient: Tensor, variable: Variable) -> Tensor:
        return self.sum_repeats(gradient, variable)

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, tf.IndexedSlices):
            return gradient
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, variable.shape[0])

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        # `ops.take` would read the whole table first.
        return tf.gather(_native(variable), _wide_enough(ids, variable))

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        native = _native(variable)
        ids = _wide_enough(ids, variable)
        native.scatter_update(tf.IndexedSlices(tf.cast(rows, native.dtype), ids))

    def row_update(self, finish: Callable[..., None]) -> RowUpdate:
        # Once TensorFlow has scattered into a variable, it copies the whole of it for each dense
        # read, which a stock `Embedding` makes in every step. XLA's scatter has no such effect.
        plain = super().row_update(finish)

        @tf.function(jit_compile=True, autograph=False)
        def compiled(ids: Tensor, terms: Tensor, inverse: Tensor, *others: Any) -> None:
            values = _segment_sum(terms, inverse, tf.size(ids))
            finish(DistinctRows(values, ids, None), *others)

        def update(gradient: Any, variable: Variable, slots: dict[str, Variable], lr: Any) -> None:
            table, slots = _native(variable), {name: _native(slot) for name, slot in slots.items()}
            if not _is_worth_compiling(table):
                plain(gradient, variable, slots, lr)
                return
            ids = gradient.indices
            terms, inverse = gradient.unsummed or (gradient.values, tf.range(tf.size(ids)))
            # TensorFlow's gather is the quicker one, and raises on an id outside the table.
            readable = _padded(ids, 0)
            # Read before the gradient is ready, rows would leave the cache before they are written.
            with tf.control_dependencies([terms]):
                rows = tf.nest.map_structure(
                    lambda v: tf.gather(v.read_value_no_copy(), readable), (table, slots)
                )
            # XLA drops the rows past the end.
            padded = _padded(ids, table.shape[0]), _padded(terms, 0), _padded(inverse, 0)
            compiled(*padded, table, slots, tf.convert_to_tensor(lr), *rows)

        return update

    def padded(self, x: Tensor, padding: int) -> Tensor:
        if isinstance(x, tf.RaggedTensor):
            return x.to_tensor(padding)
        if isinstance(x, tf.SparseTensor):
            return tf.sparse.to_dense(tf.sparse.reorder(x), padding)
        return x

    def split(self, x: Tensor, sizes: Sequence[Any]) -> Sequence[Tensor]:
        return tf.split(x, list(sizes))

    def require(self, holds: Tensor, ids: Tensor, messages: Sequence[str]) -> None:
        if tf.executing_eagerly():
            super().require(holds, ids, messages)
            return
        # A graph can raise too. XLA compiles this away.
        wrong, others = tf.where(holds, tf.zeros_like(ids), ids), list(range(1, len(ids.shape)))
        lowest, highest = tf.reduce_min(wrong, others), tf.reduce_max(wrong, others)
        examples = tf.unstack(tf.where(lowest < 0, lowest, highest))
        verdicts = tf.unstack(tf.reduce_all(holds, others))
        for is_valid, message, example in zip(verdicts, messages, examples, strict=True):
            tf.debugging.Assert(is_valid, [message, example])

    def branch(
        self, condition: Tensor, change: Callable[[], None], variables: list[Variable]
    ) -> None:
        tf_distribute.branch(condition, change)

    def summed_over_replicas(self, grads: Sequence[Tensor]) -> AbstractContextManager[list[Tensor]]:
        return tf_distribute.summed_over_replicas(grads)

    def beside(self, variable: Variable) -> AbstractContextManager[Any]:
        return tf_distribute.beside(_native(variable))

    def count_atomically(self, counter: Variable) -> None:
        if tf_distribute.is_on_server(counter.value):
            # Keras reads, adds and assigns, and so loses the steps that overlap.
            counter.assign_add = counter.value.assign_add

    def lock(self, variable: Variable) -> Locked:
        return tf_distribute.Lock(variable.value).run

    def outside_trace(self) -> AbstractContextManager[Any]:
        return tf.init_scope()


def _segment_sum(terms: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """Sum rows by segment, in at least 32 bits. In bfloat16, a sum of ones stops at 256."""
    wide = tf.cast(terms, tf.float32) if terms.dtype.size < 4 else terms
    return tf.cast(tf.math.unsorted_segment_sum(wide, segments, count), terms.dtype)


def _is_worth_compiling(table: Any) -> bool:
    """Return whether a table is large, on one local CPU, and in a graph not yet under XLA."""
    return bool(
        tf.inside_function()
        and table.shape.num_elements() >= _MIN_WEIGHTS_TO_COMPILE
        and tf.__internal__.get_enclosing_xla_context() is None
        and not tf.distribute.has_strategy()
        and table.device.startswith("/job:localhost/replica:0/task:0/device:CPU:")
    )


def _padded(x: Tensor, value: int) -> Tensor:
    """Pad the first axis to one of a few lengths, since XLA compiles again for each length."""
    length = tf.shape(x)[0]
    padding = tf.gather(_PADDED_LENGTHS, tf.searchsorted(_PADDED_LENGTHS, [length])[0]) - length
    return tf.pad(x, [[0, padding], *[[0, 0]] * (len(x.shape) - 1)], constant_values=value)


def _wide_enough(ids: Tensor, variable: Variable) -> Tensor:
    """Cast the ids to int64 if the variable has 2³¹ elements or more.

    TensorFlow's GPU kernels compute an element's offset in the type of the ids.
    """
    return tf.cast(ids, tf.int64) if math.prod(variable.shape) >= 2**31 else ids


def _native(variable: Variable) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable
