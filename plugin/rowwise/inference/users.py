"""What a model keeps about each user. It is personal data, so a model file has it only on request.

Each record is keyed by the user's id and not by a table's row, which rare or hashed users share.
"""

from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array, spans
from rowwise.encoding.bags import Bags, MultiValued
from rowwise.encoding.encoder import KnownIds
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.spelling import normalized, spellings
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW


def row_of_user(users: Vocabulary, value: Any, known: KnownIds | None) -> int:
    """Return a raw id's row among `users`. `known` holds the ids of the users' table, if any."""
    texts = spellings(value)
    if isinstance(known, Numbering) and known.kind == "integer":
        texts = [normalized(text).lstrip("0") or "0" for text in texts]
    return next(filter(None, map(users.row, texts)), UNKNOWN_ROW)


class Histories(NamedTuple):
    """The distinct items that each user had in the training rows."""

    column: str
    """The name of the users' column."""
    users: Vocabulary
    """The users' ids."""
    starts: Array
    """Where each user's items begin in `rows`, and then where the last user's end."""
    rows: Array
    """All users' items end to end, as rows of the items' table."""

    def at(self, user: int) -> Array:
        """Return the items of the user who has this row in `users`."""
        return self.rows[self.starts[user] : self.starts[user + 1]]


class Latest(NamedTuple):
    """Each user's latest items, as `data.history` gives them to the model: the latest first."""

    users: Vocabulary
    starts: Array
    """Where each user's items begin in `rows`, and then where the last user's end."""
    rows: Array
    times: Array
    """The time of each of `rows`."""

    def bags(self, users: Array, length: int) -> Bags:
        """Return the histories of the users with these rows in `users`."""
        counts = self.starts[users + 1] - self.starts[users]
        return history_bags(self.rows[spans(self.starts[users], counts)], counts, length)


class Profiles(NamedTuple):
    """The features from `data.users`, with one encoded row for each row of `users`."""

    users: Vocabulary
    columns: list[str]
    ids: Bags
    numeric: Array


def history_bags(items: Array, counts: Array, length: int) -> Bags:
    """Return the inputs for histories that lie end to end, and have these counts of items."""
    return MultiValued(max_sequence_length=length).arrange(items, np.ones(len(items)), counts)
