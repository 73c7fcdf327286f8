"""Reads a sheet of a workbook. It is written out as CSV, so both have the same rules."""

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
    is_text = False
    advice_on_columns = (
        " If those are not its columns, add a header row, or set data.format.columns or "
        "data.format.sheet."
    )
    unused_settings = ("delimiter", "quotes", "encoding")

    def __init__(
        self, path: Path, name: str, form: Format, columns: Collection[str], at_most: int | None
    ) -> None:
        """`at_most` is how many characters of the sheet are read."""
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
        found = json.loads(child.stdout)
        if "errno" in found:
            raise OSError(found["errno"], os.strerror(found["errno"]))
        if "error" in found:
            raise BadFile(
                f"{name} cannot be read as a workbook: {found['error']}. If it is not one, set "
                "data.format.type."
            )
        if "sheets" in found:
            choices = suggest(form.sheet or "", found["sheets"])
            raise BadFile(f"{name} has no sheet {form.sheet!r}. {choices}")
        self.fractions = set(found["fractions"])
        super().__init__(text, name, form, columns, found["share"])
        if found["others"]:
            others = ", ".join(map(repr, found["others"]))
            self.notes.append(
                f"{name}: its largest sheet, {found['sheet']!r}, is read, and not {others}. To "
                "choose one, set data.format.sheet."
            )
            self.advice_on_columns += f" The sheet that was read is {found['sheet']!r}."

    def _dialect(self, form: Format) -> Format:
        return form.model_copy(update={"delimiter": ",", "quotes": True})

    def _line(self, number: int) -> str:
        """A cell with line breaks makes more lines than the sheet has rows."""
        row = 1
        with suppress(LongLine):  # This may be to name that very line.
            for _ in takewhile(lambda x: x.last_line < number, records(self._path, ",", True)):
                row += 1
        return f"row {row}"
