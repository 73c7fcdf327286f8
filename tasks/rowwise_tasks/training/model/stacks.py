"""Stacks tables into shared variables, so that one gather and one scatter serve them all."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from rowwise.families.architecture import MAX_ROWS, Architecture, TablePart, TableVariable
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True)
class Stack:
    """Tables of one width and one optimizer, laid end to end in one variable."""

    owner: str
    members: tuple[TableVariable, ...]

    @property
    def part(self) -> TablePart:
        """Whether the stack holds embeddings or biases."""
        return self.members[0].part

    @property
    def shape(self) -> Shape:
        """The members' total rows, and their width."""
        return sum(member.shape[0] for member in self.members), self.members[0].shape[1]

    def spans(self) -> dict[TableVariable, slice]:
        """Return the rows of the stack that each member takes."""
        ends = accumulate(member.shape[0] for member in self.members)
        return {m: slice(end - m.shape[0], end) for m, end in zip(self.members, ends, strict=True)}


def plan_stacks(architecture: Architecture, layout: OptimizerLayout) -> list[Stack]:
    """Group a model's tables into as few stacks as possible.

    A table stays alone if its optimizer makes one row's update depend on other rows.
    """
    groups: list[list[TableVariable]] = []
    filling: dict[tuple[str, TablePart, int], list[TableVariable]] = {}
    for variable in architecture.table_variables():
        owner = layout.owners[variable.path]
        key = owner, variable.part, variable.shape[1]
        group = filling.get(key, [])
        rows = sum(member.shape[0] for member in (*group, variable))
        if not group or rows > MAX_ROWS or not layout.optimizers[owner].local_to_row:
            group = filling[key] = []
            groups.append(group)
        group.append(variable)
    return [Stack(layout.owners[group[0].path], tuple(group)) for group in groups]


class Reader(NamedTuple):
    """The features that read one stack.

    Attributes:
        features: Their positions among the model's id inputs.
        first_rows: The row of the stack at which each one's table begins.
        stack_rows: The stack's row count.
    """

    features: tuple[int, ...]
    first_rows: tuple[int, ...]
    stack_rows: int


def reader_of(stack: Stack, architecture: Architecture) -> Reader:
    """Return the features that read a stack, and where their tables begin in it."""
    starts = {member.table: span.start for member, span in stack.spans().items()}
    tables = architecture.lookups
    features = tuple(index for index, table in enumerate(tables) if table in starts)
    return Reader(features, tuple(starts[tables[index]] for index in features), stack.shape[0])
