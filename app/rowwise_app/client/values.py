"""Converts tables and lists, as programs hold them, to what a request carries."""

import io
from collections.abc import Iterable
from typing import Any

from rowwise_app.client.answers import Json


def _as_table(rows: Any) -> Any:
    """Convert Arrow-compatible rows, such as Polars', to an Arrow table. Leave pandas' alone."""
    if hasattr(rows, "iloc") or not hasattr(rows, "__arrow_c_stream__"):
        return rows
    import pyarrow

    return pyarrow.table(rows)


def as_parquet(frame: Any) -> io.BytesIO:
    """Return a table as a Parquet file in memory."""
    import pyarrow.parquet

    file = io.BytesIO()
    if hasattr(frame, "to_parquet"):
        frame.to_parquet(file)
    else:
        pyarrow.parquet.write_table(_as_table(frame), file)
    return file


def as_list(values: Iterable[Any]) -> list[Any]:
    """Return ids or tags as a list of JSON values."""
    from rowwise.encoding.frames import as_json

    if isinstance(values, str):
        raise ValueError(f"Give a list, as in [{values!r}].")
    return list(map(as_json, values.to_pylist() if hasattr(values, "to_pylist") else values))


def as_rows(rows: Any) -> list[Json]:
    """Return a table's rows as JSON objects."""
    from rowwise.encoding.frames import as_dicts, as_json

    return [
        {str(column): as_json(value) for column, value in row.items()}
        for row in as_dicts(_as_table(rows))
    ]
