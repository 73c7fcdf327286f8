"""Takes the validation rows out of the training files: at random, by time, or each user's last."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise_tasks.data import order
from rowwise_tasks.data.columns import user_field
from rowwise_tasks.data.ids import rows_by_piece, vocabulary_of
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.spec.job import JobSpec

Choice = Callable[[int, pa.RecordBatch], Array]
"""Takes a batch and the number of its first row, and returns a mask of the rows to hold out."""


def hold_out(spec: JobSpec, rows: Parsed, folder: Path, progress: Progress) -> None:
    """Divide parsed rows between the files `train` and `validation` in a folder."""
    data, start = spec.data, 0
    if not data.validation_fraction:
        choose = _each_users_last(rows, user_field(spec.embedding.table_of, data.user))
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
    """Choose a random fraction of the rows, which depends only on the seed."""

    def choose(start: int, batch: pa.RecordBatch) -> Array:
        first = start - start % order.SPLIT_ROWS
        held = order.held_out(seed, fraction, first, min(first + order.SPLIT_ROWS, len(rows)))
        return held[start - first :][: len(batch)]

    return choose


def _latest(rows: Parsed, fraction: float) -> Choice:
    """Choose the latest rows, as near to the fraction as keeping equal times together allows."""
    times, counts = np.unique(rows.sample("time"), return_counts=True)
    from_each_on = np.cumsum(counts[::-1])[::-1] / counts.sum()
    cut = times[1 + np.argmin(np.abs(from_each_on[1:] - fraction))] if len(times) > 1 else np.inf
    return lambda _, batch: batch["time"].to_numpy() >= cut


def _each_users_last(rows: Parsed, field: str) -> Choice:
    """Choose each user's latest row or, among equal times, the last in the files.

    A user's only row is kept for training.
    """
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
