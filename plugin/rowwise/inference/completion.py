"""Encodes a request's rows, and fills in what they leave out from what the model has stored."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import BadRows, Encoder
from rowwise.encoding.frames import Row
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.signature import HISTORY
from rowwise.inference.catalog import Catalog
from rowwise.inference.users import row_of_user
from rowwise.settings.faults import Fault


def history_in(row: Row) -> Any:
    """Return the ids in a row's `history`, a list or a text such as `a|b`, unless it is blank."""
    given = row.get(HISTORY)
    if isinstance(given, str):
        return re.split("[|\t]", given) if given.strip() else None
    return None if isinstance(given, float) and math.isnan(given) else given


class Completer:
    """Gives rows the item's features, and the user's features and history, that they lack.

    A column that a row has, even as null, is taken as it is. Only a blank `history` counts as
    absent.
    """

    def __init__(self, encoder: Encoder, catalog: Catalog) -> None:
        self._encoder, self._catalog, roles = encoder, catalog, encoder.roles
        self._user, self._item = (roles.user or "", roles.item) if roles else ("", "")
        self._items = catalog.items.get(self._item)
        self._of_item = list(roles.item_features) if roles and self._items else []
        self._of_user = catalog.profiles.columns if catalog.profiles else []
        optional = encoder.columns_of([*self._of_item, *self._of_user])
        self._blanks = dict.fromkeys(optional + [HISTORY] * bool(encoder.history))

    def encode(self, rows: Sequence[Row]) -> EncodedRows:
        """Return the rows' inputs, or raise `BadRows`."""
        if not self._blanks:
            return EncodedRows(*self._encoder.encode(rows))
        encoder, filled = self._encoder, [self._with_blanks(*each) for each in enumerate(rows)]
        encoded = EncodedRows(*encoder.encode(filled))
        if self._of_item:
            item_rows = np.array(
                [encoder.row_of(self._item, x[self._item]) or 0 for x in rows], int
            )
            known = np.where(self._is_item[item_rows], item_rows, 0)
            encoded = self._filled(encoded, rows, self._of_item, known, self._item_features.take)
        if profiles := self._catalog.profiles:
            users = self.users(filled, profiles.users)
            encoded = self._filled(encoded, rows, self._of_user, users, self._user_features.take)
        if latest := self._catalog.latest:
            lacking = np.flatnonzero([row[HISTORY] is None for row in filled])
            stored = latest.bags(self.users(filled, latest.users)[lacking], encoder.history)
            bags = encoded.bags.replaced(lacking, encoder.positions_of([HISTORY])[0], stored)
            encoded = EncodedRows(bags, encoded.numeric)
        return encoded

    def lacks_history(self, rows: Sequence[Row]) -> bool:
        """Return whether some row needs its user's latest items, and the model has none stored."""
        is_lost = self._encoder.history and not self._catalog.latest
        return bool(is_lost) and any(history_in(row) is None for row in rows)

    def users(self, rows: Sequence[Row], among: Vocabulary, column: str | None = None) -> Array:
        """Return each row's user as a row of `among`. `column` is for a spec that names none."""
        column, found = column or self._user, np.empty(len(rows), int)
        known = self._encoder.known_in(column) if column in self._encoder.features else None
        for index, row in enumerate(rows):
            try:
                found[index] = row_of_user(among, row.get(column), known)
            except ValueError as error:
                raise BadRows([Fault((index, column), str(error))]) from None
        return found

    def _with_blanks(self, index: int, row: Row) -> Row:
        if not self._encoder.history:
            return {**self._blanks, **row}
        if (history := history_in(row)) is None and self._user not in row:
            detail = f"Add {self._user!r} to the row, or a {HISTORY!r} of item ids, oldest first."
            raise BadRows([Fault((index, self._user), detail)])
        return {**self._blanks, self._user: None, **row, HISTORY: history}

    def _filled(
        self,
        encoded: EncodedRows,
        rows: Sequence[Row],
        columns: Sequence[str],
        keys: Array,
        take: Callable[[Array], EncodedRows],
    ) -> EncodedRows:
        """Fill in those of `columns` that a row lacks, from the stored row that its key gives."""
        bags, numeric, stored_at = (
            encoded.bags,
            encoded.numeric.copy(),
            self._encoder.positions_of(columns),
        )
        for column in columns:
            lacking = np.flatnonzero(keys * [column not in row for row in rows])
            at, stored = self._encoder.positions_of([column]), take(keys[lacking])
            of_ids, of_numbers = (
                [among.index(x) for x in own] for own, among in zip(at, stored_at, strict=True)
            )
            bags = bags.replaced(lacking, at[0], stored.bags.take(np.arange(len(lacking)), of_ids))
            numeric[np.ix_(lacking, np.array(at[1], int))] = stored.numeric[:, of_numbers]
        return EncodedRows(
            bags if self._encoder.multi else bags.ids.reshape(bags.lengths.shape), numeric
        )

    @cached_property
    def _is_item(self) -> Array:
        assert self._items
        return self._items.is_known

    @cached_property
    def _item_features(self) -> EncodedRows:
        assert self._items
        return self._items.features

    @cached_property
    def _user_features(self) -> EncodedRows:
        assert self._catalog.profiles
        return EncodedRows(*self._catalog.profiles[2:])
