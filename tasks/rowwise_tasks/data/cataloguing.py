"""Builds a model's catalog: the items that it can recommend, and those that each user has had."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array, distinct
from rowwise.encoding.bags import Bags, inputs_of
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.families.signature import HISTORY
from rowwise.inference.catalog import Catalog, Items
from rowwise.inference.users import Histories, Latest, Profiles
from rowwise_tasks.data import ids
from rowwise_tasks.data.encoded_columns import encoded_column, features_of, user_ids
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.spec.data import Data

MOST_ROWS_UNASKED = 10_000_000
"""The most training rows for which a job keeps histories without naming a user and an item.
Histories take memory for each row."""
_FEWEST_TO_MERGE = 1 << 22


class Inheritance(NamedTuple):
    """The catalog of a warm start's parent, and where its rows are in the grown tables."""

    catalog: Catalog
    moved: dict[str, Array]
    """For each table, the new row of each of the parent's rows."""

    @classmethod
    def of(cls, parent: Encoder, catalog: Catalog, grown: Encoder) -> Self:
        """Pair a parent's catalog with the row mapping from its encoder to the `grown` one."""
        tables = parent.vocabularies.items()
        return cls(catalog, {t: ids.moved_rows(x, grown.vocabularies[t]) for t, x in tables})

    def latest(self, grown: Encoder) -> Latest | None:
        """Return the latest items of the parent's users, as rows of the grown table."""
        if not (latest := self.catalog.latest):
            return None
        return latest._replace(rows=self.moved[grown.features[HISTORY]][latest.rows])


def likely_columns(encoder: Encoder) -> list[str]:
    """Return the columns that a model is likely to be asked to rank.

    That is its item column if it names one, and otherwise the two columns with the most ids.
    """
    if encoder.roles:
        return [encoder.roles.item]
    largest = sorted(encoder.single_valued, key=lambda column: len(encoder.known_in(column)))[-2:]
    return sorted(largest) if len(largest) == 2 else []


def columns_to_keep(encoder: Encoder, rows: int, parent: Catalog | None) -> list[str]:
    """Return the columns whose items and histories are stored with the model.

    Those of other columns are read from the training files when they are asked for. A warm start
    keeps the columns that its parent kept, because the parent's files may be gone.
    """
    if encoder.roles:
        return likely_columns(encoder)
    if rows > MOST_ROWS_UNASKED or (parent is None and len(encoder.single_valued) != 2):
        return []
    return list(parent.histories) if parent and parent.histories else likely_columns(encoder)


def catalog_of(
    data: Data,
    splits: Splits,
    encoder: Encoder,
    parent: Inheritance | None = None,
    progress: Progress = no_progress,
) -> Catalog:
    """Build a model's catalog from its training rows and, in a warm start, its parent's catalog."""
    train, sides = splits.train, splits.side_files
    catalog = Catalog(
        profiles=_profiles(sides["users"], data, encoder) if "users" in sides else None
    )
    for column in columns_to_keep(encoder, len(train), parent.catalog if parent else None):
        items = _items(train, sides.get("items"), encoder, column, respell=bool(parent))
        catalog.items[column] = _with_earlier(items, encoder, column, parent) if parent else items
        catalog.histories[column] = histories_of(
            splits.unsampled, encoder, column, parent, progress
        )
    return catalog


def histories_of(
    train: Parsed,
    encoder: Encoder,
    column: str,
    parent: Inheritance | None = None,
    progress: Progress = no_progress,
) -> Histories:
    """Return the distinct items of `column` that each user had, including those in `parent`."""
    earlier = parent.catalog.histories.get(column) if parent else None
    # If no user is named, the column with the most ids may be another by now.
    user = earlier.column if earlier and not encoder.roles else encoder.roles_for(column).user
    assert user
    users, parts = ids.vocabulary_of(user_ids(train, user, encoder)), [np.empty(0, np.int64)]
    if parent and earlier and earlier.column == user:
        users = ids.grown(earlier.users, users)
        owners = np.repeat(ids.moved_rows(earlier.users, users), np.diff(earlier.starts))
        parts = [_packed(owners, parent.moved[encoder.features[column]][earlier.rows])]
    done = 0
    for (_, owners), items in zip(
        ids.rows_by_piece(users, user_ids(train, user, encoder), respell=True),
        encoded_column(train, column, encoder, respell=True),
        strict=True,
    ):
        parts.append(_packed(owners, items))
        if sum(map(len, parts[1:])) > max(len(parts[0]), _FEWEST_TO_MERGE):
            parts = [distinct(np.concatenate(parts))]
        progress("listing what each user had", (done := done + len(items)) / len(train))
    pairs = distinct(np.concatenate(parts))
    starts = np.searchsorted(pairs, np.arange(users.rows + 1, dtype=np.int64) << 32)
    return Histories(user, users, starts, pairs.astype(np.int32))  # The cast keeps the low half.


def _packed(users: Array, items: Array) -> Array:
    """Pack each pair of known rows into one int64, with the user in the high half."""
    is_known = (users != UNKNOWN_ROW) & (items != UNKNOWN_ROW)
    return users[is_known].astype(np.int64) << 32 | items[is_known]


def bare_items(counts: Array) -> Items:
    """Return items that have these counts and no features."""
    nothing = np.empty((len(counts), 0), np.int32)
    return Items(counts, Bags.of(nothing), nothing.astype(np.float32))


def _items(
    train: Parsed, side_file: Parsed | None, encoder: Encoder, column: str, respell: bool
) -> Items:
    """Count each item's training rows, and take its features from the side file or its last row."""
    rows, names = encoder.known_in(column).rows, encoder.roles_for(column).item_features
    counts, last = np.zeros(rows, np.int64), np.full(rows, -1)
    _note_rows(encoded_column(train, column, encoder, respell), counts, last)
    if side_file:
        in_file = encoded_column(side_file, column, encoder, True, "user")
        _note_rows(in_file, np.zeros_like(counts), last := np.full(rows, -1))
    last[UNKNOWN_ROW], listed = -1, last >= 0 if side_file else None
    if not names:
        return bare_items(counts)._replace(listed=listed)
    features = features_of(side_file or train, encoder, names, last, bool(side_file))
    return Items(counts, features.bags, features.numeric, listed)


def _note_rows(pieces: Iterable[Array], counts: Array, last: Array) -> None:
    """Count how often each table row comes in the pieces, and note where it comes last."""
    start = 0
    for rows in pieces:
        np.add.at(counts, rows, 1)
        np.maximum.at(last, rows, np.arange(start, start := start + len(rows)))


def _profiles(side_file: Parsed, data: Data, encoder: Encoder) -> Profiles:
    column, names = data.joins["users"]
    keys = pa.chunked_array(list(user_ids(side_file, column, encoder, "user")), pa.string())
    places = np.full((users := ids.vocabulary_of(keys.chunks)).rows, -1)
    places[ids.rows_in(users, keys, respell=False)] = np.arange(len(keys))
    features = features_of(side_file, encoder, names, places, is_side_file=True)
    return Profiles(users, names, features.bags, features.numeric)


def _with_earlier(items: Items, encoder: Encoder, column: str, parent: Inheritance) -> Items:
    """Merge in the parent's items. An item that the new rows lack keeps its old features."""
    moved, counts = parent.moved[encoder.features[column]], items.counts.copy()
    earlier = parent.catalog.items.get(column)
    if earlier is None:
        if not encoder.shares_table(column):
            counts[moved[1:]] += 1  # So that the parent's items can still be recommended.
        return items._replace(counts=counts)
    counts[moved] += earlier.counts
    tables = list(inputs_of(encoder.features, encoder.multi).values())
    described = encoder.sides(encoder.roles_for(column))[1].features[1:]
    inputs = np.repeat(np.tile(described, len(moved)), earlier.ids.lengths.ravel())
    renumbered = earlier.ids._replace(ids=earlier.ids.ids.copy())
    for index in described:
        own = inputs == index
        renumbered.ids[own] = parent.moved[tables[index]][renumbered.ids[own]]
    chosen, is_absent = np.arange(len(counts)), ~items.is_known[moved]
    chosen[moved[is_absent]] = len(counts) + np.flatnonzero(is_absent)
    bags = Bags.stacked([items.ids, renumbered]).take(chosen)
    return Items(
        counts, bags, np.concatenate([items.numeric, earlier.numeric])[chosen], items.listed
    )
