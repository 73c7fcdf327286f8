"""Stores parsed rows in an Arrow file, which is read a few columns at a time and never whole."""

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


class ParsedWriter:
    """Writes parsed rows in batches of one size, apart from the last.

    The rounding of a sum then does not depend on how the rows were divided among files and blocks.
    """

    def __init__(self, file: Any, schema: pa.Schema) -> None:
        self._file, self._waiting = file, schema.empty_table()
        self._size = SPLIT_ROWS // (16 if len(schema) > _MANY_COLUMNS else 1)

    def write(self, batch: pa.RecordBatch) -> None:
        """Append rows, and write each batch that they complete."""
        self._waiting = pa.concat_tables([self._waiting, pa.Table.from_batches([batch])])
        while len(self._waiting) >= self._size:
            self.flush()

    def flush(self) -> None:
        """Write the next batch of the waiting rows, even if it is short."""
        if len(rows := self._waiting[: self._size]):
            self._file.write(pa.concat_batches(rows.to_batches()))
        self._waiting = self._waiting[self._size :]


@contextmanager
def writing(path: Path, schema: pa.Schema) -> Iterator[ParsedWriter]:
    """Create a file of parsed rows, and write its last batch once the caller is done."""
    with pa.ipc.new_file(str(path), schema) as file:
        yield (writer := ParsedWriter(file, schema))
        writer.flush()


class Parsed:
    """One split's parsed rows on disk, with the fields of `Columns.schema`."""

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
        """Yield the rows in batches, with these columns or, if none is named, with all."""
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with pa.OSFile(self._path) as file:
            reader = pa.ipc.open_file(file, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    def column(self, name: str) -> Iterator[pa.Array]:
        """Yield one column in pieces."""
        return (batch[name] for batch in self.batches(name))

    def numbers(self, name: str) -> Iterator[Array]:
        """Yield a numeric column as NumPy arrays, with NaN where a value is missing."""
        return (piece.to_numpy(zero_copy_only=False) for piece in self.column(name))

    def sample(self, name: str) -> Array:
        """Return a column's values without the missing ones: all, or an even million or so."""
        step, start, pieces = -(-self.rows // _SAMPLE_ROWS), 0, [np.empty(0)]
        for piece in self.numbers(name):
            pieces.append(piece[-start % step :: step].copy())
            start += len(piece)
        values = np.concatenate(pieces)
        return values[~np.isnan(values)]
