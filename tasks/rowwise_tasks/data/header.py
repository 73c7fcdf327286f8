"""Finds a file's header and delimiter by looking for the columns that the job names."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rowwise_tasks.spec.job import Format

_DELIMITERS = ",;\t|"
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
    record: Record
    above: list[Record]

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.record.cells]

    def positions(self, column: str) -> list[int]:
        """Where a column stands: under its exact name or, failing that, in another case."""
        names = list(enumerate(self.names))
        exact = [index for index, name in names if name == column.strip()]
        return exact or [index for index, name in names if _folded(name) == _folded(column)]


def records(path: Path, encoding: str, delimiter: str, strict: bool = False) -> Iterator[Record]:
    """For the header and for line numbers only. PyArrow reads the rows, and checks their bytes."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with path.open(encoding=codec, errors="replace", newline="") as text:
        reader = csv.reader(
            text, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict
        )
        first_line = 1
        for cells in reader:
            yield Record(first_line, reader.line_num, cells)
            first_line = reader.line_num + 1


def find_header(path: Path, form: Format, columns: Collection[str]) -> Header | None:
    """The first line that holds the most of these columns, or None if all lines are blank."""
    wanted = set(map(_folded, columns))
    candidates = []
    for delimiter in form.delimiter or _DELIMITERS:
        found = (r for r in records(path, form.encoding, delimiter) if not r.is_blank)
        lines = list(islice(found, _SEARCHED_RECORDS))
        candidates += [Header(delimiter, line, lines[:index]) for index, line in enumerate(lines)]

    def rank(header: Header) -> tuple[int, int, int]:
        named = wanted.intersection(map(_folded, header.names))
        return len(named), -header.record.first_line, len(header.names)

    return max(candidates, key=rank, default=None)


def _folded(name: str) -> str:
    return name.strip().casefold()
