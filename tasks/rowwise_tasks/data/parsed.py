"""Stores parsed rows in an Arrow file, which is read a few columns at a time and never whole.

Such a file allows a column only one dictionary, and each batch of ids has its own. So a batch is
stored as a single row, with a list for each column and a further list for each dictionary.
"""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array, starts_of
from rowwise_tasks.data.order import SPLIT_ROWS

_SAMPLE_ROWS = 1 << 20
_MANY_COLUMNS = 128


class ParsedWriter:
    """Writes parsed rows in batches of one size, apart from the last.

    The rounding of a sum then does not depend on how the rows were divided among files and blocks.
    """

    def __init__(self, file: Any, schema: pa.Schema) -> None:
        self._file, self._schema = file, schema
        self._size = SPLIT_ROWS // (16 if len(schema) > _MANY_COLUMNS else 1)
        self._waiting: list[pa.RecordBatch] = []
        self._rows_waiting = 0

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
        if self._waiting:
            columns = zip(*(batch.columns for batch in self._waiting), strict=True)
            self._file.write(pa.record_batch(list(map(_packed, columns)), self._schema.names))
        self._waiting, self._rows_waiting = [], 0


@contextmanager
def writing(path: Path, schema: pa.Schema) -> Iterator[ParsedWriter]:
    """Create a file of parsed rows, and write its last batch once the caller is done."""
    stored = pa.schema((field.name, _packed([pa.array([], field.type)]).type) for field in schema)
    with pa.ipc.new_file(str(path), stored) as file:
        yield (writer := ParsedWriter(file, schema))
        writer.flush()


class Parsed:
    """One split's parsed rows on disk, with the fields of `Columns.schema`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_file(file)
            fields, last = reader.schema, reader.num_record_batches - 1
            self.schema = pa.schema((x.name, _unpacked(pa.nulls(0, x.type)).type) for x in fields)
            self.rows, self._batch_count = 0, last + 1
            if last >= 0:
                first, final = (len(_unpacked(reader.get_batch(i)[0])) for i in (0, last))
                self.rows = last * first + final

    def __len__(self) -> int:
        return self.rows

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches, with these columns or, if none is named, with all."""
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with self._path.open("rb") as file:
            for index in range(self._batch_count):
                # A mapping reads only these columns. Each batch has its own, and frees it.
                mapped = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                batch = pa.ipc.open_file(mapped, options=options).get_batch(index)
                yield pa.record_batch(list(map(_unpacked, batch.columns)), batch.schema.names)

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


def _without_many_unused(column: pa.Array) -> pa.Array:
    """Shrink a dictionary that is longer than its column, as a few rows of a batch leave it."""
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) <= len(column):
        return column
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))


def _packed(pieces: Sequence[pa.Array]) -> pa.Array:
    """Join a column's pieces into one stored value. Their dictionaries are put end to end."""
    if not pa.types.is_dictionary(pieces[0].type):
        values = pa.concat_arrays(pieces)
        return pa.ListArray.from_arrays([0, len(values)], values)
    texts = [piece.dictionary for piece in pieces]
    firsts = starts_of(np.array(list(map(len, texts)))).tolist()
    indices = [pa.array(x.indices.to_numpy() + at) for x, at in zip(pieces, firsts, strict=True)]
    return pa.StructArray.from_arrays([_packed(indices), _packed(texts)], ["indices", "texts"])


def _unpacked(stored: pa.Array) -> pa.Array:
    if not pa.types.is_struct(stored.type):
        return stored.values
    return pa.DictionaryArray.from_arrays(*map(_unpacked, stored.flatten()), safe=False)
