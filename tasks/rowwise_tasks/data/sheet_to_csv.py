"""A child process that writes a workbook's sheet as CSV, and prints a report as JSON.

Calamine holds a whole sheet in memory, empty cells included, so a file of a few kilobytes can ask
for any amount. This process has a memory limit, and exceeding it ends this process alone.
"""

import csv
import json
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

MEMORY_BYTES = 1 << 30
_EXACT_BELOW = 1e15
"""A spreadsheet keeps 15 digits."""


def convert(source: Path, target: Path, wanted: str | None, at_most: int | None) -> dict[str, Any]:
    """Write one sheet as CSV: the `wanted` one, or else the largest visible one.

    Returns:
        The `sheet` that was read, the `others` that it was chosen over, the columns that have
            `fractions`, and the `share` of its rows that fit in `at_most` characters. If there is
            no such sheet, only the names of all `sheets`.
    """
    with source.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = [x for x in book.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    visible = [x.name for x in sheets if x.visible == SheetVisibleEnum.Visible]
    names, others = [x.name for x in sheets], []
    if wanted is None and len(visible) > 1:
        sizes = {x: (sheet := book.get_sheet_by_name(x)).height * sheet.width for x in visible}
        wanted = max(sizes, key=sizes.__getitem__)
        others = [name for name, size in sizes.items() if size and name != wanted]
    if (wanted := wanted or next(iter(visible or names), "")) not in names:
        return {"sheets": names}
    sheet, fractions, share = book.get_sheet_by_name(wanted), set[int](), 1.0
    with target.open("w", encoding="utf-8", newline="") as text:
        writer, written = csv.writer(text), 0
        for number, row in enumerate(sheet.iter_rows() if sheet.end else (), 1):
            fractions.update(i for i, x in enumerate(row) if isinstance(x, float) and x % 1)
            written += writer.writerow(map(_text, row))
            if at_most and sheet.end and written > at_most:
                share = min(0.999, number / (sheet.end[0] + 1))
                break
    return {"sheet": wanted, "others": others, "fractions": list(fractions), "share": share}


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < _EXACT_BELOW else f"{cell:.14E}"
    return str(cell)


if __name__ == "__main__":
    with suppress(ValueError):  # macOS takes no such cap.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    source, target, *options = json.load(sys.stdin)
    try:
        print(json.dumps(convert(Path(source), Path(target), *options)))
    except CalamineError as error:
        print(json.dumps({"error": str(error)}))
    except OSError as error:
        print(json.dumps({"errno": error.errno}))
