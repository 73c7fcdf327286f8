"""What a model keeps beside its weights: its items, and what it knows of its users."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.inference.users import Histories, Latest, Profiles

_SEQUENCES = "latest", "inherited"


class Items(NamedTuple):
    """The count and the features of each item, indexed by its row in the items' table."""

    counts: Array
    """How many training rows had the item."""
    ids: Bags
    """The item's other id inputs, as in the last training row that had it."""
    numeric: Array
    """The item's numeric inputs, from that same row."""
    listed: Array | None = None
    """With `data.items`, whether that file has the item. Its features then come from there."""

    @property
    def is_known(self) -> Array:
        """Whether each row is an item with features of its own, which can be recommended."""
        is_known = (self.counts > 0) | (False if self.listed is None else self.listed)
        is_known[UNKNOWN_ROW] = False
        return is_known

    @property
    def is_new(self) -> Array:
        """Whether each row is an item that `data.items` has, and no training row."""
        return self.is_known & (self.counts == 0)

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


@dataclass(frozen=True, eq=False)
class Catalog:
    """The items and histories of each column that a model can recommend."""

    items: dict[str, Items] = field(default_factory=dict)
    histories: dict[str, Histories] = field(default_factory=dict)
    latest: Latest | None = None
    """With `data.history`, the users' latest items among the training and validation rows."""
    inherited: Latest | None = None
    """The `latest` of a warm start's parent, which a restore needs to encode its rows again."""
    profiles: Profiles | None = None

    def update(self, other: Self) -> None:
        """Add another catalog's columns, which replace any of the same name."""
        self.items.update(other.items)
        self.histories.update(other.histories)

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the catalog as named arrays, one of which is a summary in JSON."""
        by_user = {column: each.column for column, each in self.histories.items()}
        sequences = {name: x for name in _SEQUENCES if (x := getattr(self, name))}
        summary: dict[str, Any] = {
            "items": list(self.items),
            "histories": by_user,
            "sequences": list(sequences),
        }
        summary["listed"] = [name for name, items in self.items.items() if items.listed is not None]
        arrays: dict[str, Array] = {}
        for column, (counts, ids, numeric, listed) in self.items.items():
            parts = {"counts": counts, "numeric": numeric, "listed": listed, **ids._asdict()}
            arrays |= {f"{column}/{name}": x for name, x in parts.items() if x is not None}
        # No column's name is empty, so no column's arrays have these names.
        for name, latest in sequences.items():
            parts = vars(latest.users) | {x: getattr(latest, x) for x in Latest._fields[1:]}
            arrays |= {f"/{name}_{part}": array for part, array in parts.items()}
        if profiles := self.profiles:
            summary["profiles"] = profiles.columns
            parts = vars(profiles.users) | profiles.ids._asdict() | {"numeric": profiles.numeric}
            arrays |= {f"/profiles_{part}": array for part, array in parts.items()}
        for column, (_, users, starts, rows) in self.histories.items():
            parts = {"text": users.text, "offsets": users.offsets, "starts": starts, "rows": rows}
            arrays |= {f"{column}/{name}": array for name, array in parts.items()}
        return {"summary": np.frombuffer(json.dumps(summary).encode(), np.uint8), **arrays}

    @classmethod
    def from_arrays(cls, read: Callable[[str], Array], histories: bool = True) -> Self:
        """Load what `to_arrays` returned, with or without all that is about users.

        `read` gives an array by its name.
        """
        summary, catalog = json.loads(read("summary").tobytes()), cls()
        for column in summary["items"]:
            ids = Bags(*(read(f"{column}/{name}") for name in Bags._fields))
            listed = read(f"{column}/listed") if column in summary.get("listed", ()) else None
            counts, numeric = read(f"{column}/counts"), read(f"{column}/numeric")
            catalog.items[column] = Items(counts, ids, numeric, listed)
        if not histories:
            return catalog
        for column, user in summary["histories"].items():
            users = Vocabulary(read(f"{column}/text"), read(f"{column}/offsets"))
            starts, rows = read(f"{column}/starts"), read(f"{column}/rows")
            catalog.histories[column] = Histories(user, users, starts, rows)

        def parts(name: str, *fields: str) -> list[Array]:
            return [read(f"/{name}_{each}") for each in fields]

        personal: dict[str, Any] = {
            name: Latest(
                Vocabulary(*parts(name, "text", "offsets")), *parts(name, *Latest._fields[1:])
            )
            for name in summary.get("sequences", ())
        }
        if "profiles" in summary:
            users, ids = (
                Vocabulary(*parts("profiles", "text", "offsets")),
                Bags(*parts("profiles", *Bags._fields)),
            )
            personal["profiles"] = Profiles(
                users, summary["profiles"], ids, read("/profiles_numeric")
            )
        return replace(catalog, **personal)
