"""The start of a file, and what it tells of the whole."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data.columns import Columns, flat_ids
from rowwise_tasks.data.csv_file import BLOCK_BYTES
from rowwise_tasks.data.opening import Opened, opened
from rowwise_tasks.data.sources import BadFile, Source
from rowwise_tasks.spec.data import Format

HEAD_BYTES = 12 * BLOCK_BYTES
HEADER_BYTES = 3 * BLOCK_BYTES
# A head may end inside a row, so reading stops well before.
_SHARE_OF_A_CUT_HEAD = 0.3
_ROWS_SHOWN = 10


class Sample(NamedTuple):
    ids: dict[str, pa.ChunkedArray]
    label_values: set[float]
    """Up to two of them, which is enough to tell that a binary label has both classes."""
    rows: int
    file_rows: int
    """An estimate, unless the sample is the whole file."""


def first_rows(source: Source) -> tuple[list[str], list[list[str]]]:
    """A file's columns and first rows for a person to see, as far as it reads with no format."""
    names: list[str] = []
    try:
        with opened(source, Format(), (), at_most=HEADER_BYTES) as (file, _):
            names = file.names
            return names, file.first_rows(_ROWS_SHOWN)
    except BadFile:
        return names, []


def read(head: Opened, columns: Columns) -> Sample:
    if not columns.names:
        return Sample({}, set(), 0, 0)
    batches, size, share = [], 0, 1.0
    for raw, typed in head.file.read(columns):
        batches.append(typed)
        size += typed.nbytes
        is_enough = (
            raw.share_read >= _SHARE_OF_A_CUT_HEAD if head.share < 1 else size > 8 * HEAD_BYTES
        )
        if is_enough:
            share = raw.share_read * head.share
            break
    table = pa.Table.from_batches(batches, columns.schema)
    ids = {name: flat_ids(table[f"id_{index}"]) for index, name in enumerate(columns.ids)}
    labels = set(table["label"].unique()[:2].to_pylist()) if columns.label else set()
    return Sample(ids, labels, len(table), round(len(table) / share))


def estimate_ids(ids: pa.ChunkedArray, share_seen: float, min_count: int) -> int:
    """How many ids a vocabulary will hold. It errs low, so that no job is refused in vain."""
    counts = pc.value_counts(ids.filter(pc.not_equal(ids, ""))).field("counts").to_numpy()
    if share_seen >= 1 or not len(counts):
        return int(np.sum(counts >= min_count))
    once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
    # Chao's lower bound on the unseen ids, but no more than the rate of new ones could bring.
    unseen = min(once * (once - 1) / (2 * twice + 2), once * (1 / share_seen - 1))
    return int(min(len(counts) + unseen, len(ids) / share_seen / min_count))
