"""The start of a file, and what it tells of the whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data.csv_file import BLOCK_BYTES, Columns, CsvFile
from rowwise_tasks.data.header import find_header, records
from rowwise_tasks.data.sources import Source
from rowwise_tasks.spec.job import Format

_HEAD_BYTES = 12 * BLOCK_BYTES
# A head may end inside a row. Reading stops well before, even where UTF-16 halves the text.
_BLOCKS_OF_A_CUT_HEAD = 4
_LINES_SHOWN = 11


class Head(NamedTuple):
    path: Path
    file_bytes: int


class Sample(NamedTuple):
    ids: dict[str, pa.ChunkedArray]
    label_values: set[float]
    """Up to two of them, which is enough to tell that a binary label has both classes."""
    rows: int
    file_rows: int
    """An estimate, unless the sample is the whole file."""


@contextmanager
def head_of(source: Source, size: int = _HEAD_BYTES) -> Iterator[Head]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "head")
        with source.open() as file:
            path.write_bytes(file.read(size))
        yield Head(path, source.size)


def first_lines(source: Source) -> list[list[str]]:
    """The cells of a file's first lines, for a person to look at."""
    with head_of(source, BLOCK_BYTES) as head:
        header = find_header(head.path, Format(), ())
        found = records(head.path, "utf-8", header.delimiter) if header else iter(())
        return list(islice((r.cells for r in found if not r.is_blank), _LINES_SHOWN))


def read(head: Head, file: CsvFile, columns: Columns) -> Sample:
    if not columns.names:
        return Sample({}, set(), 0, 0)
    blocks = _BLOCKS_OF_A_CUT_HEAD if head.file_bytes > _HEAD_BYTES else None
    table = pa.Table.from_batches(islice(file.batches(columns), blocks), columns.schema)
    scale = head.file_bytes / (blocks * BLOCK_BYTES) if blocks else 1
    ids = dict(zip(columns.ids, table.columns, strict=False))
    labels = set(table["label"].unique()[:2].to_pylist()) if columns.label else set()
    return Sample(ids, labels, len(table), round(len(table) * scale))


def estimate_ids(ids: pa.ChunkedArray, share_seen: float, min_count: int) -> int:
    """How many ids a vocabulary will hold. It errs low, so that no job is refused in vain."""
    counts = pc.value_counts(ids.filter(pc.not_equal(ids, ""))).field("counts").to_numpy()
    if share_seen >= 1 or not len(counts):
        return int(np.sum(counts >= min_count))
    once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
    # Chao's lower bound on the unseen ids, but no more than the rate of new ones could bring.
    unseen = min(once * (once - 1) / (2 * twice + 2), once * (1 / share_seen - 1))
    return int(min(len(counts) + unseen, len(ids) / share_seen / min_count))
