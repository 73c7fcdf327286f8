"""No row sees itself or its future, however the log is ordered and divided."""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from rowwise_tasks.data import timeline
from rowwise_tasks.data.ids import vocabulary_of

USERS = vocabulary_of([pa.array(["a", "b", "c"])])
EVENTS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 2), st.booleans()), max_size=40
)
"""A user or 0, a time, a split, and whether the row's item joins histories."""


def sorted_out(log, length, folder, skips_ties=False):
    with patch.multiple(timeline, ROWS_TO_SORT=7, ROWS_TO_RETURN=4):
        line = timeline.Timeline(
            Path(folder), USERS, length, np.array_split(log, 3), len(log), skips_ties
        )
        found = {}
        for split in range(3):
            own = log[log["split"] == split]
            sizes = [len(own[first : first + 2]) for first in range(0, len(own), 2)]
            rows = [
                (x.bags.take(np.array([i])).ids.tolist(), x.ends_window[i])
                for x in line.past(split, sizes)
                for i in range(len(x.ends_window))
            ]
            found |= dict(zip(own["position"].tolist(), rows, strict=True))
        return found, line.latest


@settings(max_examples=150)
@given(EVENTS, st.integers(1, 4), st.booleans())
def test_a_row_gets_exactly_its_users_latest_earlier_items(events, length, skips_ties):
    log = np.zeros(len(events), timeline.EVENT)
    for position, (user, time, split, is_kept) in enumerate(events):
        row = sum(other[2] == split for other in events[:position])
        log[position] = user, position if is_kept else -1, time, position, row, split
    with TemporaryDirectory() as folder:
        found, latest = sorted_out(log, length, folder, skips_ties)

    def items(user, last_split, before=(9, 0)):
        own = [
            (t, i)
            for i, (u, t, s, kept) in enumerate(events)
            if u == user > 0 and kept and s <= last_split
        ]
        return [i for t, i in sorted(own, reverse=True) if (t, i) < before][:length]

    for position, (user, time, split, _) in enumerate(events):
        later = sum(
            (u, s) == (user, split) and (t, i) > (time, position)
            for i, (u, t, s, _) in enumerate(events)
        )
        assert found[position] == (
            items(user, split, (time, -1 if skips_ties else position)),
            not user or later % length == 0,
        )
    for user in range(4):
        assert latest.bags(np.array([user]), length).ids.tolist() == items(user, last_split=1)


def test_a_row_does_not_see_the_stored_copy_of_itself(tmp_path):
    stored = [(1, item, item, -item, 0, timeline.EARLIER) for item in (5, 6, 7)]
    log = np.array([*stored, (1, 6, 6, 0, 0, 2), (1, 8, 7, 1, 1, 2)], timeline.EVENT)
    found, _ = sorted_out(log, 4, tmp_path)
    assert (found[0][0], found[1][0]) == ([5], [7, 6, 5])
