"""The variable that holds one embedding table, or several of the same width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import ops

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.settings.tables import TableConfig

_MAX_STACKED_ROWS = 2**31 - 1
"""A table's offset is added to its ids, which may have only 32 bits."""


class StackLayer(keras.Layer):
    """The layer that owns the variable `<name>/embeddings`, with its tables' rows in order.

    It takes the name of its table if it has only one, and is otherwise `stack_<width>`.
    """

    def __init__(self, tables: Sequence[TableConfig], **kwargs: Any) -> None:
        width, names = tables[0].embedding_dim, [table.name for table in tables]
        super().__init__(name=f"stack_{width}" if len(tables) > 1 else names[0], **kwargs)
        *firsts, rows = accumulate((table.vocabulary_size for table in tables), initial=0)
        if len(tables) > 1 and rows > _MAX_STACKED_ROWS:
            raise ValueError(
                f"The tables of width {width} have {rows:,} rows together, and a stack holds at "
                f"most {_MAX_STACKED_ROWS:,}. Divide them among several layers."
            )
        self.tables, self.table_names, self.first_rows = tuple(tables), tuple(names), tuple(firsts)
        self._shape = rows, width

    def build(self, input_shape: Any = None) -> None:
        default_stddev = 1 / math.sqrt(self._shape[1])
        initializers = [
            keras.initializers.get(
                table.initializer or keras.initializers.TruncatedNormal(stddev=default_stddev)
            )
            for table in self.tables
        ]

        def each_table(shape: Any, dtype: Any = None) -> Tensor:
            pairs = zip(initializers, self.tables, strict=True)
            return backend.join(
                [make((t.vocabulary_size, shape[1]), dtype=dtype) for make, t in pairs]
            )

        self.embeddings = self.add_weight(
            name="embeddings",
            shape=self._shape,
            initializer=each_table if len(self.tables) > 1 else initializers[0],
            autocast=False,  # Casting would copy the whole table each step.
        )
        # An optimizer then knows that a dense gradient is worth a warning.
        self.embeddings.is_row_sparse = True
        if len(self.tables) > 1:
            self.embeddings.stacked_tables = self.table_names

    def get_table(self, name: str) -> "Variable | StackedTable":
        """Return the variable if this is its only table, and otherwise the table's part of it."""
        if len(self.tables) == 1:
            return self.embeddings
        first = self.first_rows[index := self.table_names.index(name)]
        return StackedTable(
            name, self.embeddings, slice(first, first + self.tables[index].vocabulary_size)
        )


@dataclass(frozen=True, eq=False)
class StackedTable:
    """One table's rows in a stack. You can read and assign them, but they are not a variable."""

    name: str
    stack: Variable
    """The variable that holds the rows."""
    rows: slice
    """The table's rows in that variable, and in its slots."""

    @property
    def shape(self) -> tuple[int, int]:
        """The table's vocabulary size and width."""
        return self.rows.stop - self.rows.start, self.stack.shape[1]

    @property
    def dtype(self) -> str:
        """The type of the weights."""
        return self.stack.dtype

    @property
    def value(self) -> Tensor:
        """The table's weights, as a tensor."""
        return self.stack[self.rows]

    def numpy(self) -> Array:
        """Return a copy of the table's weights."""
        return np.array(ops.convert_to_numpy(self.value))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def assign(self, value: Any) -> None:
        """Replace the table's weights, and leave the other tables as they are."""
        rows = value.value if isinstance(value, StackedTable) else value
        rows = ops.convert_to_tensor(rows, self.dtype)
        if tuple(rows.shape) != self.shape:
            raise ValueError(
                f"The table {self.name!r} has the shape {self.shape}, not {tuple(rows.shape)}."
            )
        stack = self.stack
        stack.assign(ops.concatenate([stack[: self.rows.start], rows, stack[self.rows.stop :]]))
