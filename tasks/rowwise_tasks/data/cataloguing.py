"""Builds a model's catalog: the items that it can recommend, and those that each user has had."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array, distinct
from rowwise.encoding.bags import Bags, inputs_of
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.numbering import Numbering
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.inference.catalog import Catalog, Histories, Items
from rowwise_tasks.data import cells, ids
from rowwise_tasks.data.encoding import encoded_column, raw_column
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, no_progress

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
    train: Parsed,
    examples: ExampleFile,
    encoder: Encoder,
    parent: Inheritance | None = None,
    progress: Progress = no_progress,
) -> Catalog:
    """Build a model's catalog from its training rows and, in a warm start, its parent's catalog."""
    catalog = Catalog()
    for column in columns_to_keep(encoder, len(train), parent.catalog if parent else None):
        items = _items(train, examples, encoder, column, respell=bool(parent))
        catalog.items[column] = _with_earlier(items, encoder, column, parent) if parent else items
        catalog.histories[column] = histories_of(train, encoder, column, parent, progress)
    return catalog


def user_ids(rows: Parsed, column: str, encoder: Encoder) -> Iterator[pa.Array]:
    """Yield a column's ids in pieces, spelled as in histories: integers have no leading zeros."""
    known = encoder.known_in(column)
    for piece in raw_column(rows, column, encoder):
        if isinstance(known, Numbering) and known.kind == "integer":
            piece = cells.integers(piece, len(known.seen)).cast(pa.string()).fill_null("")
        yield piece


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
    train: Parsed, examples: ExampleFile, encoder: Encoder, column: str, respell: bool
) -> Items:
    """Count each item's training rows, and take its features from the last of them."""
    rows, side = encoder.known_in(column).rows, encoder.sides(encoder.roles_for(column))[1]
    counts, last, start = np.zeros(rows, np.int64), np.zeros(rows, np.int64), 0
    for item_rows in encoded_column(train, column, encoder, respell):
        np.add.at(counts, item_rows, 1)
        np.maximum.at(last, item_rows, np.arange(start, start := start + len(item_rows)))
    if not side.features[1:] and not side.numeric:
        return bare_items(counts)
    wanted, places = np.unique(last, return_inverse=True)
    bags, numeric = examples.pick(wanted)
    return Items(
        counts, bags.take(places, side.features[1:]), numeric[places][:, list(side.numeric)]
    )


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
    chosen, is_absent = np.arange(len(counts)), items.counts[moved] == 0
    chosen[moved[is_absent]] = len(counts) + np.flatnonzero(is_absent)
    bags = Bags.stacked([items.ids, renumbered]).take(chosen)
    return Items(counts, bags, np.concatenate([items.numeric, earlier.numeric])[chosen])
