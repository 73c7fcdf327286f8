"""Reads a CSV file as typed columns. A fault is named by its file, line and column."""

import csv
import math
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rowwise.settings.checks import suggest
from rowwise_tasks.data import cells
from rowwise_tasks.data.header import Record, find_header, records
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.job import Format

BLOCK_BYTES = 1 << 20
_NOT_TEXT = (
    "Upload an uncompressed CSV file. If it is text in another encoding, such as a spreadsheet's "
    "'Unicode text', set data.format.encoding, for example to 'utf-16'."
)


class Columns(NamedTuple):
    ids: tuple[str, ...]
    numeric: tuple[str, ...]
    label: str | None
    binary: bool

    @property
    def names(self) -> set[str]:
        return {*self.ids, *self.numeric, *([self.label] if self.label else [])}

    @property
    def schema(self) -> pa.Schema:
        """Fields go by position, since one column may serve as both an id and a number."""
        return pa.schema(
            [
                *((f"id_{index}", pa.string()) for index in range(len(self.ids))),
                *((f"numeric_{index}", pa.float64()) for index in range(len(self.numeric))),
                *([("label", pa.float64())] if self.label else []),
            ]
        )


class CsvFile:
    def __init__(self, path: Path, name: str, form: Format, columns: Collection[str]) -> None:
        self._path, self._name, self._form = path, name, form
        try:
            header = find_header(path, form, columns)
        except UnicodeError as error:
            raise self._not_in_encoding(error) from None
        if header is None:
            raise BadFile(f"{name} is empty. Upload a file with a header and rows.")
        if not any(map(header.positions, columns)) and any(
            mark in cell for cell in header.names for mark in "\0\ufffd"
        ):
            raise BadFile(f"{name} is not {form.encoding} text. {_NOT_TEXT}")
        self._header = header
        self.notes = []
        """What the reader passed over, for the user to see."""
        if header.above:
            self.notes.append(
                f"{name}: the header is on line {header.record.first_line}, and what stands "
                "above it is not read."
            )

    def fault(self, column: str) -> str | None:
        """Why this column cannot be read, if it cannot."""
        found = self._header.positions(column)
        if len(found) > 1:
            return f"{self._name} has {len(found)} columns named {column!r}. Rename all but one."
        if not found:
            return (
                f"{self._name} has no column {column!r}. {suggest(column, self._header.names)} If "
                "those are not its columns, add a header line or set data.format.delimiter."
            )
        return None

    def batches(self, columns: Columns) -> Iterator[pa.RecordBatch]:
        if faults := list(filter(None, map(self.fault, sorted(columns.names)))):
            raise BadFile(" ".join(faults))
        if all(record.is_blank for record in self._records()):
            raise BadFile(f"{self._name} has a header but no rows.")
        done, label_sum, last = 0, 0.0, None
        for raw in self._raw_batches():
            yield (typed := self._typed(raw, columns, done))
            done += raw.num_rows
            if typed.num_rows and columns.label and not columns.binary:
                label_sum += pc.sum(typed["label"]).as_py()
                (last,) = typed[-1:].to_pylist()
        if last and done > 4 and _is_total(last, label_sum):
            raise BadFile(
                f"{self._name}: its last row looks like a total, as its {columns.label!r} is the "
                "sum of all the others. Remove that row."
            )

    def _raw_batches(self) -> Iterator[pa.RecordBatch]:
        """Every column, as bytes."""
        names = [str(index) for index in range(len(self._header.names))]
        padding = f'{self._header.delimiter}" \t\r\n\x1a'

        def on_wrong_length(row: Any) -> str:
            return "error" if row.text.strip(padding) else "skip"

        last = None
        try:
            for batch in pyarrow.csv.open_csv(
                pa.OSFile(str(self._path)),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=self._header.record.last_line,
                    column_names=names,
                    encoding=self._form.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._header.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=on_wrong_length,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            ):
                last = batch[-1][-1].as_py() if batch.num_rows else last
                yield batch
        except UnicodeError as error:
            raise self._not_in_encoding(error) from None
        except pa.ArrowInvalid as error:
            self._check_structure()
            raise BadFile(
                f"{self._name} cannot be read: {error}. A quote must follow its delimiter with no "
                "space, if the cell holds that delimiter too."
            ) from None
        if last and b"\n" in last:
            self._check_structure()  # An open quote in the last column swallows the rest.

    def _typed(self, raw: pa.RecordBatch, columns: Columns, rows_before: int) -> pa.RecordBatch:
        filled = (pc.match_substring_regex(column, r"\S") for column in raw.columns)
        kept = pc.indices_nonzero(_any_of(filled))
        raw = raw.take(kept) if len(kept) < raw.num_rows else raw

        def convert(column: str, meaning: Callable[[pa.Array], pa.Array]) -> pa.Array:
            try:
                return meaning(cells.text(raw[self._header.positions(column)[0]]))
            except cells.BadCell as error:
                line = self._line_of(rows_before + kept[error.index].as_py())
                raise BadFile(f"{self._name}, line {line}, column {column!r}: {error}") from None

        decimal = self._form.decimal
        arrays = [convert(column, lambda text: text) for column in columns.ids]
        arrays += [convert(c, lambda text: cells.numbers(text, decimal)) for c in columns.numeric]
        if label := columns.label:
            arrays.append(convert(label, lambda text: cells.labels(text, decimal, columns.binary)))
        return pa.record_batch(arrays, schema=columns.schema)

    def _records(self, strict: bool = False) -> Iterator[Record]:
        found = records(self._path, self._form.encoding, self._header.delimiter, strict)
        return (record for record in found if record.first_line > self._header.record.last_line)

    def _line_of(self, row: int) -> int:
        whole = (r for r in self._records() if len(r.cells) == len(self._header.names))
        return next((record.first_line for record in islice(whole, row, None)), row)

    def _check_structure(self) -> None:
        expected, line = len(self._header.names), self._header.record.last_line
        try:
            for record in self._records(strict=True):
                line = record.last_line
                if len(record.cells) != expected and not record.is_blank:
                    raise BadFile(
                        f"{self._name}, line {record.first_line}: it has {len(record.cells)} "
                        f"cells, and the header has {expected}. Mend or remove the line, and "
                        f"quote any cell that holds {self._header.delimiter!r}."
                    )
        except csv.Error:
            raise BadFile(
                f"{self._name}, line {line + 1}: a quote opens there, and does not close at the "
                'end of a cell. Close it, and write a quote within a cell as "".'
            ) from None

    def _not_in_encoding(self, error: UnicodeError) -> BadFile:
        return BadFile(
            f"{self._name} is not {self._form.encoding} text ({error}). Correct "
            "data.format.encoding."
        )


def _is_total(row: dict[str, Any], label_sum: float) -> bool:
    """A spreadsheet's last row. As a label, it would swamp the rest."""
    names_nothing = any(
        isinstance(v, str) and v.lower() in ("", "total", "sum") for v in row.values()
    )
    return (
        names_nothing and label_sum != 0 and math.isclose(2 * row["label"], label_sum, rel_tol=1e-4)
    )


def _any_of(masks: Iterator[pa.Array]) -> pa.Array:
    """Whether any is true in each row. It stops at the first masks that settle every row."""
    found = next(masks)
    while found.false_count and (mask := next(masks, None)) is not None:
        found = pc.or_(found, mask)
    return found
