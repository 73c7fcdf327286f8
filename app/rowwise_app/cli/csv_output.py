"""Streams a command's result rows, as CSV for a spreadsheet or as a JSON list for a program."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rowwise_app.cli import outputs
from rowwise_app.client.progress import say

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?\s*")
# Where the list separator is a semicolon, a spreadsheet splits there whatever the quotes say.
_LATER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[\s"]*[=+\-@])(?![\s"]*[+-]?[0-9.]+(?:[;\t\r\n]|$))')


class Sheet:
    """A writer of rows, as CSV or as a JSON list of objects."""

    def __init__(self, out: IO[str], as_json: bool = False) -> None:
        self._out, self._as_json = out, as_json
        self._headings: Sequence[str] = ()
        self._before = "["

    def write(self, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Write a batch of rows. Every call must give the same headings."""
        if self._as_json:
            for row in rows:
                self._out.write(
                    f"{self._before}\n{json.dumps(dict(zip(headings, row, strict=True)))}"
                )
                self._before = ","
            return
        writer = csv.writer(self._out)
        if not self._headings:
            writer.writerow(map(as_text, headings))
        self._headings = headings
        writer.writerows([as_text(x) if isinstance(x, str) else x for x in row] for row in rows)

    def finish(self) -> None:
        """Close the JSON list. CSV needs no ending."""
        if self._as_json:
            self._out.write("[]\n" if self._before == "[" else "\n]\n")


@contextmanager
def writing(path: Path | None, as_json: bool) -> Iterator[Sheet]:
    """Yield a `Sheet` that writes to `path`, or to standard output if that is None."""
    if path and path.suffix.lower() in {".parquet", ".jsonl", ".json"} - {".json" * as_json}:
        say(f"Warning: {path} gets {'JSON' if as_json else 'CSV'}, whatever its name. See --json.")
    with outputs.writing(path) as binary, io.TextIOWrapper(binary, "utf-8", newline="") as text:
        yield (sheet := Sheet(text, as_json))
        sheet.finish()


def as_text(cell: str) -> str:
    """Escape a cell with an apostrophe wherever a spreadsheet would see a formula."""
    if _NUMBER.fullmatch(cell):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + _LATER_FORMULA.sub("'", cell)
