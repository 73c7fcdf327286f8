"""Accepts rows in the forms that callers have: dicts, a pandas DataFrame or an Arrow table."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from rowwise.encoding.notation import AMBIGUOUS_NUMBER
from rowwise.encoding.spelling import STORED_TYPES, stored_text

Row = Mapping[str, Any]


def as_dicts(rows: Iterable[Row]) -> list[Row]:
    """Convert dicts, a pandas DataFrame or an Arrow table to a list of dicts."""
    if hasattr(rows, "column_names"):
        return _arrow_records(rows)
    records = _pandas_records(rows) if hasattr(rows, "iloc") else list(rows)
    if not all(isinstance(row, Mapping) for row in records):
        raise ValueError(
            "rows must be a list with a dict for each row, a pandas DataFrame or an Arrow table."
        )
    return records


def _pandas_records(frame: Any) -> list[Row]:
    """Convert a DataFrame to dicts.

    Its own `to_dict` would widen float32 ids, and keep pandas' special null values.
    """
    if not hasattr(frame, "columns"):  # A Series, perhaps of dicts.
        return list(frame)
    # A named index is a column of an upload, so a model may take it.
    if named := [x for x in frame.index.names if x is not None and x not in frame.columns]:
        frame = frame.reset_index(named)
    columns = [
        [None if is_null else value for value, is_null in zip(x.array, x.isna(), strict=True)]
        for _, x in frame.items()
    ]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _arrow_records(table: Any) -> list[Row]:
    def cells(column: Any) -> list[Any]:
        if column.type == "float32":  # `to_pylist` would widen them.
            return list(column.to_numpy(zero_copy_only=False))
        if str(column.type).startswith("timestamp"):  # A time is written in its column's unit.
            return [x and stored_text(x) for x in column.cast("string").to_pylist()]
        is_timed = str(column.type).startswith(("time", "duration"))
        return (column.cast("string") if is_timed else column).to_pylist()

    names, columns = table.column_names, map(cells, table.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def as_json(value: Any) -> Any:
    """Convert a cell to a JSON value that a model reads in the same way."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return list(map(as_json, value))
    if isinstance(value, Mapping):
        return {str(key): as_json(inner) for key, inner in value.items()}
    if isinstance(value, float | np.floating):
        exact = value if value.is_integer() else str(value)  # A float32 keeps its own digits.
        return float(exact) if math.isfinite(value) else None
    if isinstance(value, STORED_TYPES):
        text = stored_text(value)
        # As text, a model that was trained on thousands points would take 1.479 for 1479.
        return (
            float(text) if isinstance(value, Decimal) and re.match(AMBIGUOUS_NUMBER, text) else text
        )
    if isinstance(value, np.generic):
        return as_json(value.item())
    return value if value is None or isinstance(value, str | int) else str(value)
