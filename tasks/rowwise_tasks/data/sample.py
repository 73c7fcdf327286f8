"""Samples the start of a file, and estimates from that the rows and ids of the whole."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data.columns import Columns, flat_ids
from rowwise_tasks.data.csv_file import BLOCK_BYTES, CsvFile
from rowwise_tasks.data.data_file import DataFile
from rowwise_tasks.data.notations import FileEvidence
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sources import BadFile, Source
from rowwise_tasks.spec.data import Format

HEAD_BYTES = 12 * BLOCK_BYTES
HEADER_BYTES = 3 * BLOCK_BYTES
_ROWS_SHOWN = 10
_LONGEST_SHOWN = 1000


class FileSample(NamedTuple):
    """The ids and labels of a file's first rows."""

    ids: dict[str, pa.ChunkedArray]
    label_values: dict[str, set[float]]
    """A few of each label's distinct values, enough to tell whether a binary label has both
    classes."""
    rows: int
    file_rows: int
    """The estimated rows of the whole file. It is above `rows` unless the sample is the whole
    file."""


class Preview(NamedTuple):
    """A file's column names and first rows, and what reading them warned of."""

    columns: list[str]
    rows: list[list[str]]
    warnings: list[str]


def preview(source: Source, form: Format) -> Preview:
    """Return a file's first rows as a format reads them. Faults become warnings."""
    shown = Preview([], [], [])
    try:
        with opened(source, form, (), at_most=HEADER_BYTES) as file:
            shown = Preview(file.names, [], file.notes)
            rows = file.first_rows(_ROWS_SHOWN)
            shown.rows.extend([cell[:_LONGEST_SHOWN] for cell in row] for row in rows)
            if isinstance(file, CsvFile):  # Its `first_rows` does not check them.
                next(file.raw([0]), None)
    except BadFile as error:
        shown.warnings.append(str(error))
    return shown


def read(head: DataFile, columns: Columns, evidence: FileEvidence, max_bytes: int) -> FileSample:
    """Read the start of a file, until its parsed rows take `max_bytes`."""
    if not columns.names:
        return FileSample({}, {}, 0, 0)
    ids: dict[str, list[pa.Array]] = {name: [] for name in columns.ids}
    labels: dict[str, set[float]] = {label.column: set() for label in columns.labels}
    rows, share, is_whole = 0, 1.0, False
    for raw, typed in head.read(columns, evidence):
        for index, pieces in enumerate(ids.values()):
            pieces.append(flat_ids(typed[f"id_{index}"]))
        for index, values in enumerate(labels.values()):
            if len(values) < 2:
                own = typed[f"label_{index}"]
                weighed = own.filter(pc.greater(typed["weight"], 0)) if columns.weight else own
                values.update(weighed.drop_null().unique()[:2].to_pylist())
        rows, share, max_bytes = rows + raw.rows, raw.share_read, max_bytes - typed.nbytes
        if max_bytes < 0 and share < 1:
            break
    else:
        is_whole = not head.is_cut
    chunked = {name: pa.chunked_array(pieces, pa.string()) for name, pieces in ids.items()}
    return FileSample(chunked, labels, rows, rows if is_whole else estimate_rows(rows, share))


def estimate_rows(rows_read: int, share_read: float) -> int:
    """Estimate the rows of a file that was read in part. The result is above `rows_read`."""
    return max(rows_read + 1, round(rows_read / share_read))


def estimate_ids(ids: pa.ChunkedArray, share_seen: float, min_count: int) -> int:
    """Estimate a vocabulary's size from a sample with `share_seen` of the rows.

    It errs low, so that no job that would fit is refused.
    """
    counts = pc.value_counts(ids.filter(pc.not_equal(ids, ""))).field("counts").to_numpy()
    if share_seen >= 1 or not len(counts):
        return int(np.sum(counts >= min_count))
    once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
    # Chao's lower bound on the unseen ids, but no more than the rate of new ones could bring.
    unseen = min(once * (once - 1) / (2 * twice + 2), once * (1 / share_seen - 1))
    return int(min(len(counts) + unseen, len(ids) / share_seen / min_count))
