"""Which tables share one variable, so that a step gathers and scatters once for all of them."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from rowwise.families.architecture import MAX_ROWS, Architecture, TablePart, TableVariable
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True)
class Stack:
    """Tables of one width and one owner, laid end to end."""

    owner: str
    members: tuple[TableVariable, ...]

    @property
    def part(self) -> TablePart:
        return self.members[0].part

    @property
    def shape(self) -> Shape:
        return sum(member.shape[0] for member in self.members), self.members[0].shape[1]

    def spans(self) -> dict[TableVariable, slice]:
        """The rows of the stack that each member takes."""
        ends = accumulate(member.shape[0] for member in self.members)
        return {m: slice(end - m.shape[0], end) for m, end in zip(self.members, ends, strict=True)}


def plan_stacks(architecture: Architecture, layout: OptimizerLayout) -> list[Stack]:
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
    """The features that read one stack."""

    features: tuple[int, ...]
    first_rows: tuple[int, ...]
    stack_rows: int


def reader_of(stack: Stack, architecture: Architecture) -> Reader:
    starts = {member.table: span.start for member, span in stack.spans().items()}
    tables = list(architecture.features.values())
    features = tuple(index for index, table in enumerate(tables) if table in starts)
    return Reader(features, tuple(starts[tables[index]] for index in features), stack.shape[0])
