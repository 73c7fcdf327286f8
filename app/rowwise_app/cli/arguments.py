"""The arguments and flags that several commands share."""

import csv
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from rowwise_app.client import ApiError, Client


def _job_ids(incomplete: str) -> Iterator[str]:
    """Complete a job's id for the shell. It needs ROWWISE_URL, as it cannot wait for a start."""
    if os.environ.get("ROWWISE_URL"):
        with suppress(ApiError), Client(retry_seconds=0) as client:
            matches = islice(client.jobs(search=incomplete), 100)
            yield from (job["id"] for job in matches if job["id"].startswith(incomplete))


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


def _format_from_flags(
    type_: Annotated[str | None, _format("--type", help="csv, parquet, jsonl or xlsx.")] = None,
    compression: Annotated[str | None, _format(help="none, gzip, bz2, xz, zip or zstd.")] = None,
    delimiter: Annotated[str | None, _format(help="Such as ';' or '::'.")] = None,
    quotes: Annotated[
        bool | None,
        _format("--quotes/--no-quotes", help='Whether " encloses a cell.', show_default=False),
    ] = None,
    sheet: Annotated[
        str | None, _format(help="A workbook's sheet. By default the largest.")
    ] = None,
    columns: Annotated[str | None, _format(help="For a file with no header: a,b,c.")] = None,
    skip_rows: Annotated[int | None, _format(help="Lines to pass over at the top.")] = None,
    encoding: Annotated[str | None, _format(help="Such as cp1252.")] = None,
    decimal: Annotated[
        str | None, _format(help="'.' or ','. By default the values settle it.")
    ] = None,
    missing: Annotated[
        list[str] | None, _format(help="A mark for a blank. May be repeated.")
    ] = None,
) -> dict[str, Any]:
    """Return the flags that were given, as the fields of a spec's `data.format`."""
    fields: dict[str, Any] = {
        "compression": compression,
        "delimiter": delimiter,
        "quotes": quotes,
        "sheet": sheet,
        "skip_rows": skip_rows,
        "encoding": encoding,
        "decimal": decimal,
        "type": type_,
        "missing": missing or None,
    }
    if columns is not None:
        fields["columns"] = [name.strip() for name in next(csv.reader([columns]), [])]
    return {key: value for key, value in fields.items() if value is not None}


def with_format_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the file format flags to a command, which receives them as one dict, `file_format`.

    Typer takes a command's flags from its signature, so the wrapper's signature has the parameters
    of `_format_from_flags` in place of `file_format`.
    """
    own = [x for x in inspect.signature(command).parameters.values() if x.name != "file_format"]
    shared = inspect.signature(_format_from_flags).parameters

    @wraps(command)
    def run(**arguments: Any) -> None:
        file_format = _format_from_flags(**{name: arguments.pop(name) for name in shared})
        command(**arguments, file_format=file_format)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {x.name: x.annotation for x in parameters}
    return run
