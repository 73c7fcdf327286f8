"""Reads delimited text. A fault is named by its file, line and column."""

import csv
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rowwise_tasks.data.data_file import DataFile, EmptyFile, Raw
from rowwise_tasks.data.header import LongLine, Record, find_header, is_quoted, records
from rowwise_tasks.data.quotes import swallowing_rows
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.data.totals import Totals
from rowwise_tasks.data.unpacking import not_text
from rowwise_tasks.spec.data import Format

BLOCK_BYTES = 1 << 20
"""PyArrow reads so much at a time, which is therefore the longest that a row may be."""
_UNIT_SEPARATOR = "\x1f"
_SKIP_IT = " If that line is a title or a header, set data.format.skip_rows."
_MEND_QUOTE = (
    'Remove that quote, or write it as "" within a quoted cell. If the file quotes nothing, set '
    "data.format.quotes to false."
)


class CsvFile(DataFile):
    is_text = True
    advice_on_columns = (
        " If those are not its columns, add a header line, or set data.format.columns or "
        "data.format.delimiter."
    )
    unused_settings: tuple[str, ...] = ("sheet",)
    fractions: Collection[int] = ()

    def __init__(
        self, path: Path, name: str, form: Format, columns: Collection[str], share: float = 1
    ) -> None:
        """Open a copy in UTF-8, beside which more may be written.

        Args:
            columns: Those that are wanted, by which the header is found.
            share: The share of the source that the copy holds. Below 1, it may end inside a row.
        """
        self._path, self.name, self._share, self.is_cut = path, name, share, share < 1
        with self._within_limits():
            header = find_header(path, self._dialect(form), columns)
        if header is None:
            raise EmptyFile(f"{name} is empty. Upload a file with a header and rows.")
        super().__init__(name, form, header.names)
        self._header, self._is_quoted = header, is_quoted(self._dialect(form), header.delimiter)
        self.usual_decimal = "." if header.delimiter == "," and self.is_text else None
        self._first = next((record for record in self._records() if not record.is_blank), None)
        start = header.names if header.line else self._first.cells if self._first else []
        is_found = (
            any(map(self.positions, columns)) if header.line else len(start) == len(self.names)
        )
        if not is_found and any(mark in cell for cell in start for mark in "\0\ufffd"):
            raise not_text(name, form)
        if self._first is None and header.line and header.lines_before_rows > header.line:
            raise BadFile(
                f"{name}, {self._line(header.line)}: a quote opens there, and takes in all the "
                f"lines after it. {_MEND_QUOTE}"
            )
        self.note_unused(*self.unused_settings)
        self._note_header()

    def first_rows(self, count: int) -> list[list[str]]:
        """Even if they do not fit the header."""
        rows = (
            x.cells for x in self._records() if not x.is_blank and x.cells != self._header.names
        )
        return [[*row, *self._constants.values()] for row in islice(rows, count)]

    def bad_cell(self, place: str, column: str, detail: str) -> BadFile:
        is_first = self._first and place == self._line(self._first.first_line)
        hint = _SKIP_IT if is_first and self._header.line is None else ""
        hint += self.totals.advice_on(place) if self.totals else ""
        return super().bad_cell(place, column, detail + hint)

    def _dialect(self, form: Format) -> Format:
        """The format that the copy is split by."""
        return form

    def _line(self, number: int) -> str:
        return f"line {number}"

    def _note_header(self) -> None:
        header, form, name = self._header, self.form, self.name
        if header.line and form.columns and form.columns != header.names:
            self.notes.append(f"{name} has a header, which stands in for data.format.columns.")
        if header.above:
            what = f"the rows begin after {self._line(header.lines_before_rows)}"
            if header.line:
                what = f"the header is on {self._line(header.line)}"
            self.notes.append(f"{name}: {what}, and what stands above is not read.")
        if header.line and not form.columns and header.looks_like_a_row:
            self.notes.append(
                f"{name}: {self._line(header.line)} is taken as the header, but it looks like a "
                "row of data. If the file has no header, name its columns in data.format.columns."
            )
            self.advice_on_columns += " Its first line looks like a row of data."

    def _raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        """Every column, as bytes."""
        if self._first is None:
            raise EmptyFile(f"{self.name} has a header but no rows.")
        done, size, last, self.blank_rows = 0, 0, None, 0
        self.totals = Totals(self.name, self.note)
        try:
            with self._reader() as (reader, total):
                for batch in reader:
                    size += BLOCK_BYTES
                    last = batch[-1][-1].as_py() if batch.num_rows else last
                    self._check_quotes(batch, done)
                    kept = self._kept(batch, done)
                    place, done = partial(self._place, done, kept), done + batch.num_rows
                    rows = batch.take(kept) if len(kept) < batch.num_rows else batch
                    self.totals.see(rows, place)
                    share = min(1, size / total) * self._share
                    yield Raw(
                        dict(enumerate(rows.columns)), len(kept), place, share, self.fractions
                    )
                    if self.is_cut and size + 2 * BLOCK_BYTES >= total:
                        return  # Well before the row that the copy ends in.
        except pa.ArrowInvalid as error:
            self._check_structure()
            raise BadFile(
                f"{self.name} cannot be read: {error}. A quote must follow its delimiter with no "
                "space, if the cell holds that delimiter too."
            ) from None
        if last and b"\n" in last:
            self._check_structure()  # An open quote in the last column swallows the rest.

    def _kept(self, batch: pa.RecordBatch, rows_before: int) -> pa.Array:
        """The indices of the rows that are neither blank nor the header again."""
        is_kept = _any_of(pc.match_substring_regex(x, r"\S") for x in batch.columns)
        self.blank_rows += is_kept.false_count
        if self._header.line and len(self._header.names) > 1:
            differs = _any_of(
                pc.invert(_is_name(column, name))
                for column, name in zip(batch.columns, self._header.names, strict=True)
            )
            if differs.false_count and "header" not in self._noted:
                where = self._place(rows_before, pc.indices_nonzero(pc.invert(differs)), 0)
                self.note(
                    "header", f"{self.name}, {where}: it repeats the header, and is not read."
                )
            is_kept = pc.and_(is_kept, differs)
        return pc.indices_nonzero(is_kept)

    def _check_quotes(self, batch: pa.RecordBatch, rows_before: int) -> None:
        if self._is_quoted and self._dialect(self.form).quotes is None:
            for index, lines in swallowing_rows(batch, self._header.delimiter):
                if index == batch.num_rows - 1:
                    self._check_structure()  # The quote may not close at all.
                raise BadFile(
                    f"{self.name}, {self._place(rows_before, pa.array([index]), 0)}: a stray "
                    f"quote there makes one cell of {lines} lines that look like rows. "
                    f"{_MEND_QUOTE} If it really is one cell, set data.format.quotes to true."
                )

    @contextmanager
    def _reader(self) -> Iterator[tuple[Any, int]]:
        """PyArrow's, and how many bytes it will read."""
        names, delimiter = [str(i) for i in range(len(self._header.names))], self._header.delimiter
        path = self._path
        with NamedTemporaryFile(dir=path.parent, delete=False) as plain:  # It goes with the folder.
            if len(delimiter) > 1:  # PyArrow splits at one character only.
                with path.open("rb") as text:
                    while block := text.read(BLOCK_BYTES) + text.readline(BLOCK_BYTES):
                        plain.write(block.replace(delimiter.encode(), _UNIT_SEPARATOR.encode()))
                plain.flush()
                path, delimiter = Path(plain.name), _UNIT_SEPARATOR
            padding = f'{delimiter}" \t\r\n\x1a'
            reader = pyarrow.csv.open_csv(
                pa.OSFile(str(path)),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=self._header.lines_before_rows,
                    column_names=names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char='"' if self._is_quoted else False,
                    newlines_in_values=self._is_quoted,
                    invalid_row_handler=lambda row: "error" if row.text.strip(padding) else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
            yield reader, max(1, path.stat().st_size)

    def _records(self, strict: bool = False) -> Iterator[Record]:
        delimiter, skip = self._header.delimiter, self._header.lines_before_rows
        with self._within_limits():
            yield from records(self._path, delimiter, self._is_quoted, skip, strict)

    def _place(self, rows_before: int, kept: pa.Array, index: int) -> str:
        row = rows_before + kept[index].as_py()
        whole = (x for x in self._records() if len(x.cells) == len(self._header.names))
        return self._line(next((record.first_line for record in islice(whole, row, None)), row))

    def _check_structure(self) -> None:
        """Raise the first fault of the rows' shape, with its line."""
        expected, line = len(self._header.names), self._header.lines_before_rows
        try:
            for record in self._records(strict=True):
                line, where = record.last_line, f"{self.name}, {self._line(record.first_line)}"
                is_long = sum(len(cell.encode()) + 1 for cell in record.cells) > BLOCK_BYTES
                misfits = len(record.cells) != expected and not record.is_blank
                if (is_long or misfits) and record.last_line > record.first_line:
                    raise BadFile(
                        f"{where}: a quote there runs on to {self._line(line)}, and the row then "
                        f"has {'over 1 MiB' if is_long else f'{len(record.cells)} cells'}. "
                        f"{_MEND_QUOTE}"
                    )
                if is_long:
                    raise self._too_long(record.first_line)
                if misfits:
                    names = "the header" if self._header.line else "data.format.columns"
                    hint = _SKIP_IT if record == self._first and not self._header.line else ""
                    raise BadFile(
                        f"{where}: it has {len(record.cells)} cells, and {names} has {expected}. "
                        "Mend or remove the line, and quote any cell that holds the delimiter, "
                        f"{self._header.delimiter!r}.{hint}"
                    )
        except csv.Error:
            raise BadFile(
                f"{self.name}, {self._line(line + 1)}: a quote opens there, and does not close at "
                f"the end of a cell. {_MEND_QUOTE}"
            ) from None

    @contextmanager
    def _within_limits(self) -> Iterator[None]:
        try:
            yield
        except LongLine as line:
            raise self._too_long(*line.args) from None

    def _too_long(self, line: int) -> BadFile:
        return BadFile(
            f"{self.name}, {self._line(line)}: the row is too long, as one may have at most 1 MiB. "
            "Shorten it, or save the file as Parquet. If the file is no delimited text, set "
            "data.format.type or data.format.compression."
        )


def _is_name(column: pa.Array, name: str) -> pa.Array:
    """Where files were joined, a header may still have its byte-order mark, and so its quotes."""
    literal = "".join(x if x.isalnum() else f"\\x{{{ord(x):x}}}" for x in name[:200])
    pattern = rf'(?i)^[\s"\x{{feff}}]*{literal}[\s"]*$'
    return pc.match_substring_regex(column.view(pa.string()), pattern)


def _any_of(masks: Iterator[pa.Array]) -> pa.Array:
    """Whether any is true in each row. It stops at the first masks that settle every row."""
    found = next(masks)
    while found.false_count and (mask := next(masks, None)) is not None:
        found = pc.or_(found, mask)
    return found
