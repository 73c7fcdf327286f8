"""What the training rows say of the items: how common each is, its features, and who had it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Known
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.spelling import plain, spellings
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW


class Items(NamedTuple):
    """Each array goes by the row of the items' table."""

    counts: Array
    """Of training rows."""
    ids: Bags
    """The item's other inputs, as in the last training row that had it."""
    numeric: Array

    @property
    def features(self) -> EncodedRows:
        return EncodedRows(self.ids, self.numeric)

    @property
    def log_shares(self) -> Array:
        """Of the training rows. An item with none counts as half of one."""
        return np.log(np.maximum(self.counts, 0.5) / self.counts.sum()).astype(np.float32)


class Histories(NamedTuple):
    """They go by the user's id and not by its row, which rare or hashed users share."""

    column: str
    """Of the users."""
    users: Vocabulary
    starts: Array
    """Where each row of `users` begins in `rows`, and where the last ends."""
    rows: Array
    """Of the items' table."""

    def at(self, user: int) -> Array:
        return self.rows[self.starts[user] : self.starts[user + 1]]

    def of(self, value: Any, known: Known) -> Array:
        """The items of a raw user id. `known` are the ids of the users' table."""
        texts = spellings(value)
        if isinstance(known, Numbering) and known.kind == "integer":
            texts = [plain(text).lstrip("0") or "0" for text in texts]
        return self.at(next(filter(None, map(self.users.row, texts)), UNKNOWN_ROW))


@dataclass(frozen=True, eq=False)
class Catalog:
    """By the column that is recommended."""

    items: dict[str, Items] = field(default_factory=dict)
    histories: dict[str, Histories] = field(default_factory=dict)

    def update(self, other: Self) -> None:
        self.items.update(other.items)
        self.histories.update(other.histories)

    def to_arrays(self) -> dict[str, Array]:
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
        summary, catalog = json.loads(read("summary").tobytes()), cls()
        for column in summary["items"]:
            ids = Bags(*(read(f"{column}/{name}") for name in Bags._fields))
            catalog.items[column] = Items(read(f"{column}/counts"), ids, read(f"{column}/numeric"))
        for column, user in summary["histories"].items() if histories else ():
            users = Vocabulary(read(f"{column}/text"), read(f"{column}/offsets"))
            starts, rows = read(f"{column}/starts"), read(f"{column}/rows")
            catalog.histories[column] = Histories(user, users, starts, rows)
        return catalog
