"""Rows in the form that a model takes, and the lookup of their embeddings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rowwise.arrays import Array, spans, starts_of
from rowwise.encoding.bags import Bags


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """The ids and numeric inputs of some rows, as `Encoder.encode` returns them."""

    ids: Array | Bags
    """Each id's row in its table, as bags or as an array of shape (rows, inputs)."""
    numeric: Array
    """The transformed numbers, of shape (rows, numeric inputs)."""

    def __len__(self) -> int:
        return len(self.numeric)

    @cached_property
    def bags(self) -> Bags:
        """The ids as bags, even if each input has just one."""
        return self.ids if isinstance(self.ids, Bags) else Bags.of(self.ids)

    def take(self, rows: Array) -> "EncodedRows":
        """Return some of the rows, in a time that does not depend on how many others there are."""
        ids, weights, lengths = self.bags
        positions = spans(self._starts[rows], lengths := lengths[rows])
        return EncodedRows(Bags(ids[positions], weights[positions], lengths), self.numeric[rows])

    def look_up(self, table: Array, index: int, rows: Array | slice) -> Array:
        """Return the embeddings of input `index` for the chosen rows, with each bag summed."""
        if not isinstance(self.ids, Bags):
            return table[self.ids[rows, index]]
        lengths = self.ids.lengths[rows, index]
        positions = spans(self._starts[rows, index], lengths)
        sums = np.zeros((len(lengths), table.shape[1]), np.float32)
        row_of_id = np.repeat(np.arange(len(lengths)), lengths)
        np.add.at(
            sums, row_of_id, table[self.ids.ids[positions]] * self.ids.weights[positions, None]
        )
        return sums

    @cached_property
    def _starts(self) -> Array:
        return starts_of(self.bags.lengths)
