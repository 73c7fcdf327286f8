"""Finds a file's header and delimiter by looking for the columns that the job names."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from rowwise_tasks.spec.data import Format

DELIMITERS = (",", ";", "\t", "|", "::")
_SEARCHED_RECORDS = 30

csv.field_size_limit(2**31 - 1)


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    line: int | None
    """None if the names come from the format's `columns`."""
    lines_before_rows: int
    above: list[Record]
    """What stands above the header or the first row, and is not read."""


def records(
    path: Path, encoding: str, delimiter: str, skip: int = 0, strict: bool = False
) -> Iterator[Record]:
    """For the header and for line numbers only. PyArrow reads the rows, and checks their bytes."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with path.open(encoding=codec, errors="replace", newline="") as text:
        lines = islice(text, skip, None)
        if len(delimiter) > 1:  # Such files quote nothing.
            for number, line in enumerate(lines, skip + 1):
                yield Record(number, number, line.rstrip("\r\n").split(delimiter))
            return
        reader = csv.reader(
            lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict
        )
        first_line = skip + 1
        for cells in reader:
            yield Record(first_line, skip + reader.line_num, cells)
            first_line = skip + reader.line_num + 1


def find_header(path: Path, form: Format, columns: Collection[str]) -> Header | None:
    """The first line that holds the most of these columns, or None if all lines are blank.

    With the format's `columns`, it takes a line that holds all of them to be a header even so.
    """
    wanted, skip, starts = set(map(_folded, columns)), form.skip_rows or 0, {}
    for delimiter in [form.delimiter] if form.delimiter else DELIMITERS:
        found = (r for r in records(path, form.encoding, delimiter, skip) if not r.is_blank)
        starts[delimiter] = list(islice(found, _SEARCHED_RECORDS))
    candidates = [
        Header(delimiter, [cell.strip() for cell in line.cells], *line[:2], lines[:index])
        for delimiter, lines in starts.items()
        for index, line in enumerate(lines)
    ]

    def rank(header: Header) -> tuple[int, int, int]:
        named = wanted.intersection(map(_folded, header.names))
        return len(named), -(header.line or 0), len(header.names)

    best = max(candidates, key=rank, default=None)
    if best is None or not form.columns or (wanted and rank(best)[0] == len(wanted)):
        return best
    return _given(form.columns, starts, skip)


def _given(names: list[str], starts: dict[str, list[Record]], skip: int) -> Header:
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
