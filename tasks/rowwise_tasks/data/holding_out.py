"""Takes the validation rows out of the training files: at random, by time, or each user's last."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise_tasks.data import order
from rowwise_tasks.data.ids import rows_by_piece, vocabulary_of
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.spec.job import JobSpec

Choice = Callable[[int, pa.RecordBatch], Array]
"""Which rows of the batch that starts at this row are held out."""


def hold_out(spec: JobSpec, rows: Parsed, folder: Path, progress: Progress) -> None:
    """Write the folder's `train` and `validation`."""
    data, start = spec.data, 0
    if not data.validation_fraction:
        choose = _each_users_last(
            rows, f"id_{list(spec.embedding.table_of).index(data.user or '')}"
        )
    elif data.time_column:
        choose = _latest(rows, data.validation_fraction)
    else:
        choose = _drawn(spec.training.seed, rows, data.validation_fraction)
    with (
        writing(folder / "train", rows.schema) as train,
        writing(folder / "validation", rows.schema) as validation,
    ):
        for batch in rows.batches():
            held = choose(start, batch)
            train.write(batch.filter(~held))
            validation.write(batch.filter(held))
            start += len(batch)
            progress("holding out the validation rows", start / len(rows))


def _drawn(seed: int, rows: Parsed, fraction: float) -> Choice:
    def choose(start: int, batch: pa.RecordBatch) -> Array:
        first = start - start % order.SPLIT_ROWS
        held = order.held_out(seed, fraction, first, min(first + order.SPLIT_ROWS, len(rows)))
        return held[start - first :][: len(batch)]

    return choose


def _latest(rows: Parsed, fraction: float) -> Choice:
    """Rows of one time stay together, so the share is as near the fraction as that allows."""
    times, counts = np.unique(rows.sample("time"), return_counts=True)
    from_each_on = np.cumsum(counts[::-1])[::-1] / counts.sum()
    cut = times[1 + np.argmin(np.abs(from_each_on[1:] - fraction))] if len(times) > 1 else np.inf
    return lambda _, batch: batch["time"].to_numpy() >= cut


def _each_users_last(rows: Parsed, field: str) -> Choice:
    """Of rows of one time, the later in the files. A user's only row stays, to train on."""
    users, start = vocabulary_of(rows.column(field), min_count=2), 0
    latest, last = np.full(users.rows, -np.inf), np.full(users.rows, -1)
    pieces = rows_by_piece(users, rows.column(field), respell=False)
    for (_, ids), times in zip(pieces, rows.numbers("time"), strict=True):
        np.maximum.at(latest, ids, times)
        places = np.flatnonzero((times == latest[ids]) & (ids != UNKNOWN_ROW))
        np.maximum.at(last, ids[places], start + places)
        start += len(ids)
    last.sort()

    def choose(start: int, batch: pa.RecordBatch) -> Array:
        low, high = np.searchsorted(last, (start, start + len(batch)))
        held = np.zeros(len(batch), bool)
        held[last[low:high] - start] = True
        return held

    return choose
