"""Finds rows that a stray quote has swallowed.

A quote opens a cell that runs to the next quote. If that is in the same column of a later line,
the result is valid CSV, with all the rows between the two inside one cell.
"""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data import cells
from rowwise_tasks.data.amounts import is_amount
from rowwise_tasks.data.header import is_numeric


def swallowing_rows(batch: pa.RecordBatch, delimiter: str) -> Iterator[tuple[int, int]]:
    """Yield (index, number of lines) for each row with a cell whose lines look like rows."""
    for position, column in enumerate(batch.columns):
        if not (cells.holds(column, b"\n") or cells.holds(column, b"\r")):
            continue
        has_a_row = pc.greater_equal(pc.count_substring(column, delimiter), batch.num_columns - 1)
        for index in pc.indices_nonzero(has_a_row).to_pylist():
            if re.search(rb"[\r\n]", column[index].as_py()):
                row = [each[index].as_py() for each in batch.columns]
                if count := _rows_within(row, position, delimiter.encode()):
                    yield index, count


def _rows_within(row: Sequence[bytes], position: int, delimiter: bytes) -> int:
    """Return how many rows a cell would make if its quotes were plain text, or 0 if none fit."""
    lines = [line.split(delimiter) for line in re.split(rb"[\r\n]+", row[position])]
    if len(lines) < 2 or len(row) < 2:
        return 0
    lines[0], lines[-1] = [*row[:position], *lines[0]], [*lines[-1], *row[position + 1 :]]
    if 2 * sum(len(line) == len(row) for line in lines) <= len(lines):
        return 0
    # Prose can have the right number of commas by chance, but hardly numbers in the right places.
    numeric = [i for i, cell in enumerate(row) if is_numeric(cell.decode(errors="replace"))]
    whole = [line for line in lines if len(line) == len(row)]
    matches = [_may_be_numeric(line[i].decode(errors="replace")) for line in whole for i in numeric]
    if numeric:
        return len(lines) * (sum(matches) > 0.6 * len(matches))
    is_padded = [any(cell.startswith(b" ") for cell in line) for line in whole]
    return len(lines) * (len(whole) == len(lines) and not any(is_padded))


def _may_be_numeric(cell: str) -> bool:
    return is_numeric(cell) or is_amount(cell)  # `is_amount` accepts blanks too.
