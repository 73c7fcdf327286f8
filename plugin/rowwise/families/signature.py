"""The names and sizes of a model's inputs and labels."""

from typing import NamedTuple

HISTORY = "history"
"""The name of the sequence that `data.history` makes. Its latest item comes first."""


class IdColumn(NamedTuple):
    """An id column, as a model sees it once its rows are looked up."""

    name: str
    width: int
    """The `embedding_dim` of its table."""
    length: int = 0
    """Its `max_sequence_length`, or 0 if it has one vector for each example."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example's embeddings."""
        return (self.length, self.width) if self.length else (self.width,)


class NumericColumn(NamedTuple):
    """A numeric column, and how many inputs its transform makes of it."""

    name: str
    width: int


class Signature(NamedTuple):
    """A model's columns, in the order in which their values lie in `Inputs`, and its labels."""

    ids: tuple[IdColumn, ...]
    numbers: tuple[NumericColumn, ...] = ()
    labels: tuple[str, ...] = ("label",)
    """The name of each score. A model with `data.label` has just one, named `label`."""
    item: str | None = None
    """The column of item ids, if the spec names one."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of each id input. A sequence has one input for each position."""
        return tuple(column.width for column in self.ids for _ in range(column.length or 1))

    @property
    def numeric(self) -> int:
        """The number of numeric inputs."""
        return sum(column.width for column in self.numbers)
