"""Converts ids of any form to padded bags, and combines a bag's rows into an activation."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.grouping import grouped, stacking_key
from rowwise.backends.portable import Tensor
from rowwise.settings.tables import FeatureConfig

PADDING = -1
_EXACT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 31}
"""For each float type, the bits of the largest id that it can carry exactly."""


class PaddedIds(NamedTuple):
    """One feature's ids and weights for a batch."""

    ids: Tensor
    """The row number to read for each position of each bag, in one vector. Padding is -1."""
    weights: Tensor
    """The weights, of shape (batch, bag), with 0 for padding and NaN for an id out of range."""
    is_plain: bool = False
    """Whether each example has one unweighted id, so that every combiner gives its row."""


def range_message(feature: FeatureConfig) -> str:
    """Return the message for an id out of range. The caller appends the id."""
    return f"{feature.name!r} takes ids from 0 to {feature.table.vocabulary_size - 1}, not"


@dataclass(frozen=True)
class IdReader:
    """The reader of one call's ids, which checks features of the same shape together."""

    first_rows: Mapping[str, int]
    """For each table, the row of its variable at which it begins."""
    dtype: str
    """The type of the weights."""
    is_training: bool

    def read(
        self,
        features: Sequence[FeatureConfig],
        inputs: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> dict[str, PaddedIds]:
        """Check each feature's ids and optional weights, and convert them to padded bags."""
        dense = {feature.name: _as_dense(inputs[feature.name], PADDING) for feature in features}
        bags = {}
        for group in grouped(
            features, lambda f: (stacking_key(dense[f.name]), f.max_sequence_length)
        ):
            stacked = ops.stack([dense[feature.name] for feature in group])
            stacked = ops.expand_dims(stacked, -1) if len(stacked.shape) == 2 else stacked
            ids, presence = self._check(group, stacked)
            if length := group[0].max_sequence_length:
                ids, presence = _fit_length(ids, length, PADDING), _fit_length(presence, length, 0)
            vectors = ops.unstack(ops.reshape(ids, (len(group), -1)), len(group))
            for feature, own, unit in zip(group, vectors, ops.unstack(presence), strict=True):
                if (given := weights.get(feature.name)) is None:
                    bags[feature.name] = PaddedIds(own, unit, not length and unit.shape[1] == 1)
                else:
                    given = self._read_weights(feature, given, tuple(stacked.shape[1:]))
                    bags[feature.name] = PaddedIds(own, ops.where(unit == 1, given, unit))
        return bags

    def read_matrix(self, features: Sequence[FeatureConfig], matrix: Tensor) -> PaddedIds:
        """Check a matrix with a column for each feature, and convert it to one bag an example."""
        columns = ops.expand_dims(ops.transpose(_as_dense(matrix, PADDING)), -1)
        ids, presence = (ops.transpose(x[..., 0]) for x in self._check(features, columns))
        return PaddedIds(ops.reshape(ids, (-1,)), presence)

    def _check(self, features: Sequence[FeatureConfig], ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows and the unit weights for ids of shape (features, batch, bag)."""
        ids = self._as_integers(features, ids)
        largest = np.iinfo(keras.backend.standardize_dtype(ids.dtype)).max

        def by_feature(values: Iterable[int]) -> Tensor:
            return ops.reshape(backend.constant(tuple(values), ids), (-1, 1, 1))

        lasts = by_feature(min(f.table.vocabulary_size - 1, largest) for f in features)
        present = (ids >= 0) & (ids <= lasts)
        allowed = present | (ids == PADDING)
        self._require(allowed, ids, [range_message(feature) for feature in features])
        if any(firsts := [self.first_rows[feature.table.name] for feature in features]):
            ids = ids + by_feature(firsts)
        presence = ops.where(allowed, ops.cast(present, "float32"), math.nan)
        return ops.where(present, ids, PADDING), ops.cast(presence, self.dtype)

    def _as_integers(self, features: Sequence[FeatureConfig], ids: Tensor) -> Tensor:
        """Convert float ids to integers, provided that they are exact.

        Keras traces a model with float inputs when it loads one.
        """
        dtype = keras.backend.standardize_dtype(ids.dtype)
        if dtype not in _EXACT_BITS:
            return ids
        bits = _EXACT_BITS[dtype]
        is_exact = ops.logical_and(ids == ops.round(ids), ops.abs(ids) < 2.0**bits)
        wanted = f"takes integers, or whole numbers below 2^{bits} as {dtype}, not"
        self._require(is_exact, ids, [f"{feature.name!r} {wanted}" for feature in features])
        return ops.cast(ops.where(is_exact, ids, PADDING - 1), "int")

    def _require(self, holds: Tensor, ids: Tensor, messages: list[str]) -> None:
        # A training step must not wait for a GPU. A wrong id still shows there, as NaN.
        if not (self.is_training and backend.reading_waits(holds)):
            backend.require(holds, ids, messages)

    def _read_weights(self, feature: FeatureConfig, weights: Tensor, shape: Any) -> Tensor:
        """Check that the weights have the ids' shape, and convert them as the ids were."""
        weights = ops.cast(_as_matrix(weights, 0), self.dtype)
        sizes = zip(shape, weights.shape, strict=False)
        if len(weights.shape) != 2 or any(None not in (a, b) and a != b for a, b in sizes):
            raise ValueError(
                f"{feature.name!r} has ids of shape {shape} but weights of shape "
                f"{tuple(weights.shape)}. Give one weight for each id."
            )
        length = feature.max_sequence_length
        return _fit_length(weights, length, 0) if length else weights


def fill_padding(lookups: Sequence[Tensor]) -> list[Tensor]:
    """Replace the padding in each vector of ids by the largest id in it.

    Padding then reads a row that the batch looks up anyway, so no other row seems looked up.
    """
    filled = list(lookups)
    for group in grouped(range(len(lookups)), lambda index: stacking_key(lookups[index])):
        ids = ops.stack([lookups[index] for index in group])
        fillers = ops.max(ops.pad(ids, [[0, 0], [0, 1]]), axis=1, keepdims=True)
        for index, own in zip(group, ops.unstack(ops.where(ids < 0, fillers, ids)), strict=True):
            filled[index] = own
    return filled


def activation(feature: FeatureConfig, bags: PaddedIds, rows: Tensor) -> Tensor:
    """Combine the bags' rows, of shape (batch × bag, width), into the feature's output.

    An empty bag gives zeros.
    """
    table, weights = feature.table, bags.weights
    if bags.is_plain:
        return rows * weights
    rows = weighted(bags, rows)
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


def weighted(bags: PaddedIds, rows: Tensor) -> Tensor:
    """Multiply the bags' rows by their weights, and give them the shape (batch, bag, width)."""
    batch, bag = ops.shape(bags.weights)
    return ops.reshape(rows, (batch, bag, rows.shape[1])) * bags.weights[..., None]


@keras.saving.register_keras_serializable("rowwise")
class PaddingMask(keras.Operation):
    """The operation that gives a sequence's Keras mask, which is false for padding.

    A functional model stores it in its `.keras` file, so its name and arguments must not change.
    """

    def __init__(self, length: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.length = length

    def call(self, ids: Tensor) -> Tensor:
        return _fit_length(_as_matrix(ids, PADDING), self.length, PADDING) != PADDING

    def compute_output_spec(self, ids: Tensor) -> Tensor:
        return keras.KerasTensor((ids.shape[0], self.length), "bool")

    def get_config(self) -> dict[str, Any]:
        return {"length": self.length, "name": self.name}


def _as_dense(x: Tensor, padding: int) -> Tensor:
    dtype = keras.backend.standardize_dtype(x.dtype)
    if keras.backend.is_int_dtype(dtype) and dtype not in ("int32", "int64"):
        x = ops.cast(x, "int")  # The others cannot hold both padding and any table's size.
    return backend.padded(x, padding)


def _as_matrix(x: Tensor, padding: int) -> Tensor:
    x = _as_dense(x, padding)
    return ops.expand_dims(x, -1) if len(x.shape) == 1 else x


def _fit_length(x: Tensor, length: int, padding: int) -> Tensor:
    """Truncate or pad the last axis to this length."""
    widths = [*[[0, 0]] * (len(x.shape) - 1), [0, length]]
    padded = ops.pad(x[..., :length], widths, constant_values=padding)
    return ops.reshape(padded[..., :length], (*x.shape[:-2], -1, length))
