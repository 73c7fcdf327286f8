"""The arguments and flags that several commands share."""

import csv
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from rowwise_app.client import ApiError, Client


def _job_ids(incomplete: str) -> Iterator[str]:
    """For the shell's completion, which cannot wait for a service to start."""
    if os.environ.get("ROWWISE_URL"):
        with suppress(ApiError), Client(retry_seconds=0) as client:
            found = islice(client.jobs(search=incomplete), 100)
            yield from (job["id"] for job in found if job["id"].startswith(incomplete))


_id = partial(typer.Argument, autocompletion=_job_ids)
_JOB = "A job's id or its last six characters, @last, or a model's name."
JobId = Annotated[str, _id(metavar="JOB", help=_JOB)]
JobOrSweep = Annotated[str, _id(metavar="ID", help=f"{_JOB} Or a sweep's id.")]
File = Annotated[
    Path, typer.Argument(exists=True, help="CSV, Parquet, JSON or xlsx, or a folder of such files.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="By default, printed.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Queue it, and do not wait.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", help="Change a field, as in training.epochs=20. May be repeated."),
]

_format = partial(typer.Option, rich_help_panel="The file's format, as in a spec's data.format")
Type = Annotated[str | None, _format("--type", help="csv, parquet, jsonl or xlsx.")]
Compression = Annotated[str | None, _format(help="none, gzip, bz2, xz, zip or zstd.")]
Delimiter = Annotated[str | None, _format(help="Such as ';' or '::'.")]
Quotes = Annotated[
    bool | None,
    _format("--quotes/--no-quotes", help='Whether " encloses a cell.', show_default=False),
]
Sheet = Annotated[str | None, _format(help="A workbook's sheet. By default the largest.")]
Columns = Annotated[str | None, _format(help="For a file with no header: a,b,c.")]
SkipRows = Annotated[int | None, _format(help="Lines to pass over at the top.")]
Encoding = Annotated[str | None, _format(help="Such as cp1252.")]
Decimal = Annotated[str | None, _format(help="'.' or ','. By default the values settle it.")]
Missing = Annotated[list[str] | None, _format(help="A mark for a blank. May be repeated.")]


def format_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's parameters that are set, as the keys of a `data.format`."""
    flags = {
        key: given[key]
        for key in (
            "compression",
            "delimiter",
            "quotes",
            "sheet",
            "skip_rows",
            "encoding",
            "decimal",
        )
    }
    flags |= {"type": given["type_"], "missing": list(given["missing"] or ()) or None}
    if given["columns"] is not None:
        flags["columns"] = [name.strip() for name in next(csv.reader([given["columns"]]), [])]
    return {key: value for key, value in flags.items() if value is not None}
