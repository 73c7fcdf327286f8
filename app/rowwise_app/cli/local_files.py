"""Data files that a command reads locally, in the format that its flags give."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rowwise_tasks.data.folders import files_in
from rowwise_tasks.data.header import DELIMITERS
from rowwise_tasks.data.opening import type_of
from rowwise_tasks.data.sources import BadFile, File
from rowwise_tasks.errors import Invalid, Refusal
from rowwise_tasks.spec.data import Format
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.parsing import describe


def sources_of(path: Path) -> list[File]:
    """Return the file at `path`, or the data files of the folder there."""
    if not path.is_file() and not path.is_dir():
        raise Refusal(f"{path} is a pipe or a device. Save its rows to a file first.")
    return [File(str(x), str(x.absolute())) for x in (files_in(path) if path.is_dir() else [path])]


def format_for(spec: JobSpec, name: str, flags: dict[str, Any]) -> Format:
    """Return the format of a file to score: the training files' format, overridden by flags.

    What is likely to differ between files is detected anew: the type, compression, sheet, skipped
    rows and any common delimiter.
    """
    trained = next(iter(spec.data.inputs("train").values())).format
    delimiter = None if trained.delimiter in DELIMITERS else trained.delimiter
    unset: dict[str, Any] = dict.fromkeys(("type", "compression", "sheet", "skip_rows"))
    inherited = trained.under(Format(**unset, delimiter=delimiter))
    if (flags.get("type") or type_of(name)) != "csv":
        inherited = Format(missing=trained.missing)
    return inherited.under(Format(**flags))


@contextmanager
def in_terms_of_flags() -> Iterator[None]:
    """Turn the block's errors into refusals that name flags in place of a spec's fields."""
    try:
        yield
    except ValidationError as error:
        faults = (f"{_flag(e['loc'][0])}: {describe(e)}" for e in error.errors())
        raise Refusal(" ".join(faults)) from None
    except Invalid as error:
        faults = (f"{_flag(fault.path[-1])}: {fault.detail}" for fault in error.faults)
        raise Refusal(" ".join(faults).replace("positive_label", "--positive-label")) from None
    except BadFile as error:
        raise Refusal(with_flags(str(error))) from None


def with_flags(message: str) -> str:
    """Rewrite a message's `data.format` fields as the flags that set them."""
    message = message.replace("set data.format.quotes to false", "give --no-quotes")
    message = message.replace("set data.format.quotes to true", "give --quotes")
    return re.sub(r"data\.format\.(\w+)", lambda x: _flag(x[1]), message)


def _flag(field: object) -> str:
    return f"--{str(field).replace('_', '-')}"
