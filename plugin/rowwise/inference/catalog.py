"""What the training rows say about the items: their counts, their features and who had them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import KnownIds
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.spelling import normalized, spellings
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW


class Items(NamedTuple):
    """The count and the features of each item, indexed by its row in the items' table."""

    counts: Array
    """How many training rows had the item."""
    ids: Bags
    """The item's other id inputs, as in the last training row that had it."""
    numeric: Array
    """The item's numeric inputs, from that same row."""

    @property
    def features(self) -> EncodedRows:
        """The items' features, with one encoded row for each item."""
        return EncodedRows(self.ids, self.numeric)

    @property
    def log_shares(self) -> Array:
        """The log of each item's share of the training rows.

        An item with no rows counts as half a row.
        """
        return np.log(np.maximum(self.counts, 0.5) / self.counts.sum()).astype(np.float32)


class Histories(NamedTuple):
    """The items that each user had in the training rows.

    They are keyed by the user's id and not by its table row, which rare or hashed users share.
    """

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

    def of(self, value: Any, known: KnownIds) -> Array:
        """Return the items of a raw user id. `known` holds the ids of the users' table."""
        texts = spellings(value)
        if isinstance(known, Numbering) and known.kind == "integer":
            texts = [normalized(text).lstrip("0") or "0" for text in texts]
        return self.at(next(filter(None, map(self.users.row, texts)), UNKNOWN_ROW))


@dataclass(frozen=True, eq=False)
class Catalog:
    """The items and histories of each column that a model can recommend."""

    items: dict[str, Items] = field(default_factory=dict)
    histories: dict[str, Histories] = field(default_factory=dict)

    def update(self, other: Self) -> None:
        """Add another catalog's columns, which replace any of the same name."""
        self.items.update(other.items)
        self.histories.update(other.histories)

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the catalog as named arrays, one of which is a summary in JSON."""
        by_user = {column: each.column for column, each in self.histories.items()}
        summary = json.dumps({"items": list(self.items), "histories": by_user})
        arrays: dict[str, Array] = {"summary": np.frombuffer(summary.encode(), np.uint8)}
        for column, (counts, ids, numeric) in self.items.items():
            parts = {"counts": counts, "numeric": numeric, **ids._asdict()}
            arrays |= {f"{column}/{name}": array for name, array in parts.items()}
        for column, (_, users, starts, rows) in self.histories.items():
            parts = {"text": users.text, "offsets": users.offsets, "starts": starts, "rows": rows}
            arrays |= {f"{column}/{name}": array for name, array in parts.items()}
        return arrays

    @classmethod
    def from_arrays(cls, read: Callable[[str], Array], histories: bool = True) -> Self:
        """Load what `to_arrays` returned, with or without the histories.

        `read` gives an array by its name.
        """
        summary, catalog = json.loads(read("summary").tobytes()), cls()
        for column in summary["items"]:
            ids = Bags(*(read(f"{column}/{name}") for name in Bags._fields))
            catalog.items[column] = Items(read(f"{column}/counts"), ids, read(f"{column}/numeric"))
        for column, user in summary["histories"].items() if histories else ():
            users = Vocabulary(read(f"{column}/text"), read(f"{column}/offsets"))
            starts, rows = read(f"{column}/starts"), read(f"{column}/rows")
            catalog.histories[column] = Histories(user, users, starts, rows)
        return catalog
