"""Gives each row its user's latest earlier items, from rows in any order and in bounded memory.

It is an external sort. The rows are spread over files by their user, and each file is sorted by
user, time and position in the log. The histories are then spread over files by their row's number.

A training row sees only training rows, so that no held-out item is ever trained on. A validation
row also sees the validation rows before it, and a test row sees all three splits.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array, spans
from rowwise.encoding.bags import Bags
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.inference.users import Latest, history_bags

ROWS_TO_SORT = 1 << 21
ROWS_TO_RETURN = 1 << 16
"""The most rows whose histories are in memory at once. Parsed batches never straddle such a run."""
EARLIER, TRAIN, VALIDATION, TEST = range(-1, 3)
"""The splits. `EARLIER` is for the items that a model has stored, which are no rows of this job."""
EVENT = np.dtype(
    [
        ("user", np.int32),
        ("item", np.int32),
        ("time", np.float64),
        ("position", np.int64),
        ("row", np.int64),
        ("split", np.int8),
    ]
)
"""One row of the log. A `user` of 0 is blank, and an `item` of -1 joins no history."""


class Past(NamedTuple):
    """The histories of some rows."""

    bags: Bags
    ends_window: Array
    """Whether a row ends one of the windows into which its user's rows are cut, from the last back.

    A transformer trains on these rows alone, since their histories cover the others.
    """


class Timeline:
    """The sorted log of all of a job's splits, in a scratch folder."""

    def __init__(
        self,
        folder: Path,
        users: Vocabulary,
        length: int,
        events: Iterable[Array],
        count: int,
        skips_ties: bool = False,
    ) -> None:
        """Sort about `count` events, which come in pieces, and write each row's history."""
        self._folder, self._length, self._skips_ties = folder, length, skips_ties
        self.tied_rows = 0
        """How many rows have an item of the same time in their history."""
        self._record = np.dtype(
            [("row", np.int64), ("count", np.int32), ("ends", bool), ("items", np.int32, (length,))]
        )
        parts, latest = count // ROWS_TO_SORT + 1, [np.empty(0, EVENT)]
        for piece in events:
            self._spread("log", np.where(piece["user"], piece["user"], piece["row"]) % parts, piece)
        for path in sorted(folder.glob("log-*")):
            log = _sorted(np.fromfile(path, EVENT))
            path.unlink()
            for split in (TRAIN, VALIDATION, TEST):
                self._write_histories(log[log["split"] <= split], split)
            kept = log[(log["split"] < TEST) & (log["item"] >= 0) & (log["user"] > 0)]
            later = np.searchsorted(kept["user"], kept["user"], "right") - np.arange(len(kept))
            latest.append(kept[later <= length][::-1])
        kept = np.concatenate(latest)
        kept = kept[np.argsort(kept["user"], kind="stable")]
        starts = np.searchsorted(kept["user"], np.arange(users.rows + 1))
        self.latest = Latest(users, starts, kept["item"].copy(), kept["time"].copy())
        """Each user's latest items, without those of the test rows."""

    def past(self, split: int, sizes: Iterable[int]) -> Iterator[Past]:
        """Yield the histories of a split's rows in order, in batches of these sizes."""
        start, records = 0, np.empty(0, self._record)
        for size in sizes:
            run, first = divmod(start, ROWS_TO_RETURN)
            if not first:
                records = np.fromfile(self._folder / f"past{split}-{run}", self._record)
                records = records[np.argsort(records["row"])]
            own, start = records[first : first + size], start + size
            items = own["items"][np.arange(self._length) < own["count"][:, None]]
            yield Past(history_bags(items, own["count"], self._length), own["ends"])

    def _write_histories(self, log: Array, split: int) -> None:
        """Write the histories of a split's rows, given the sorted events that they may see."""
        is_kept = (log["item"] >= 0) & (log["user"] > 0)
        items = log["item"][is_kept]
        before: Array = np.cumsum(is_kept) - is_kept
        at = np.flatnonzero(log["split"] == split)
        is_first = (np.diff(log["user"], prepend=-1) != 0) | (np.diff(log["time"], prepend=0) != 0)
        before_ties = np.maximum.accumulate(np.where(is_first, before, 0))
        before = before_ties if self._skips_ties else before
        self.tied_rows += int(np.sum(before[at] > before_ties[at]))
        users = log["user"][at]
        counts = np.minimum(before[at] - before[np.searchsorted(log["user"], users)], self._length)
        later = np.searchsorted(users, users, "right") - np.arange(len(at)) - 1
        ends = (later % self._length == 0) | (users == 0)
        by_row = np.argsort(log["row"][at])
        for some in np.split(by_row, range(ROWS_TO_RETURN, len(at), ROWS_TO_RETURN)):
            records = np.zeros(len(some), self._record)
            records["row"], records["count"], records["ends"] = (
                log["row"][at[some]],
                counts[some],
                ends[some],
            )
            backwards = -spans(1 - before[at[some]], counts[some])
            records["items"][np.arange(self._length) < counts[some, None]] = items[backwards]
            self._spread(f"past{split}", records["row"] // ROWS_TO_RETURN, records)

    def _spread(self, name: str, parts: Array, records: Array) -> None:
        """Append each record to the file of its part."""
        order = np.argsort(parts, kind="stable")
        numbers, firsts = np.unique(parts[order], return_index=True)
        for number, some in zip(numbers, np.split(order, firsts[1:]), strict=False):
            with (self._folder / f"{name}-{number}").open("ab") as file:
                file.write(records[some].data)


def _sorted(log: Array) -> Array:
    """Sort events by user, time and position.

    A stored item that the rows have again, at the same time, is the same event, and is dropped. A
    row would otherwise see itself.
    """
    if (log["split"] == EARLIER).any():
        log = log[np.lexsort((log["split"], log["item"], log["time"], log["user"]))]
        keys = log[["user", "time", "item"]]
        event = np.cumsum(np.append(True, keys[1:] != keys[:-1]))
        has_row = np.bincount(event, log["split"] != EARLIER) > 0
        log = log[(log["split"] != EARLIER) | ~has_row[event]]
    return log[np.lexsort((log["position"], log["time"], log["user"]))]
