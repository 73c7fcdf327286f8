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

_NOTABLE_SHARE = 0.01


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

    return Timeline(
        folder,
        users,
        encoder.history,
        events(),
        count,
        bool(data.history and data.history.skip_ties),
    )


def timeline_warnings(
    timeline: Timeline, data: Data, splits: Splits, earlier: Latest | None
) -> Iterator[str]:
    """Yield warnings about times that make the histories misleading."""
    all_rows: list[Parsed] = [getattr(splits, split) for split in SPLITS]
    count = sum(map(len, all_rows))
    if (data.label or data.labels) and timeline.tied_rows > _NOTABLE_SHARE * count:
        yield (
            f"{timeline.tied_rows / count:.0%} of the rows have an item of the same time in their "
            "history. If such rows were shown together, the model sees what it could not know when "
            "it is served, and its metrics are too high. Then set data.history.skip_ties."
        )
    if earlier and len(earlier.times):
        oldest = earlier.times.min()
        if 2 * sum((x < oldest).sum() for rows in all_rows for x in rows.numbers("time")) > count:
            yield (
                f"Most of the rows' {data.time_column!r} are before all that the model has stored, "
                "so its stored items count as later. Check that the times have the same form and "
                "unit as in the model's training files."
            )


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
