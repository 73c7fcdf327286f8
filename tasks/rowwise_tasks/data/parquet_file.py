"""Reads a Parquet file, in batches of bounded size however well its cells compress."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rowwise.encoding.spelling import stored_text
from rowwise_tasks.data import cells
from rowwise_tasks.data.data_file import DataFile, Raw
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import Format

_BYTES_AT_ONCE = 8 << 20
_ROWS_AT_ONCE = 1 << 16
_COLUMNS_AT_ONCE = 8
"""How many columns a sample reads together. Each holds a page and a dictionary, of about 1 MiB
each."""
_LARGE_CHUNK = 16 << 20
_LARGE_CELL = 16 << 10
_UNUSUAL_COMPRESSION = 1000


class ParquetFile(DataFile):
    """A Parquet file, of which only the wanted columns are read."""

    def __init__(self, file: BinaryIO, name: str, form: Format, at_most: int | None = None) -> None:
        """Open a file. With `at_most`, only about that many bytes of decoded rows are read."""
        self._at_most = at_most
        with _reading(name):
            # Buffered, as a row group may be larger than memory.
            self._open = partial(
                pyarrow.parquet.ParquetFile, file, buffer_size=1 << 20, pre_buffer=False
            )
            self._file = self._open()
            self._metadata, self._schema = self._file.metadata, self._file.schema_arrow
            super().__init__(name, form, self._schema.names)
        self.note_unused("delimiter", "quotes", "sheet", "columns", "skip_rows", "encoding")
        for position, column in enumerate(self.names):
            if re.fullmatch(r"__index_level_\d+__", column):
                self.unusable[position] = "it is the index of a pandas DataFrame"

    def is_too_large_to_sample(self, position: int) -> bool:
        """Return whether a column's pages may be too large to unpack for a sample.

        A page is unpacked whole, and holds a thousand cells or more, however large they are.
        """
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            for chunk in map(group.column, self._leaves.get(position, ())):
                size = chunk.total_uncompressed_size + 8 * (chunk.num_values - group.num_rows)
                most = min(
                    _LARGE_CELL * group.num_rows, _UNUSUAL_COMPRESSION * chunk.total_compressed_size
                )
                if size > max(_LARGE_CHUNK, most):
                    return True
        return False

    def _raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        done, total = 0, self._metadata.num_rows
        fractions = {x for x in positions if _is_fractional(self._schema[x].type)}
        with _reading(self.name):
            read = (
                self._start(positions, self._at_most) if self._at_most else self._batches(positions)
            )
            for arrays in read:
                first, done = done, done + len(arrays[0])
                self.is_cut = bool(self._at_most) and done < total
                columns = {
                    x: self._as_text(x, array) for x, array in zip(positions, arrays, strict=True)
                }
                yield Raw(columns, done - first, partial(_place, first), done / total, fractions)

    def _start(self, positions: Sequence[int], at_most: int) -> Iterator[list[pa.Array]]:
        """Yield the first rows as one batch, reading them a few columns at a time."""
        rows, columns = min(self._metadata.num_rows, at_most // (8 * len(positions) + 32) + 1), []
        for first in range(0, len(positions) if rows else 0, _COLUMNS_AT_ONCE):
            some, pieces, count, size = positions[first : first + _COLUMNS_AT_ONCE], [], 0, 0
            for arrays in self._batches(some, rows):
                pieces.append(arrays)
                count, size = count + len(arrays[0]), size + sum(x.nbytes for x in arrays)
                if count >= rows or size > at_most * len(some) / len(positions):
                    break
            rows = min(rows, count)
            columns += [pa.concat_arrays(column) for column in zip(*pieces, strict=True)]
        if columns:
            yield [array[:rows] for array in columns]

    def _batches(
        self, positions: Sequence[int], most_rows: int = _ROWS_AT_ONCE
    ) -> Iterator[list[pa.Array]]:
        """Yield these columns in batches whose size adapts to that of their cells."""
        leaves = [leaf for position in positions for leaf in self._leaves[position]]
        reader, size = self._file.reader, 1
        for group in range(self._metadata.num_row_groups):
            fitting = min(
                most_rows, _ROWS_AT_ONCE, _BYTES_AT_ONCE // self._row_bytes(group, leaves) + 1
            )
            for batch in reader.iter_batches(
                min(size, fitting), [group], leaves, use_threads=False
            ):
                yield [_decoded(column) for column in batch.columns]
                # Some encodings shrink repeats in ways that no metadata shows, so start small.
                size = min(8 * len(batch), _BYTES_AT_ONCE * len(batch) // max(1, batch.nbytes) + 1)
                reader.set_batch_size(min(size, fitting))
            size = max(size, fitting // 8)

    def _row_bytes(self, group: int, leaves: list[int]) -> int:
        """Estimate the most bytes of a row, which may use a dictionary's longest text."""
        about = self._metadata.row_group(group)
        chunks, rows = {leaf: about.column(leaf) for leaf in leaves}, max(1, about.num_rows)
        size = sum(x.total_uncompressed_size + 8 * x.num_values for x in chunks.values())
        for leaf, chunk in chunks.items():
            if chunk.has_dictionary_page and chunk.physical_type.endswith("BYTE_ARRAY"):
                size += self._longest(group, leaf) * chunk.num_values
        return size // rows + 1

    def _longest(self, group: int, leaf: int) -> int:
        """Return the length of the longest value in a column chunk's dictionary."""
        if length := self._metadata.schema.column(leaf).length:
            return length
        for batch in self._coded.iter_batches(1, [group], [leaf], use_threads=False):
            values = batch[0]
            while pa.types.is_nested(values.type):
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
            if pa.types.is_dictionary(values.type):
                return pc.max(pc.binary_length(values.dictionary)).as_py() or 0
            break
        return 0

    @cached_property
    def _coded(self) -> Any:
        """A reader that leaves text in its dictionaries."""
        paths = [column.path for column in self._metadata.schema]
        return self._open(metadata=self._metadata, read_dictionary=paths).reader

    @cached_property
    def _leaves(self) -> dict[int, range]:
        """The indices of the leaf columns that Parquet stores each column in, by position."""
        leaves, first = {}, 0
        for position, field in enumerate(self._schema):
            leaves[position] = range(first, first := first + _count_leaves(field.type))
        return leaves

    def _as_text(self, position: int, column: pa.Array) -> pa.Array:
        """Convert UUIDs to their usual form, and other bytes to text or hexadecimal."""
        if isinstance(column.type, cells.LISTS) and re.search("binary|uuid", str(column.type)):
            column = column.cast(pa.list_(column.type.value_type))
            values = self._as_text(position, column.values)
            return pa.ListArray.from_arrays(column.offsets, values)
        if not isinstance(column.type, pa.UuidType):
            if isinstance(column.type, pa.BaseExtensionType):
                return column.storage
            if "binary" not in str(column.type) or pa.types.is_nested(column.type):
                return column
            try:
                return column.cast(pa.string())
            except pa.ArrowInvalid:
                self.unusable[position] = "it holds bytes that are not text"
        texts = [x if x is None else stored_text(x) for x in column.to_pylist()]
        return pa.array(texts, pa.string())


def _decoded(column: pa.Array) -> pa.Array:
    """Expand a pandas category, which comes with its whole dictionary and hides its real size."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _is_fractional(kind: Any) -> bool:
    kind = kind.value_type if isinstance(kind, cells.LISTS) else kind
    return pa.types.is_floating(kind) or pa.types.is_decimal(kind)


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
