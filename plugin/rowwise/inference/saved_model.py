"""Exports a SavedModel that takes raw values, by restating the encoder in TensorFlow's ops."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import keras

from rowwise.encoding.numbering import INTEGER, Numbering
from rowwise.encoding.spelling import TRUTHS, WHOLE, WHOLE_WITH_POINT
from rowwise.encoding.transforms import (
    HOURS,
    HOURS_FROM_MONDAY_TO_1970,
    MAX_MAGNITUDE,
    MISSING,
    TIME_UNITS,
    WEEKDAYS,
    Transform,
    missing_numbers,
)
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.families.base import Side, Tensor
from rowwise.families.signature import HISTORY
from rowwise.inference.options import item_column
from rowwise.inference.trained import TrainedModel
from rowwise.inference.trees import Forest, blended, tree_inputs

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        "A SavedModel needs TensorFlow. Install it, and set KERAS_BACKEND=tensorflow."
    )

import tensorflow as tf

_NUMPY = tf.experimental.numpy
_DEFAULT_SEPARATOR = "\t"
_OUTER_WHITESPACE = r"^[\s\pZ]+|[\s\pZ]+$"


def export(model: TrainedModel, path: str | os.PathLike[str], item: str | None) -> dict[str, str]:
    """Write the SavedModel, and return each column's input name in its signature."""
    encoder, server = model.encoder, _Server(model)
    weight_columns = filter(None, (how.weight_column for how in encoder.multi.values()))
    # A column that is both a number and an id comes as text.
    kinds = dict.fromkeys(encoder.numeric, tf.float64)
    kinds |= dict.fromkeys([*encoder.features, *weight_columns], tf.string)
    names: dict[str, str] = {}
    for column in kinds:
        name = re.sub(r"^[^A-Za-z0-9]+|[^\w.-]+", "_", column, flags=re.ASCII)
        name = f"x{name}" if name.startswith("_") else name
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name

    def signature(columns: Iterable[str], compute: Callable[..., dict[str, Tensor]]) -> Any:
        specs = [tf.TensorSpec([None], kinds[column], names[column]) for column in columns]

        def serve(*given: Tensor) -> dict[str, Tensor]:
            return compute(dict(zip(columns, given, strict=True)))

        return tf.function(serve, input_signature=specs, autograph=False)

    signatures, root = {"serving_default": signature(kinds, server.predictions)}, tf.Module()
    root.state = [*server.weights.values(), *server.statistics.values(), *server.known.values()]
    root.forests = [list(forest[:-1]) for forest in server.forests]
    recommender = model.recommender(item_column(encoder, item)) if item or encoder.roles else None
    if recommender and (item or recommender.ranker.is_dot_product):
        recommender.item_vectors([])  # It refuses a model that has none.
        side = recommender.ranker.query_side
        signatures["user_vectors"] = signature(
            list(
                dict.fromkeys(
                    encoder.columns_of([x for part in server.columns_of(side) for x in part])
                )
            ),
            lambda columns: {"vectors": server.user_vectors(side, columns)},
        )
        if not (recommender.ids.is_hashed or recommender.lacks_items):
            root.items = {
                name: tf.Variable(x) for name, x in recommender.item_vectors()._asdict().items()
            }
            signatures["item_vectors"] = signature(
                [], lambda _: {name: x.read_value() for name, x in root.items.items()}
            )
    tf.saved_model.save(root, os.fspath(path), signatures=signatures)
    return names


class _Server:
    """A model's weights and vocabularies in TensorFlow, and its prediction as a graph."""

    def __init__(self, model: TrainedModel) -> None:
        self._model, self._encoder = model, model.encoder
        # Variables and mutable tables lie outside the graph, which may not pass 2 GB.
        self.weights = {name: tf.Variable(value) for name, value in model.weights.items()}
        if model.architecture.described_history:
            self.weights[HISTORY] = tf.Variable(model.history_vectors)
        statistics = model.blend.trees.statistics if model.blend else {}
        self.statistics = {column: tf.Variable(x) for column, x in statistics.items()}
        self.forests = [
            Forest._make([*map(tf.Variable, forest[:-1]), forest.depth])
            for forest in (model.blend.trees.forests if model.blend else ())
        ]
        self.known: dict[str, Any] = {}
        for name, known in model.encoder.vocabularies.items():
            if isinstance(known, Numbering):
                self.known[name] = tf.Variable(known.seen.astype(bool))
                continue
            table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, UNKNOWN_ROW)
            ids = tf.constant([known[index] for index in range(len(known))], tf.string)
            table.insert(ids, tf.range(1, known.rows, dtype=tf.int64))
            self.known[name] = table

    def predictions(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        model, encoder = self._model.architecture, self._encoder
        inputs = self._inputs(encoder.features, encoder.numeric, columns)
        statistics = inputs.pop("statistics", None)
        scores = tf.cast(model.score(keras.ops, self._dense(), **inputs), tf.float64)
        scores = tf.where(tf.math.is_finite(scores), scores, _double(self._model.baseline_score))
        if blend := self._model.blend:
            tested = tree_inputs(_NUMPY, statistics, inputs["numeric"], encoder.numeric.values())
            of_trees = tf.stack([x.scores(_NUMPY, tested) for x in self.forests], axis=1)
            scores = blended(scores, of_trees, blend.weights)
        values = model.task.link(_NUMPY, self._model.calibration(scores), encoder.label)
        if not model.task.has_heads:
            return {"predictions": values}
        return {f"predictions/{label}": values[:, i] for i, label in enumerate(model.task.labels)}

    def user_vectors(self, side: Side, columns: dict[str, Tensor]) -> Tensor:
        inputs = self._inputs(*self.columns_of(side), columns)
        vectors, offsets = self._model.architecture.tower(keras.ops, self._dense(), side, **inputs)
        return tf.concat([vectors, tf.ones_like(offsets)], 1)

    def columns_of(self, side: Side) -> tuple[list[str], list[str]]:
        """Return a side's id columns and its numeric columns, in the order of its inputs."""
        encoder = self._encoder
        first_ids = {encoder.positions_of([x])[0][0]: x for x in encoder.features}
        numeric = [
            x for x in encoder.numeric if set(encoder.positions_of([x])[1]) & set(side.numeric)
        ]
        return [first_ids[at] for at in side.features if at in first_ids], numeric

    def _dense(self) -> dict[str, Tensor]:
        return {x: self.weights[x].read_value() for x in self._model.architecture.dense_shapes()}

    def _inputs(
        self, ids: Iterable[str], numeric: Iterable[str], columns: dict[str, Tensor]
    ) -> dict[str, Any]:
        count = tf.size(next(iter(columns.values())))
        numbers = [_inputs(self._encoder.numeric[x], self._numbers(columns[x])) for x in numeric]
        looked_up = [self._activations(column, columns, count) for column in ids]
        parts = self._model.input_parts
        inputs: dict[str, Any] = {x: tf.concat([each[x] for each in looked_up], 1) for x in parts}
        return inputs | {"numeric": tf.concat([tf.zeros((count, 0)), *numbers], 1)}

    def _activations(
        self, column: str, columns: dict[str, Tensor], count: Tensor
    ) -> dict[str, Any]:
        table, parts = self._encoder.features[column], self._model.architecture.table_parts
        matrices: dict[str, Any] = {part: self.weights[f"tables/{table}/{part}"] for part in parts}
        if self._model.architecture.has_masks:
            matrices["presence"] = tf.ones((matrices["embeddings"].shape[0], 1))
        if self._model.blend:
            nothing = tf.zeros((matrices["embeddings"].shape[0], 0))
            matrices["statistics"] = self.statistics.get(column, nothing)
        if (how := self._encoder.multi.get(column)) is None:
            rows = self._rows(column, _trimmed(columns[column]))
            return {part: tf.gather(matrix, rows) for part, matrix in matrices.items()}
        ids = _elements(columns[column], how.separator)
        if self._encoder.history and column == HISTORY:
            ids = ids[:, ::-1]  # A request has the oldest first.
            matrices["embeddings"] = self.weights.get(HISTORY, matrices["embeddings"])
        weights = tf.ones_like(ids.values, tf.float64)
        if how.weight_column:
            weights = self._given_weights(ids, _elements(columns[how.weight_column], how.separator))
        kept = ~self._is_blank(ids.values)
        ids, weights = tf.ragged.boolean_mask(ids, ids.with_values(kept)), weights[kept]
        bags, places = ids.value_rowids(), how.max_sequence_length or 1
        if how.max_sequence_length:
            position = tf.ragged.range(ids.row_lengths()).values
            bags = tf.where(
                position < places, bags * places + position, -1
            )  # Sums drop a negative.
        elif how.combiner != "sum":
            terms = weights if how.combiner == "mean" else weights**2
            sums = tf.gather(tf.math.unsorted_segment_sum(terms, bags, count), bags)
            weights = tf.math.divide_no_nan(weights, sums if how.combiner == "mean" else sums**0.5)
        weights = tf.cast(tf.clip_by_value(weights, -MAX_MAGNITUDE, MAX_MAGNITUDE), tf.float32)[
            :, None
        ]
        rows = self._rows(column, ids.values)
        activations: dict[str, Any] = {}
        for part, matrix in matrices.items():
            sums = tf.math.unsorted_segment_sum(
                tf.gather(matrix, rows) * weights, bags, count * places
            )
            activations[part] = tf.reshape(sums, (count, places * matrix.shape[1]))
        return activations

    def _given_weights(self, ids: Tensor, given: Tensor) -> Tensor:
        """Return each id's weight from the weight column, or 1 where that has none."""
        values = self._numbers(given.values)
        is_finite = tf.math.is_finite(values)
        is_used = (given.row_lengths() > 1) | tf.reduce_any(given.with_values(is_finite), axis=1)
        fits = ~is_used | (given.row_lengths() == ids.row_lengths())
        message = "A cell's ids and weights differ in number. Give one weight for each id."
        with tf.control_dependencies([tf.Assert(tf.reduce_all(fits), [message])]):
            values = tf.where(is_finite, values, 1)[tf.gather(is_used, given.value_rowids())]
            places = tf.where(tf.gather(is_used, ids.value_rowids()))
            return tf.tensor_scatter_nd_update(tf.ones_like(ids.values, tf.float64), places, values)

    def _rows(self, column: str, ids: Tensor) -> Tensor:
        """Return each id's table row, trying other spellings as `Encoder.row_of` does."""
        table = self._encoder.features[column]
        known, stored = self._encoder.vocabularies[table], self.known[table]
        lower, is_blank = tf.strings.lower(ids), self._is_blank(ids)
        is_truth = _is_in(lower, list(TRUTHS))
        plain = tf.where(is_truth, lower, tf.strings.regex_replace(ids, WHOLE_WITH_POINT, r"\1"))
        if not isinstance(known, Numbering):
            rows = stored.lookup(ids)
            for other in (
                tf.where(tf.strings.regex_full_match(ids, WHOLE), ids + ".0", plain),
                tf.where(is_truth, tf.where(lower == "true", "True", "False"), ids),
                tf.where(is_truth, tf.strings.upper(ids), ids),
            ):
                rows = tf.where(rows == UNKNOWN_ROW, stored.lookup(other), rows)
            return tf.ensure_shape(tf.where(is_blank, tf.zeros_like(rows), rows), [None])
        size = len(known.seen)
        if known.kind == "hash":
            numbers = tf.strings.to_hash_bucket_fast(plain, size)
        else:
            is_whole = tf.strings.regex_full_match(plain, INTEGER)
            numbers = tf.strings.to_number(tf.where(is_whole, plain, "0"), tf.int64)
            wrong = ids[~is_blank & ~(is_whole & (numbers < size))]
            message = f"{column!r} takes whole numbers from 0 to {size - 1}, not"
            with tf.control_dependencies([tf.Assert(tf.size(wrong) == 0, [message, wrong])]):
                numbers = tf.where(is_blank, tf.zeros_like(numbers), numbers)
        return tf.where(~is_blank & tf.gather(stored, numbers), numbers + 1, UNKNOWN_ROW)

    def _is_blank(self, texts: Tensor) -> Tensor:
        return _is_in(texts, ["", *self._encoder.missing])

    def _numbers(self, values: Tensor) -> Tensor:
        if values.dtype == tf.string:
            texts = _trimmed(values)
            is_missing = self._is_blank(texts) | _is_in(tf.strings.lower(texts), list(MISSING))
            values = tf.strings.to_number(tf.where(is_missing, "nan", texts), tf.float64)
        is_marker = _is_in(values, missing_numbers(self._encoder.missing))
        return tf.where(is_marker, _double(float("nan")), values)


def _inputs(transform: Transform, values: Tensor) -> Tensor:
    """Return a numeric column's inputs. This restates `Transform.code`."""
    edges = _double(transform.edges)
    if transform.type == "quantile_buckets":
        codes = 1 + tf.reduce_sum(tf.cast(values[:, None] >= edges, tf.float64), 1)
    elif transform.type == "piecewise_linear":
        filled = (values[:, None] - edges[:-1]) / (edges[1:] - edges[:-1])
        codes = tf.reduce_sum(tf.clip_by_value(filled, 0, 1), 1)
    elif transform.type == "calendar":
        power = tf.reduce_sum(tf.cast(abs(values)[:, None] >= _double(TIME_UNITS), tf.float64), 1)
        seconds = values / _double(1000) ** power
        codes = (seconds // 3600 + HOURS_FROM_MONDAY_TO_1970) % (HOURS * WEEKDAYS)
        if transform.trend:
            codes += transform.trend_of(_NUMPY, seconds)
    else:
        is_log = transform.type == "signed_log"
        rescaled = tf.sign(values) * tf.math.log1p(tf.abs(values)) if is_log else values
        scaled = (rescaled - transform.mean) / transform.stddev
        codes = tf.clip_by_value(scaled, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    codes = tf.where(tf.math.is_finite(values), codes, _double(transform.missing_code))
    return transform.expand(_NUMPY, tf.cast(codes, tf.float32))


def _elements(texts: Tensor, separator: str | None) -> Tensor:
    pieces = tf.strings.split(texts, separator or _DEFAULT_SEPARATOR)
    return pieces.with_values(_trimmed(pieces.values))


def _trimmed(texts: Tensor) -> Tensor:
    return tf.strings.regex_replace(texts, _OUTER_WHITESPACE, "")


def _is_in(values: Tensor, choices: list[Any]) -> Tensor:
    return tf.reduce_any(values[:, None] == tf.constant(choices, values.dtype), axis=1)


def _double(value: Any) -> Tensor:
    return tf.constant(value, tf.float64)
