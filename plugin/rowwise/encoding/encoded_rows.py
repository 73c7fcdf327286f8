"""Rows as a model takes them, and their activations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rowwise.arrays import Array, spans, starts_of
from rowwise.encoding.bags import Bags


@dataclass(frozen=True, eq=False)
class EncodedRows:
    ids: Array | Bags
    """Bags, or else (rows, inputs): each id's row in its table."""
    numeric: Array

    def __len__(self) -> int:
        return len(self.numeric)

    def look_up(self, table: Array, index: int, rows: Array | slice) -> Array:
        """These rows' activations for one of the inputs."""
        if not isinstance(self.ids, Bags):
            return table[self.ids[rows, index]]
        lengths = self.ids.lengths[rows, index]
        places = spans(self._starts[rows, index], lengths)
        sums = np.zeros((len(lengths), table.shape[1]), np.float32)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        np.add.at(sums, owners, table[self.ids.ids[places]] * self.ids.weights[places, None])
        return sums

    @cached_property
    def _starts(self) -> Array:
        assert isinstance(self.ids, Bags)
        return starts_of(self.ids.lengths)
