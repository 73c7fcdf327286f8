"""Data files that a command reads itself, in a format that its flags give."""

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
    """The file, or the data files of a folder."""
    if not path.is_file() and not path.is_dir():
        raise Refusal(f"{path} is a pipe or a device. Save its rows to a file first.")
    return [File(str(x), str(x.absolute())) for x in (files_in(path) if path.is_dir() else [path])]


def format_for(spec: JobSpec, name: str, flags: dict[str, Any]) -> Format:
    """The training files' format, but for what is likely to be theirs alone, under the flags."""
    trained = next(iter(spec.data.inputs("train").values())).format
    delimiter = None if trained.delimiter in DELIMITERS else trained.delimiter
    own: dict[str, Any] = dict.fromkeys(("type", "compression", "sheet", "skip_rows"))
    usual = trained.under(Format(**own, delimiter=delimiter))
    if (flags.get("type") or type_of(name)) != "csv":
        usual = Format(missing=trained.missing)
    return usual.under(Format(**flags))


@contextmanager
def in_terms_of_flags() -> Iterator[None]:
    """The messages of the block name a spec's fields, for which a command has flags."""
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
    message = message.replace("set data.format.quotes to false", "give --no-quotes")
    message = message.replace("set data.format.quotes to true", "give --quotes")
    return re.sub(r"data\.format\.(\w+)", lambda x: _flag(x[1]), message)


def _flag(field: object) -> str:
    return f"--{str(field).replace('_', '-')}"
