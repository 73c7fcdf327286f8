"""Finds the header and the delimiter of delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from rowwise_tasks.spec.data import Format

DELIMITERS = (",", ";", "\t", "|", "::")
_SEARCHED_RECORDS = 30
_SEARCHED_CELLS = 400_000
_LONGEST_LINE = 2 << 20
"""The length of a line that PyArrow could not read."""
_NUMBER_OR_DATE = re.compile(r"[-+−($€£ ]*[.,]?\d[-+\d.,:/'eE \u00a0]*[%€)]?")

csv.field_size_limit(2**31 - 1)


class LongLine(Exception):
    """A line is too long to read. The argument is the line's number."""


class Record(NamedTuple):
    """One row of delimited text, which a quoted cell may spread over several lines."""

    first_line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether every cell is blank."""
        return not "".join(self.cells).strip()

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)


class Header(NamedTuple):
    """A file's delimiter and column names, and where its rows begin."""

    delimiter: str
    names: list[str]
    line: int | None
    """The header's line number, or None if the names come from the format's `columns`."""
    lines_before_rows: int
    above: list[Record]
    """The records above the header or the first row, which are not read."""
    below: Sequence[Record] = ()
    """The first rows."""

    @property
    def looks_like_a_row(self) -> bool:
        """Whether the header has numbers where the rows do, or repeats one of their values."""
        rows = [x.cells for x in self.below if len(x.cells) == len(self.names)]
        rows = [cells for row in rows if {*(cells := [x.strip() for x in row])} != {*self.names}]
        if not rows or self.names == [str(index) for index in range(len(self.names))]:
            return False  # pandas numbers the columns that have no names.
        columns = [x for x in zip(self.names, zip(*rows, strict=True), strict=True) if x[0]]
        numeric = [name for name, x in columns if any(x) and all(map(is_numeric, filter(None, x)))]
        return all(map(is_numeric, numeric)) and bool(numeric or any(n in x for n, x in columns))


def is_numeric(cell: str) -> bool:
    """Return whether a cell looks like a number, an amount or a date in digits."""
    return _NUMBER_OR_DATE.fullmatch(cell.strip()[:100]) is not None


def is_quoted(form: Format, delimiter: str) -> bool:
    """Return whether quotes enclose cells. They never do with a delimiter of several characters."""
    return form.quotes is not False and len(delimiter) == 1


def records(
    path: Path, delimiter: str, quoted: bool, skip: int = 0, strict: bool = False
) -> Iterator[Record]:
    """Yield a file's records after the first `skip` lines.

    Use it only for the header and for line numbers. PyArrow reads the rows, and checks their bytes.
    """
    with path.open(encoding="utf-8", errors="replace", newline="") as text:

        def lines() -> Iterator[str]:
            for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise LongLine(number)
                if number > skip:
                    yield line

        if not quoted:
            for number, line in enumerate(lines(), skip + 1):
                yield Record(number, number, line.rstrip("\r\n").split(delimiter))
            return
        reader = csv.reader(
            lines(), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict
        )
        first_line = skip + 1
        for cells in reader:
            yield Record(first_line, skip + reader.line_num, cells)
            first_line = skip + reader.line_num + 1


def find_header(path: Path, form: Format, columns: Collection[str]) -> Header | None:
    """Find a file's delimiter and header, or return None if all its lines are blank.

    The header is the line that holds the most of the wanted `columns`. The shape of the table
    breaks ties. If the format names the columns itself, a line counts as a header only if it holds
    all the wanted ones.
    """
    wanted, skip = set(map(_folded, columns)), form.skip_rows or 0
    starts = {
        delimiter: _start(records(path, delimiter, is_quoted(form, delimiter), skip))
        for delimiter in ([form.delimiter] if form.delimiter else DELIMITERS)
    }
    likeliest = max(starts, key=lambda delimiter: _regularity(starts[delimiter]))
    shaped = _header_by_shape(starts[likeliest])

    def rank(place: tuple[str, int]) -> tuple[int, bool, int, int]:
        line = starts[place[0]][place[1]]
        named = wanted.intersection(map(_folded, line.cells))
        return len(named), place == (likeliest, shaped), -line.first_line, len(line.cells)

    places = [(delimiter, i) for delimiter, lines in starts.items() for i in range(len(lines))]
    if (best := max(places, key=rank, default=None)) is None:
        return None
    if form.columns and not (wanted and rank(best)[0] == len(wanted)):
        return _given(form.columns, starts, skip)
    lines, index = starts[best[0]], best[1]
    names = [cell.strip() for cell in lines[index].cells]
    return Header(best[0], names, *lines[index][:2], lines[:index], lines[index + 1 :])


def _start(all_records: Iterator[Record]) -> list[Record]:
    """Return the first records that are not blank, among which the header is searched for."""
    start, cells = [], 0
    for record in islice((x for x in all_records if not x.is_blank), _SEARCHED_RECORDS):
        start.append(record)
        if (cells := cells + len(record.cells)) > _SEARCHED_CELLS:
            break
    return start


def _regularity(lines: list[Record]) -> tuple[int, int]:
    """Return how many lines have the commonest number of cells above 1, and that number."""
    widths = Counter(len(line.cells) for line in lines if len(line.cells) > 1)
    common = max(((count, width) for width, count in widths.items()), default=(0, 1))
    # In a file of one column, a few cells may hold a comma.
    return common if 2 * common[0] >= len(lines) or common[1] > 2 else (0, 1)


def _header_by_shape(lines: list[Record]) -> int:
    """Return the index of the likeliest header: the fullest line above the first with a number.

    A title fills few cells.
    """
    width = _regularity(lines)[1]
    full = [index for index, line in enumerate(lines) if 2 * line.filled > width]

    def has_no_number(index: int) -> bool:
        return len(lines[index].cells) != width or not any(map(is_numeric, lines[index].cells))

    def fit(index: int) -> tuple[bool, int]:
        line = lines[index]
        return len(line.cells) == width, line.filled + (not line.cells[0].strip())

    if len(worded := list(takewhile(has_no_number, full))) not in (0, len(full)):
        best = max(worded, key=fit)
        if abs(len(lines[best].cells) - width) < 2:
            return best
    for index in full[: len(full) // 2]:  # Notes above it may have numbers, but fill fewer cells.
        is_fuller = all(line.filled < width for line in lines[:index])
        if (
            is_fuller
            and has_no_number(index)
            and lines[index].filled == len(lines[index].cells) == width
        ):
            return index
    return next((index for index in full if len(lines[index].cells) == width), 0)


def _given(names: list[str], starts: dict[str, list[Record]], skip: int) -> Header:
    """Return the header of a file whose column names come from its format."""

    def fit(delimiter: str) -> tuple[int, int]:
        counts = [len(record.cells) for record in starts[delimiter]]
        return sum(count == len(names) > 1 for count in counts), sum(counts)

    delimiter = max(starts, key=fit)
    # A line with no delimiter in it is a title. A longer one may be a broken row.
    titles = list(takewhile(lambda record: len(record.cells) == 1, starts[delimiter]))
    if len(titles) == len(starts[delimiter]) or len(names) == 1:
        titles = []
    rows = starts[delimiter][len(titles) :]
    if all(len(row.cells) == len(names) + 1 and not row.cells[-1].strip() for row in rows):
        names = [*names, ""]  # Each line ends in a delimiter.
    return Header(delimiter, names, None, titles[-1].last_line if titles else skip, titles)


def _folded(name: str) -> str:
    return name.strip().casefold()
