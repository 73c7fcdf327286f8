"""Reads delimited text, and reports each fault by its file, line and column."""

import csv
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rowwise_tasks.data import threads
from rowwise_tasks.data.data_file import DataFile, EmptyFile, Raw
from rowwise_tasks.data.header import LongLine, Record, find_header, is_quoted, records
from rowwise_tasks.data.quotes import swallowing_rows
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.data.totals import Totals
from rowwise_tasks.data.unpacking import not_text
from rowwise_tasks.spec.data import Format

BLOCK_BYTES = 1 << 20
"""How much PyArrow reads at a time, and therefore the longest that a row may be."""
_ENOUGH_ROWS = 1 << 16
_UNIT_SEPARATOR = "\x1f"
_SKIP_IT = " If that line is a title or a header, set data.format.skip_rows."
_FIX_QUOTE = (
    'Remove that quote, or write it as "" within a quoted cell. If the file quotes nothing, set '
    "data.format.quotes to false."
)


class CsvFile(DataFile):
    """A file of delimited text, whose header and delimiter are detected.

    PyArrow reads the rows. Python's slower reader is used only to find the header and a fault's
    line.
    """

    is_text = True
    advice_on_columns = (
        " If those are not its columns, add a header line, or set data.format.columns or "
        "data.format.delimiter."
    )
    unused_settings: tuple[str, ...] = ("sheet",)
    """The format's fields that mean nothing for this type of file."""
    fractions: Collection[int] = ()
    """The columns that the source stores as fractional numbers. See `Raw.fractions`."""

    def __init__(
        self, path: Path, name: str, form: Format, columns: Collection[str], share: float = 1
    ) -> None:
        """Open a file and find its header.

        Args:
            path: A copy of the source in UTF-8, in a temporary folder that more may be written to.
            name: What messages call the file.
            form: How to read it.
            columns: The columns that are wanted, which help to find the header.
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
                f"lines after it. {_FIX_QUOTE}"
            )
        self.note_unused(*self.unused_settings)
        self._note_header()

    def first_rows(self, count: int) -> list[list[str]]:
        """Return the first rows as text, even those that do not fit the header."""
        rows = (
            x.cells for x in self._records() if not x.is_blank and x.cells != self._header.names
        )
        return [[*row, *self._constants.values()] for row in islice(rows, count)]

    def bad_cell(self, place: str, column: str, detail: str) -> BadFile:
        """Return the error for a cell, with a hint if its row may be a title or a total."""
        is_first = self._first and place == self._line(self._first.first_line)
        hint = _SKIP_IT if is_first and self._header.line is None else ""
        hint += self.totals.advice_on(place) if self.totals else ""
        return super().bad_cell(place, column, detail + hint)

    def _dialect(self, form: Format) -> Format:
        """Return the format by which the copy is split into cells."""
        return form

    def _line(self, number: int) -> str:
        """Return what messages call a line of the copy."""
        return f"line {number}"

    def _note_header(self) -> None:
        """Add notes on anything about the header that may surprise the user."""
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
        """Yield the rows in batches, with every column as bytes."""
        if self._first is None:
            raise EmptyFile(f"{self.name} has a header but no rows.")
        done, size, last, self.blank_rows = 0, 0, None, 0
        self.totals = Totals(self.name, self.note)
        try:
            with (
                self._reader() as (reader, total),
                closing(threads.ahead(_joined(reader, self.blocks_a_batch))) as batches,
            ):
                for batch, blocks in batches:
                    size += blocks * BLOCK_BYTES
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
        """Return the indices of the rows that are neither blank nor a repeat of the header."""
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
        """Refuse a cell that a stray quote has made out of several rows."""
        if self._is_quoted and self._dialect(self.form).quotes is None:
            for index, lines in swallowing_rows(batch, self._header.delimiter):
                if index == batch.num_rows - 1:
                    self._check_structure()  # The quote may not close at all.
                raise BadFile(
                    f"{self.name}, {self._place(rows_before, pa.array([index]), 0)}: a stray "
                    f"quote there makes one cell of {lines} lines that look like rows. "
                    f"{_FIX_QUOTE} If it really is one cell, set data.format.quotes to true."
                )

    @contextmanager
    def _reader(self) -> Iterator[tuple[Any, int]]:
        """Open PyArrow's reader, and yield it with the number of bytes that it will read."""
        names, delimiter = [str(i) for i in range(len(self._header.names))], self._header.delimiter
        path = self._path
        with NamedTemporaryFile(dir=path.parent, delete=False) as plain:  # Deleted with the folder.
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
        """Return the line of a batch's row, by reading the file again up to there."""
        row = rows_before + kept[index].as_py()
        whole = (x for x in self._records() if len(x.cells) == len(self._header.names))
        return self._line(next((record.first_line for record in islice(whole, row, None)), row))

    def _check_structure(self) -> None:
        """Raise the first fault in the rows' quotes, lengths or numbers of cells, if any."""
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
                        f"{_FIX_QUOTE}"
                    )
                if is_long:
                    raise self._too_long(record.first_line)
                if misfits:
                    names = "the header" if self._header.line else "data.format.columns"
                    hint = _SKIP_IT if record == self._first and not self._header.line else ""
                    raise BadFile(
                        f"{where}: it has {len(record.cells)} cells, and {names} has {expected}. "
                        "Correct or remove the line, and quote any cell that holds the delimiter, "
                        f"{self._header.delimiter!r}.{hint}"
                    )
        except csv.Error:
            raise BadFile(
                f"{self.name}, {self._line(line + 1)}: a quote opens there, and does not close at "
                f"the end of a cell. {_FIX_QUOTE}"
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
            "Shorten it, or save the file as Parquet. If the file is not delimited text, set "
            "data.format.type or data.format.compression."
        )


def _joined(blocks: Iterator[pa.RecordBatch], most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield runs of up to `most` blocks, each as one batch and with its number of blocks."""
    run: list[pa.RecordBatch] = []
    for block in blocks:
        run.append(block)
        if len(run) == most or sum(map(len, run)) >= _ENOUGH_ROWS:
            yield pa.concat_batches(run), len(run)
            run = []
    if run:
        yield pa.concat_batches(run), len(run)


def _is_name(column: pa.Array, name: str) -> pa.Array:
    """Return which cells repeat a column's name.

    Where files were concatenated, a header may still have its byte-order mark, and therefore also
    its quotes.
    """
    literal = "".join(x if x.isalnum() else f"\\x{{{ord(x):x}}}" for x in name[:200])
    pattern = rf'(?i)^[\s"\x{{feff}}]*{literal}[\s"]*$'
    return pc.match_substring_regex(column.view(pa.string()), pattern)


def _any_of(masks: Iterator[pa.Array]) -> pa.Array:
    """Return the element-wise OR of masks, evaluating no more of them than it needs."""
    combined = next(masks)
    while combined.false_count and (mask := next(masks, None)) is not None:
        combined = pc.or_(combined, mask)
    return combined
