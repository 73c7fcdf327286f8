"""Turns a job's parsed rows, and the items that a model has stored, into a `Timeline`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.inference.users import Latest
from rowwise_tasks.data import ids
from rowwise_tasks.data.encoded_columns import encoded_column, raw_column, user_ids
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.data.timeline import EARLIER, EVENT, Timeline
from rowwise_tasks.spec.data import SPLITS, Data


def timeline_of(
    folder: Path,
    data: Data,
    splits: Splits,
    encoder: Encoder,
    earlier: Latest | None,
    progress: Progress,
) -> Timeline:
    """Sort all splits' rows in a scratch folder, after the `earlier` items of a trained model."""
    all_rows: list[Parsed] = [getattr(splits, split) for split in SPLITS]
    users = ids.vocabulary_of(chain(*(user_ids(x, data.user or "", encoder) for x in all_rows)))
    users = ids.grown(earlier.users, users) if earlier else users
    count = sum(map(len, all_rows)) + (len(earlier.rows) if earlier else 0)

    def events() -> Iterator[Array]:
        done = 0
        if earlier:
            yield _stored(earlier, users)
        for split, rows in enumerate(all_rows):
            for piece in _events(rows, split, data, encoder, users):
                yield piece
                progress("putting each user's rows in order", (done := done + len(piece)) / count)

    return Timeline(folder, users, encoder.history, events(), count)


def _stored(earlier: Latest, users: Vocabulary) -> Array:
    events = np.zeros(len(earlier.rows), EVENT)
    events["user"] = np.repeat(ids.moved_rows(earlier.users, users), np.diff(earlier.starts))
    events["item"], events["time"], events["split"] = earlier.rows, earlier.times, EARLIER
    events["position"] = -1 - np.arange(len(events))  # They are stored with the latest first.
    return events


def _events(
    rows: Parsed, split: int, data: Data, encoder: Encoder, users: Vocabulary
) -> Iterator[Array]:
    assert data.history and data.user and data.item
    start, fields = 0, ["time", "position", *["label_0"] * bool(data.history.only_positive)]
    for batch, (_, owners), items, texts in zip(
        rows.batches(*fields),
        ids.rows_by_piece(users, user_ids(rows, data.user, encoder), respell=True),
        encoded_column(rows, data.item, encoder, respell=True),
        raw_column(rows, data.item, encoder),
        strict=True,
    ):
        is_kept = pc.not_equal(texts, "")
        if data.history.only_positive:
            is_kept = pc.and_(is_kept, pc.equal(batch["label_0"], 1))
        events = np.empty(len(batch), EVENT)
        events["user"], events["item"], events["split"] = (
            owners,
            np.where(is_kept, items, -1),
            split,
        )
        events["time"], events["position"] = batch["time"], batch["position"]
        events["row"] = np.arange(start, start := start + len(batch))
        yield events
