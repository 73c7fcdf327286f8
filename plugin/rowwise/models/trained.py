"""A trained model: its encoder and its weights."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from rowwise.models.bags import Ragged, spans, starts_of
from rowwise.models.encoder import Encoder, Row
from rowwise.models.numbers import Array
from rowwise.settings.models import Architecture

_FLOATS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    architecture: Architecture
    encoder: Encoder
    weights: Mapping[str, Array]
    """By logical name."""

    def __repr__(self) -> str:
        columns = [*self.encoder.features, *self.encoder.numeric]
        return f"<{type(self.architecture.family).__name__} model of the columns {columns}>"

    def predict(self, rows: Iterable[Row]) -> list[float]:
        """A probability or, in a regression, a value on the label's scale.

        Args:
            rows: Dicts of raw values by column, or a pandas DataFrame.
        """
        rows = _records(rows) if hasattr(rows, "columns") else list(rows)
        if not all(isinstance(row, Mapping) for row in rows):
            raise ValueError("Give a list of dicts, one for each row, or a pandas DataFrame.")
        return self.predict_encoded(*self.encoder.encode(rows))

    def export_saved_model(self, path: str | os.PathLike[str]) -> dict[str, str]:
        """Write a SavedModel that takes raw values. Returns each column's name in its signature."""
        return import_module("rowwise.models.saved_model").export(self, path)

    def export_vectors(self, table: str, path: str | os.PathLike[str]) -> None:
        """Write a table's trained rows beside their ids, as Parquet."""
        import_module("rowwise.models.vectors").export(self, table, path)

    def predict_encoded(self, ids: Array | Ragged, numeric: Array) -> list[float]:
        from keras import ops  # The API writes model files, and must not load it.

        model, label, scores = self.architecture, self.encoder.label, np.empty(len(numeric))
        dense = {path: ops.convert_to_tensor(self.weights[path]) for path in model.dense_shapes()}
        starts = starts_of(ids.lengths) if isinstance(ids, Ragged) else None
        count = max(1, _FLOATS_AT_ONCE // model.embedded_width)
        for first in range(0, len(numeric), count):
            span = slice(first, first + count)
            arrays = {part: self._look_up(part, ids, starts, span) for part in model.table_parts}
            inputs: dict[str, Any] = {
                name: ops.convert_to_tensor(array) for name, array in arrays.items()
            }
            inputs["numeric"] = ops.convert_to_tensor(numeric[span])
            scores[span] = ops.convert_to_numpy(model.score(ops, dense, **inputs))
        scores[~np.isfinite(scores)] = self.trivial_score  # Far outliers can overflow a deep model.
        if model.task == "binary":
            return np.exp(-np.logaddexp(0, -scores)).tolist()
        return (label.mean + label.stddev * scores).tolist()

    @property
    def trivial_score(self) -> float:
        return self.encoder.label.trivial_score(self.architecture.task == "binary")

    def _look_up(self, part: str, ids: Array | Ragged, starts: Any, span: slice) -> Array:
        found = []
        for index, name in enumerate(self.architecture.features.values()):
            table = self.weights[f"tables/{name}/{part}"]
            if not isinstance(ids, Ragged):
                found.append(table[ids[span, index]])
                continue
            lengths = ids.lengths[span, index]
            places = spans(starts[span, index], lengths)
            found.append(np.zeros((len(lengths), table.shape[1]), np.float32))
            owners = np.repeat(np.arange(len(lengths)), lengths)
            np.add.at(found[-1], owners, table[ids.ids[places]] * ids.weights[places, None])
        return np.concatenate(found, axis=1)


def _records(frame: Any) -> list[Row]:
    """`to_dict` would widen float32 ids, and leave pandas' own kinds of null."""
    columns = [
        [None if is_null else value for value, is_null in zip(x.array, x.isna(), strict=True)]
        for _, x in frame.items()
    ]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]
