"""Stores parsed rows in a file that is read a few columns at a time, and never whole.

The file is a series of Arrow messages, each with one column of one batch, and a second file has
their offsets. Arrow's own file format would allow a column only one dictionary, and takes memory
for a whole batch to read one of its columns.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array, starts_of
from rowwise_tasks.data.order import SPLIT_ROWS

_SAMPLE_ROWS = 1 << 20
_MANY_COLUMNS = 128


class ParsedWriter:
    """Writes parsed rows in batches of one size, apart from the last.

    The rounding of a sum then does not depend on how the rows were divided among files and blocks.

    Attributes:
        rows: The number of rows that are in the file.
        ends: A 0, and then where each message ends. Each column of a batch has two: its values or
            indices, and its dictionary, which may take no bytes.
    """

    def __init__(self, file: BinaryIO, schema: pa.Schema) -> None:
        self._file, self._schema = file, schema
        self._size = SPLIT_ROWS // (16 if len(schema) > _MANY_COLUMNS else 1)
        self._waiting: list[pa.RecordBatch] = []
        self._rows_waiting = 0
        self.rows, self.ends = 0, [0]

    def write(self, batch: pa.RecordBatch) -> None:
        """Append rows, and write each batch that they complete."""
        while len(batch):
            count = min(len(batch), self._size - self._rows_waiting)
            columns = list(map(_without_many_unused, batch[:count].columns))
            self._waiting.append(pa.record_batch(columns, schema=self._schema))
            self._rows_waiting, batch = self._rows_waiting + count, batch[count:]
            if self._rows_waiting == self._size:
                self.flush()

    def flush(self) -> None:
        """Write the waiting rows, even if they are not a whole batch."""
        for pieces in zip(*(batch.columns for batch in self._waiting), strict=True):
            for array in _joined(pieces):
                if array is not None:
                    self._file.write(pa.record_batch([array], [""]).serialize())
                self.ends.append(self._file.tell())
        self.rows += self._rows_waiting
        self._waiting, self._rows_waiting = [], 0


@contextmanager
def writing(path: Path, schema: pa.Schema) -> Iterator[ParsedWriter]:
    """Create a file of parsed rows, and write its last batch and index once the caller is done."""
    with path.open("wb") as file:
        yield (writer := ParsedWriter(file, schema))
        writer.flush()
    fields = np.frombuffer(schema.serialize(), np.uint8)
    np.savez(path.with_suffix(".npz"), schema=fields, rows=writer.rows, ends=writer.ends)


class Parsed:
    """One split's parsed rows on disk, with the fields of `Columns.schema`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with np.load(path.with_suffix(".npz")) as index:
            self.schema = pa.ipc.read_schema(pa.py_buffer(index["schema"]))
            self.rows, self._ends = int(index["rows"]), index["ends"]

    def __len__(self) -> int:
        return self.rows

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches, with these columns or, if none is named, with all."""
        wanted = list(names) or self.schema.names
        fields = [self.schema.get_field_index(name) for name in wanted]
        for first in range(0, len(self._ends) - 1, 2 * len(self.schema)):
            # Thousands of columns may be read side by side, so none keeps the file open.
            with pa.OSFile(str(self._path)) as file:
                columns = [self._read(file, first + 2 * index, index) for index in fields]
            yield pa.record_batch(columns, wanted)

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

    def _read(self, file: Any, message: int, field: int) -> pa.Array:
        def array(number: int, kind: pa.DataType) -> pa.Array:
            start, end = self._ends[number : number + 2].tolist()
            file.seek(start)
            return pa.ipc.read_record_batch(file.read_buffer(end - start), pa.schema({"": kind}))[0]

        if not pa.types.is_dictionary(kind := self.schema.field(field).type):
            return array(message, kind)
        indices, texts = array(message, kind.index_type), array(message + 1, kind.value_type)
        return pa.DictionaryArray.from_arrays(indices, texts, safe=False)


def _without_many_unused(column: pa.Array) -> pa.Array:
    """Shrink a dictionary that is longer than its column, as a few rows of a batch leave it."""
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) <= len(column):
        return column
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))


def _joined(pieces: Sequence[pa.Array]) -> tuple[pa.Array, pa.Array | None]:
    """Join a column's pieces into its values, or into its indices and its dictionary.

    The dictionaries are put end to end, so a text may occur twice.
    """
    if not pa.types.is_dictionary(pieces[0].type):
        return pa.concat_arrays(pieces), None
    texts = [piece.dictionary for piece in pieces]
    firsts = starts_of(np.array(list(map(len, texts)))).tolist()
    indices = [x.indices.to_numpy() + at for x, at in zip(pieces, firsts, strict=True)]
    return pa.array(np.concatenate(indices)), pa.concat_arrays(texts)
