"""Reads a Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from rowwise_tasks.data.data_file import DataFile, Raw
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import Format

_CELLS_AT_ONCE = 1 << 20


class ParquetFile(DataFile):
    def __init__(self, file: BinaryIO, name: str, form: Format) -> None:
        with _reading(name):
            # Buffered, as a row group may be larger than memory.
            self._file = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            super().__init__(name, form, self._file.schema_arrow.names)
        self.note_unused("delimiter", "columns", "skip_rows", "decimal", "encoding")

    def raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        names, done, total = [self.names[i] for i in positions], 0, self._file.metadata.num_rows
        size = max(1024, min(1 << 16, _CELLS_AT_ONCE // len(names)))
        with _reading(self.name):
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                first, done = done, done + batch.num_rows
                columns = {index: batch[self.names[index]] for index in positions}
                yield Raw(columns, batch.num_rows, partial(_place, first), done / total)


def _place(rows_before: int, index: int) -> str:
    return f"row {rows_before + index + 1}"


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, KeyError) as error:
        raise BadFile(
            f"{name} cannot be read as Parquet: {error} If it is not, set data.format.type."
        ) from None
