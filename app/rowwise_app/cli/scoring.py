"""Scores a file through the API, some rows at a time, and writes them with their predictions."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pydantic import ValidationError

from rowwise_app.client import Client, Json
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.header import DELIMITERS
from rowwise_tasks.data.opening import opened, type_of
from rowwise_tasks.data.sources import File
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import Format
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.parsing import describe

_ROWS_A_REQUEST = 20_000
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?\s*")
# Where the list separator is a semicolon, a spreadsheet splits there whatever the quotes say.
_LATER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[\s"]*[=+\-@])(?![\s"]*[+-]?[0-9.]+(?:[;\t\r\n]|$))')


def format_for(spec: JobSpec, name: str, flags: dict[str, Any]) -> Format:
    """The training files' format, but for what is likely to be theirs alone, under the flags."""
    trained = next(iter(spec.data.inputs("train").values())).format
    delimiter = None if trained.delimiter in DELIMITERS else trained.delimiter
    usual = trained.under(Format(type=None, compression=None, skip_rows=None, delimiter=delimiter))
    if (flags.get("type") or type_of(name)) != "csv":
        usual = Format(missing=trained.missing)
    try:
        return usual.under(Format(**{key: x for key, x in flags.items() if x is not None}))
    except ValidationError as error:
        faults = (f"--{str(e['loc'][0]).replace('_', '-')}: {describe(e)}" for e in error.errors())
        raise Refusal(" ".join(faults)) from None


def score(
    client: Client,
    job: Json,
    path: Path,
    flags: dict[str, Any],
    out: IO[str],
    say: Callable[[str], None],
) -> None:
    spec = JobSpec.model_validate(job["spec"])
    columns = replace(Columns.of(spec), label=None, weight=None, time=None)
    writer, unknown, count = csv.writer(out), Counter[str](), 0
    source = File(str(path), str(path.absolute()))
    with opened(source, format_for(spec, path.name, flags), columns.names) as (file, _):
        for note in file.notes:
            say(f"Warning: {note}")
        heading = "prediction"
        while file.positions(heading):
            heading += "_"
        for index, (raw, typed) in enumerate(file.read(columns, whole=True)):
            predictions = []
            for start in range(0, raw.rows, _ROWS_A_REQUEST):
                rows = list(_rows(columns, typed[start : start + _ROWS_A_REQUEST]))
                answer = client.predict(job["id"], rows)
                predictions += answer["predictions"]
                unknown.update(answer["unknown_ids"])
            if index == 0:
                writer.writerow(map(as_text, [*file.names, heading]))
            given = (map(as_text, cells.shown(column)) for column in raw.columns.values())
            writer.writerows(zip(*given, predictions, strict=True))
            count += raw.rows
        if file.blank_rows:
            say(f"Warning: {file.blank_rows:,} rows with only blank cells are left out.")
    lacking = ", ".join(f"{column} {number:,}" for column, number in sorted(unknown.items()))
    say(f"Scored {count:,} rows." + f" Blank or unknown ids: {lacking}." * bool(lacking))


def as_text(cell: str) -> str:
    """With an apostrophe wherever a spreadsheet would see a formula."""
    if _NUMBER.fullmatch(cell):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + _LATER_FORMULA.sub("'", cell)


def _rows(columns: Columns, typed: pa.RecordBatch) -> Iterator[Json]:
    values = {name: typed[f"numeric_{i}"].to_pylist() for i, name in enumerate(columns.numeric)}
    for index, name in enumerate(columns.ids):
        found = values[name] = typed[f"id_{index}"].to_pylist()
        if how := columns.multi.get(name):
            values[name] = [[pair["id"] for pair in bag] for bag in found]
            if how.weight_column:
                weights = [[pair["weight"] for pair in bag] for bag in found]
                values[how.weight_column] = [[x if x == x else 1 for x in bag] for bag in weights]
    return (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
