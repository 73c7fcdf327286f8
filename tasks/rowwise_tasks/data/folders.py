"""Folders of parts, as Spark and Hive write them."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from rowwise_tasks.errors import Refusal

_MARKER = re.compile(
    r"_SUCCESS.*|_(common_)?metadata|_(committed|started)_.*|_temporary|_spark_metadata|_delta_log"
    r"|.*_\$folder\$"
)
_PARTITION = re.compile(r"(\w[\w.%-]*)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def is_passed_over(names: Sequence[str], pattern: str = "") -> bool:
    """Whether a glob's match is hidden, or is a writer's own record such as `_SUCCESS`.

    Args:
        names: The parts of its path that the pattern matched.
        pattern: As in a shell, one whose part begins with a period asks for hidden files.
    """
    wants_hidden = "/." in f"/{pattern}"
    return any(_MARKER.fullmatch(x) or (x.startswith(".") and not wants_hidden) for x in names)


def files_in(folder: Path) -> list[Path]:
    """The data files of a folder that a command was given."""
    require_plain(str(folder), (folder / "_delta_log").is_dir())
    found = (x for x in folder.rglob("*") if not is_passed_over(x.relative_to(folder).parts))
    if not (files := sorted(filter(Path.is_file, found), key=str)):
        raise Refusal(f"The folder {folder} has no data files.")
    return files


def require_plain(folder: str, has_delta_log: bool) -> None:
    if has_delta_log:
        raise Refusal(
            f"{folder} is a Delta table, whose folder keeps rows that were deleted or replaced. "
            "Export it as plain Parquet."
        )


def partitions_of(path: str) -> dict[str, str]:
    """The columns that a file's folders give it, as `day=3/part-0.parquet` has a `day` of 3."""
    found = filter(None, map(_PARTITION.fullmatch, PurePosixPath(path).parts[:-1]))
    return {unquote(x[1]): "" if x[2] == _NO_VALUE else unquote(x[2]) for x in found}


def partitioned_name(path: str) -> str:
    """A file's name, after those of its folders that give it a column."""
    *folders, name = PurePosixPath(path).parts
    return "/".join([*filter(_PARTITION.fullmatch, folders), name])
