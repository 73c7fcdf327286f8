"""Exports a table's embeddings, with their ids, as Parquet."""

import os
from typing import Any

import numpy as np

from rowwise.encoding.numbering import Numbering
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.inference.trained import TrainedModel
from rowwise.settings.checks import suggest

try:
    import pyarrow as pa
    import pyarrow.parquet
except ModuleNotFoundError as error:
    raise ImportError("Writing Parquet needs PyArrow: pip install pyarrow") from error

_ROWS_AT_ONCE = 1 << 16


def texts_of(known: Vocabulary) -> pa.Array:
    """Return a vocabulary's ids as an Arrow array, without copying them."""
    buffers = pa.py_buffer(known.offsets), pa.py_buffer(known.text)
    return pa.LargeStringArray.from_buffers(len(known), *buffers)


def export(model: TrainedModel, table: str, path: str | os.PathLike[str]) -> None:
    """Write the file that `TrainedModel.export_vectors` describes."""
    tables = model.encoder.vocabularies
    if table not in tables:
        raise ValueError(f"The model has no table {table!r}. {suggest(table, tables)}")
    known, key = tables[table], "id"
    if isinstance(known, Numbering):
        numbers = np.flatnonzero(known.seen)
        ids, rows = pa.array(numbers), numbers + 1
        key, ids = ("bucket", ids) if known.kind == "hash" else (key, ids.cast(pa.string()))
    else:
        ids, rows = texts_of(known), np.arange(1, known.rows)

    def batch(start: int) -> Any:
        span = slice(start, start + _ROWS_AT_ONCE)
        vectors = model.weights[f"tables/{table}/embeddings"][rows[span]]
        columns = {
            key: ids[span],
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        }
        if model.architecture.family.has_biases:
            columns["bias"] = model.weights[f"tables/{table}/bias"][rows[span], 0]
        return pa.table(columns)

    with pyarrow.parquet.ParquetWriter(os.fspath(path), batch(len(rows)).schema) as writer:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            writer.write(batch(start))
