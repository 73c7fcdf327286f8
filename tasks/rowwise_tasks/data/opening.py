"""From a source to a reader. Its name tells its type and compression, unless the format does."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZipFile

from fsspec.compression import compr
from fsspec.utils import infer_compression

from rowwise_tasks.data.csv_file import CsvFile
from rowwise_tasks.data.data_file import DataFile
from rowwise_tasks.data.json_file import JsonFile
from rowwise_tasks.data.parquet_file import ParquetFile
from rowwise_tasks.data.sources import BadFile, Source, read, reading
from rowwise_tasks.spec.data import Format

_TYPES = {
    **dict.fromkeys(("csv", "tsv", "txt"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
}


class Opened(NamedTuple):
    file: DataFile
    share: float
    """Of the source, that `file` holds. Below 1, it may end inside a row."""


@contextmanager
def opened(
    source: Source,
    form: Format,
    columns: Collection[str],
    *,
    at_most: int | None = None,
    scratch: Path | None = None,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Iterator[Opened]:
    """The source is copied, uncompressed, to a temporary folder in `scratch`.

    With `at_most`, only that many bytes of text are, and Parquet is read where it lies.
    """
    name = PurePosixPath(
        source.name.partition("?")[0] if "://" in source.name else source.name
    ).name
    kind = form.type or type_of(name)
    compression = form.compression or infer_compression(name) or "none"
    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory(dir=scratch)), "copy")
        advice = f" It was read as {compression}: if it is not, set data.format.compression."
        advice *= compression != "none"
        with reading(source.name, advice):
            stored, size = stack.enter_context(source.open()), max(1, source.size)
            plain = stack.enter_context(_uncompressed(source.name, stored, compression))
        if kind == "parquet" and at_most:
            yield Opened(ParquetFile(plain, source.name, form), 1)
            return
        share = 1.0
        with path.open("wb") as copy:
            while piece := read(source.name, plain, advice):
                if at_most and copy.tell() >= at_most:
                    share = min(0.999, stored.tell() / size * at_most / (at_most + len(piece)))
                    break
                copy.write(piece)
                on_progress(stored.tell() / size)
        if kind == "parquet":
            yield Opened(ParquetFile(stack.enter_context(path.open("rb")), source.name, form), 1)
        elif kind == "jsonl":
            yield Opened(JsonFile(path, source.name, form), share)
        else:
            yield Opened(CsvFile(path, source.name, form, columns), share)


def type_of(name: str) -> str:
    """By the last suffix that names one, as in `day.jsonl.gz` or `part.parquet.snappy`."""
    return next((_TYPES[x] for x in name.lower().split(".")[:0:-1] if x in _TYPES), "csv")


def _uncompressed(name: str, file: BinaryIO, compression: str) -> Any:
    if compression != "zip":
        return compr[None if compression == "none" else compression](file, mode="rb")
    # fsspec would take the first member, and say nothing of the rest.
    archive = ZipFile(file)
    members = [
        x for x in archive.namelist() if not x.endswith(("/", ".DS_Store")) and "__MACOSX" not in x
    ]
    if len(members) != 1:
        listed = ", ".join(members[:10])
        raise BadFile(f"{name} holds {len(members)} files ({listed}). Unzip it, and name the data.")
    return archive.open(members[0])
