"""Compiles a forward pass for the active backend, which spares small batches most of their time."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from rowwise.arrays import Array

Batch = Mapping[str, Array]
Forward = Callable[[Any, Mapping[str, Any], Mapping[str, Any]], Any]
"""Takes `keras.ops`, the dense variables and a batch's inputs, and returns one tensor."""


def compiled(
    forward: Forward, dense: Mapping[str, Any], example: Batch
) -> Callable[[Batch], Array]:
    """Return `forward` as a function of NumPy batches that have the example's shapes."""
    keras = import_module("keras")
    ops, backend, names = keras.ops, keras.backend.backend(), list(example)
    if backend == "jax":
        jitted = import_module("jax").jit(lambda weights, batch: forward(ops, weights, batch))
        return lambda batch: np.asarray(jitted(dense, batch))
    if backend != "tensorflow":
        return lambda batch: ops.convert_to_numpy(
            forward(ops, dense, {name: ops.convert_to_tensor(x) for name, x in batch.items()})
        )
    # Each argument of a call costs TensorFlow more than a small model does, so there is only one.
    tf, widths = import_module("tensorflow"), [x.shape[1] for x in example.values()]

    def of_matrix(matrix: Any) -> Any:
        return forward(ops, dense, dict(zip(names, tf.split(matrix, widths, 1), strict=True)))

    spec = tf.TensorSpec((len(example[names[0]]), sum(widths)))
    concrete = tf.function(of_matrix, autograph=False).get_concrete_function(spec)
    return lambda batch: concrete(
        tf.convert_to_tensor(np.hstack([batch[name] for name in names], dtype=np.float32))
    ).numpy()
