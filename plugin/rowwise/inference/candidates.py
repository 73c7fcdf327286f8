"""Converts between the raw ids of the items that can be listed and their table rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.spelling import spellings
from rowwise.inference.options import BadOption, as_list


class Candidates(NamedTuple):
    """Some items that a request names."""

    rows: Array
    """The table rows of the ids that the model knows, sorted."""
    texts: list[str]
    """The id of each of those rows."""
    unknown: int
    """How many of the given ids the model cannot recommend."""


class ItemIds:
    """The ids of one column. `rows` are the sorted table rows that may be listed."""

    def __init__(self, encoder: Encoder, column: str, rows: Array) -> None:
        self._encoder, self._column, self._rows = encoder, column, rows
        self._known = encoder.known_in(column)

    @property
    def is_hashed(self) -> bool:
        """Whether the model lacks the ids' texts."""
        return isinstance(self._known, Numbering) and self._known.kind == "hash"

    def texts(self, rows: Array) -> list[str]:
        """Return the ids of some table rows."""
        if isinstance(known := self._known, Numbering):
            return [str(row - 1) for row in rows.tolist()]
        return [known[row - 1].decode(errors="surrogatepass") for row in rows.tolist()]

    def rows_of(self, given: Iterable[Any], *option: str | int) -> Array:
        """Return each id's table row, or 0 if it cannot be listed. `option` is their path."""
        rows = []
        for index, value in enumerate(as_list(given, *option)):
            try:
                rows.append(self._encoder.row_of(self._column, value) or 0)
            except ValueError as error:
                raise BadOption((*option, index), str(error)) from None
        found = np.array(rows, np.int32)
        first, last = (np.searchsorted(self._rows, found, side) for side in ("left", "right"))
        return found * (last > first)

    def among(self, given: Iterable[Any], *option: str | int) -> Candidates:
        """Return the given ids that can be listed, each once."""
        values = as_list(given, *option)
        rows = self.rows_of(values, *option)
        kept = np.flatnonzero(rows)
        texts = (
            [spellings(values[x])[0] for x in kept] if self.is_hashed else self.texts(rows[kept])
        )
        pairs = sorted(set(zip(rows[kept].tolist(), texts, strict=True)))
        distinct = np.array([row for row, _ in pairs], np.int32)
        return Candidates(distinct, [text for _, text in pairs], len(rows) - len(kept))
