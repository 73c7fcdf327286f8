"""Converts ids of any form to padded bags, and combines a bag's rows into an activation."""

import math
from typing import NamedTuple

import keras
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor
from rowwise.settings.tables import FeatureConfig

PADDING = -1
_EXACT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 31}
"""For each float type, the bits of the largest id that it can carry exactly."""


class PaddedIds(NamedTuple):
    """One feature's ids and weights for a batch, both of shape (batch, bag)."""

    ids: Tensor
    """The ids, with -1 wherever there is no row to read."""
    weights: Tensor
    """The weights, with 0 for padding and NaN for an id out of range."""
    is_plain: bool = False
    """Whether each example has one unweighted id, so that every combiner gives its row."""


def range_message(feature: FeatureConfig) -> str:
    """Return the message for an id out of range. The caller appends the id."""
    return f"{feature.name!r} takes ids from 0 to {feature.table.vocabulary_size - 1}, not"


def read(feature: FeatureConfig, ids: Tensor, weights: Tensor | None, dtype: str) -> PaddedIds:
    """Check a feature's ids and optional weights, and convert them to padded bags."""
    ids = _as_integers(feature, _as_matrix(ids, PADDING))
    is_plain = weights is None and ids.shape[1] == 1
    if weights is None:
        weights = ops.ones_like(ids, dtype)
    else:
        weights = ops.cast(_as_matrix(weights, 0), dtype)
        sizes = zip(ids.shape, weights.shape, strict=False)
        if len(weights.shape) != 2 or any(
            None not in pair and pair[0] != pair[1] for pair in sizes
        ):
            raise ValueError(
                f"{feature.name!r} has ids of shape {tuple(ids.shape)} but weights of shape "
                f"{tuple(weights.shape)}. Give one weight for each id."
            )
    present = ops.logical_and(ids >= 0, ids <= feature.table.vocabulary_size - 1)
    allowed = ops.logical_or(present, ids == PADDING)
    backend.require(allowed, ids, range_message(feature))
    weights = ops.where(present, weights, ops.cast(ops.where(allowed, 0.0, math.nan), dtype))
    ids = ops.where(present, ids, PADDING)
    if length := feature.max_sequence_length:
        return PaddedIds(_fit_length(ids, length, PADDING), _fit_length(weights, length, 0))
    return PaddedIds(ids, weights, is_plain)


def activation(feature: FeatureConfig, bags: PaddedIds, rows: Tensor) -> Tensor:
    """Combine the bags' rows, of shape (batch × bag, width), into the feature's output.

    An empty bag gives zeros.
    """
    shape, table = ops.shape(bags.ids), feature.table
    weights = bags.weights
    if bags.is_plain:
        return rows * weights
    rows = ops.reshape(rows, (shape[0], shape[1], table.embedding_dim)) * weights[..., None]
    if feature.max_sequence_length:
        return rows
    total = ops.sum(rows, axis=1)
    if table.combiner == "sum":
        return total
    is_mean = table.combiner == "mean"
    norm = ops.sum(weights if is_mean else weights * weights, axis=1, keepdims=True)
    empty = ops.equal(norm, 0)
    norm = ops.where(empty, ops.ones_like(norm), norm)
    divisor = norm if is_mean else ops.sqrt(norm)
    return total * ops.cast(ops.logical_not(empty), total.dtype) / divisor


def _as_matrix(x: Tensor, padding: int) -> Tensor:
    dtype = keras.backend.standardize_dtype(x.dtype)
    if keras.backend.is_int_dtype(dtype) and dtype not in ("int32", "int64"):
        x = ops.cast(x, "int")  # The others cannot hold both padding and any table's size.
    x = backend.padded(x, padding)
    return ops.expand_dims(x, -1) if len(x.shape) == 1 else x


def _as_integers(feature: FeatureConfig, ids: Tensor) -> Tensor:
    """Convert float ids to integers, provided that they are exact.

    Keras traces a model with float inputs when it loads one.
    """
    dtype = keras.backend.standardize_dtype(ids.dtype)
    if dtype not in _EXACT_BITS:
        return ids
    bits = _EXACT_BITS[dtype]
    is_exact = ops.logical_and(ids == ops.round(ids), ops.abs(ids) < 2.0**bits)
    message = f"{feature.name!r} takes integers, or whole numbers below 2^{bits} as {dtype}, not"
    backend.require(is_exact, ids, message)
    return ops.cast(ops.where(is_exact, ids, PADDING - 1), "int")


def _fit_length(x: Tensor, length: int, padding: int) -> Tensor:
    """Truncate or pad the second axis to this length."""
    padded = ops.pad(x[:, :length], [[0, 0], [0, length]], constant_values=padding)
    return ops.reshape(padded[:, :length], (-1, length))
