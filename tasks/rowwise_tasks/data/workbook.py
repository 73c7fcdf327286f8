"""Reads a sheet of a workbook by converting it to CSV, so that both follow the same rules."""

import json
import os
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from rowwise.settings.checks import suggest
from rowwise_tasks.data.csv_file import CsvFile
from rowwise_tasks.data.header import LongLine, records
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import Format


class Workbook(CsvFile):
    """One sheet of a spreadsheet, which a child process has written out as CSV."""

    is_text = False
    advice_on_columns = (
        " If those are not its columns, add a header row, or set data.format.columns or "
        "data.format.sheet."
    )
    unused_settings = ("delimiter", "quotes", "encoding")

    def __init__(
        self, path: Path, name: str, form: Format, columns: Collection[str], at_most: int | None
    ) -> None:
        """Convert the sheet and open the result. `at_most` limits the characters converted."""
        text = path.with_suffix(".csv")
        child = subprocess.run(
            [sys.executable, "-P", "-m", "rowwise_tasks.data.sheet_to_csv"],
            input=json.dumps([str(path), str(text), form.sheet, at_most]).encode(),
            capture_output=True,
            check=False,
        )
        if child.returncode:
            raise BadFile(
                f"{name} is damaged, or needs over 1 GiB of memory to open. A stray cell far from "
                "the table can cause that. Save the sheet as CSV."
            )
        report = json.loads(child.stdout)
        if "errno" in report:
            raise OSError(report["errno"], os.strerror(report["errno"]))
        if "error" in report:
            raise BadFile(
                f"{name} cannot be read as a workbook: {report['error']}. If it is not one, set "
                "data.format.type."
            )
        if "sheets" in report:
            choices = suggest(form.sheet or "", report["sheets"])
            raise BadFile(f"{name} has no sheet {form.sheet!r}. {choices}")
        self.fractions = set(report["fractions"])
        super().__init__(text, name, form, columns, report["share"])
        if report["others"]:
            others = ", ".join(map(repr, report["others"]))
            self.notes.append(
                f"{name}: its largest sheet, {report['sheet']!r}, is read, and not {others}. To "
                "choose one, set data.format.sheet."
            )
            self.advice_on_columns += f" The sheet that was read is {report['sheet']!r}."

    def _dialect(self, form: Format) -> Format:
        return form.model_copy(update={"delimiter": ",", "quotes": True})

    def _line(self, number: int) -> str:
        """Name a line by its row in the sheet. A cell with line breaks spans several lines."""
        row = 1
        with suppress(LongLine):  # The caller may be reporting that very line.
            for _ in takewhile(lambda x: x.last_line < number, records(self._path, ",", True)):
                row += 1
        return f"row {row}"
