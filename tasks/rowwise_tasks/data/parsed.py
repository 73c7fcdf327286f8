"""Parsed rows in an Arrow file. They are read a few columns at a time, and never mapped whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array
from rowwise_tasks.data.order import SPLIT_ROWS

_SAMPLE_ROWS = 1 << 20
_MANY_COLUMNS = 128


class Writer:
    """All batches but the last have one size, so no sum's rounding depends on the files' form."""

    def __init__(self, file: Any, schema: pa.Schema) -> None:
        self._file, self._waiting = file, schema.empty_table()
        self._size = SPLIT_ROWS // (16 if len(schema) > _MANY_COLUMNS else 1)

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting = pa.concat_tables([self._waiting, pa.Table.from_batches([batch])])
        while len(self._waiting) >= self._size:
            self.flush()

    def flush(self) -> None:
        if len(rows := self._waiting[: self._size]):
            self._file.write(pa.concat_batches(rows.to_batches()))
        self._waiting = self._waiting[self._size :]


@contextmanager
def writing(path: Path, schema: pa.Schema) -> Iterator[Writer]:
    with pa.ipc.new_file(str(path), schema) as file:
        yield (writer := Writer(file, schema))
        writer.flush()


class Parsed:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        with pa.OSFile(self._path) as file:
            reader = pa.ipc.open_file(file)
            self.schema, last = reader.schema, reader.num_record_batches - 1
            self.rows = 0
            if last >= 0:
                self.rows = last * len(reader.get_batch(0)) + len(reader.get_batch(last))

    def __len__(self) -> int:
        return self.rows

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Of these columns or, given none, of all."""
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with pa.OSFile(self._path) as file:
            reader = pa.ipc.open_file(file, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    def column(self, name: str) -> Iterator[pa.Array]:
        return (batch[name] for batch in self.batches(name))

    def numbers(self, name: str) -> Iterator[Array]:
        """NaN where one is missing."""
        return (piece.to_numpy(zero_copy_only=False) for piece in self.column(name))

    def sample(self, name: str) -> Array:
        """A column's values that are present: all of them, or about a million drawn evenly."""
        step, start, found = -(-self.rows // _SAMPLE_ROWS), 0, [np.empty(0)]
        for piece in self.numbers(name):
            found.append(piece[-start % step :: step].copy())
            start += len(piece)
        values = np.concatenate(found)
        return values[~np.isnan(values)]
