"""Opens a source with the reader for its type, which follows from its name or its format."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pyarrow as pa
from fsspec.utils import infer_compression

from rowwise_tasks.data import unpacking
from rowwise_tasks.data.checked import Checked
from rowwise_tasks.data.csv_file import CsvFile
from rowwise_tasks.data.data_file import DataFile, EmptyFile
from rowwise_tasks.data.folders import partitions_of
from rowwise_tasks.data.json_file import JsonFile
from rowwise_tasks.data.parquet_file import ParquetFile
from rowwise_tasks.data.sources import BadFile, Source, read, reading
from rowwise_tasks.data.workbook import Workbook
from rowwise_tasks.spec.data import Format

_TYPES = {
    **dict.fromkeys(("csv", "tsv", "txt"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("xlsx", "xlsm", "xlsb", "ods"), "xlsx"),
}
_LARGEST_WORKBOOK = 256 << 20


@contextmanager
def opened(
    source: Source,
    form: Format,
    columns: Collection[str],
    *,
    at_most: int | None = None,
    scratch: Path | None = None,
    on_progress: Callable[[float], object] = lambda _: None,
    sha256: str | None = None,
) -> Iterator[DataFile]:
    """Open a source for reading, by way of an uncompressed copy in a temporary folder.

    Args:
        source: The upload or file.
        form: How to read it.
        columns: The columns that will be read, which help to find the header.
        at_most: To sample the file, about how many bytes of its rows to read. A Parquet file is
            then read in place, with no copy.
        scratch: Where to make the temporary folder.
        on_progress: Is called with the share of the source that has been copied.
        sha256: The hash that the source must have, which is checked as it is copied.
    """
    path = source.name.partition("?")[0] if "://" in source.name else source.name
    with ExitStack() as stack:
        # Otherwise each thread would hold on to the most memory that it ever used.
        stack.callback(pa.default_memory_pool().release_unused)
        copy = Path(stack.enter_context(TemporaryDirectory(dir=scratch)), "copy")
        name, checked = PurePosixPath(path).name, Checked(source) if sha256 else None

        def check() -> None:
            if checked and checked.sha256() != sha256:
                raise BadFile(f"{source.name} changed while it was read. Submit the job again.")

        try:
            file = _open(stack, checked or source, name, form, columns, copy, at_most, on_progress)
        except EmptyFile:
            check()  # An empty part is passed over, but this one may be in the middle of a rewrite.
            raise
        check()
        partitions = partitions_of(path)
        if not at_most:  # A sample shows every partition column. A job needs only its own.
            wanted = {column.strip().casefold() for column in columns}
            partitions = {key: x for key, x in partitions.items() if key.casefold() in wanted}
        file.add_constants(partitions)
        yield file


def type_of(*names: str) -> str:
    """Return a file's type from the last known suffix of the first name that has one, or `csv`.

    Other suffixes may follow it, as in `day.jsonl.gz` or `part.parquet.snappy`.
    """
    suffixes = (x for name in names for x in name.lower().split(".")[:0:-1])
    return next((_TYPES[x] for x in suffixes if x in _TYPES), "csv")


def _open(
    stack: ExitStack,
    source: Source | Checked,
    name: str,
    form: Format,
    columns: Collection[str],
    copy: Path,
    at_most: int | None,
    on_progress: Callable[[float], object],
) -> DataFile:
    compression = form.compression or infer_compression(name) or "none"
    advice = f" It was read as {compression}: if it is not, set data.format.compression."
    advice *= compression != "none"
    seeks = compression == "zip" or (bool(at_most) and (form.type or type_of(name)) == "parquet")
    with reading(source.name, advice):
        stored, size = stack.enter_context(source.open(seeks)), max(1, source.size)
        plain, member = unpacking.uncompressed(source.name, stored, compression)
        stack.enter_context(plain)
    kind = form.type or type_of(name, member)
    if kind == "parquet" and at_most:
        return ParquetFile(plain, source.name, form, at_most)

    def write(pieces: Iterator[bytes], limit: int | None) -> float:
        """Copy pieces up to a limit, and return the share of the source that the copy holds."""
        with copy.open("wb") as target:
            for piece in pieces:
                if limit and target.tell() >= limit:
                    return min(0.999, stored.tell() / size * limit / (limit + len(piece)))
                target.write(piece)
                on_progress(min(1, stored.tell() / size))
        return 1

    pieces = iter(partial(read, source.name, plain, advice), b"")
    if kind == "parquet":
        write(pieces, None)
        return ParquetFile(stack.enter_context(copy.open("rb")), source.name, form)
    if kind == "xlsx":
        if write(pieces, _LARGEST_WORKBOOK) < 1:
            raise BadFile(f"{source.name} has over 256 MiB. Save its sheet as CSV.")
        return Workbook(copy, source.name, form, columns, at_most)
    try:
        text, encoding = unpacking.as_utf8(pieces, form.encoding)
        share = write(text, at_most)
    except UnicodeError:
        raise unpacking.not_text(source.name, form) from None
    file: DataFile = (
        JsonFile(copy, source.name, form, share)
        if kind == "jsonl"
        else CsvFile(copy, source.name, form, columns, share)
    )
    if form.encoding != Format().encoding and encoding[:5] != form.encoding[:5]:
        file.notes.append(
            f"{source.name} is marked as {encoding.upper()}, so it is not read as {form.encoding}."
        )
    return file
