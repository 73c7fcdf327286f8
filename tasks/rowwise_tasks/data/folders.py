"""Understands folders of parts, as Spark and Hive write them."""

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
    """Return whether a path is hidden, or is a writer's own marker such as `_SUCCESS`.

    Args:
        names: The parts of the path that a glob matched.
        pattern: That glob. As in a shell, a part that begins with a period asks for hidden files.
    """
    wants_hidden = "/." in f"/{pattern}"
    return any(_MARKER.fullmatch(x) or (x.startswith(".") and not wants_hidden) for x in names)


def files_in(folder: Path) -> list[Path]:
    """Return the sorted data files under a local folder, and refuse a folder that has none."""
    require_plain(str(folder), (folder / "_delta_log").is_dir())
    paths = (x for x in folder.rglob("*") if not is_passed_over(x.relative_to(folder).parts))
    if not (files := sorted(filter(Path.is_file, paths), key=str)):
        raise Refusal(f"The folder {folder} has no data files.")
    return files


def require_plain(folder: str, has_delta_log: bool) -> None:
    """Refuse a Delta table's folder, whose files hold more than its current rows."""
    if has_delta_log:
        raise Refusal(
            f"{folder} is a Delta table, whose folder keeps rows that were deleted or replaced. "
            "Export it as plain Parquet."
        )


def partitions_of(path: str) -> dict[str, str]:
    """Return the columns that a file's folders give it: `day=3/part-0.csv` has a `day` of 3."""
    matches = filter(None, map(_PARTITION.fullmatch, PurePosixPath(path).parts[:-1]))
    return {unquote(x[1]): "" if x[2] == _NO_VALUE else unquote(x[2]) for x in matches}


def partitioned_name(path: str) -> str:
    """Return a file's name, prefixed by those of its folders that give it a column."""
    *folders, name = PurePosixPath(path).parts
    return "/".join([*filter(_PARTITION.fullmatch, folders), name])
