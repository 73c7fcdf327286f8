"""Which tables share one variable, so that a step gathers and scatters once for all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from rowwise.settings.models import Architecture, TablePart, TableVariable
from rowwise.settings.optimizers import OptimizerSettings, Shape

# Ids are int32, and the one past the last row marks padding.
MAX_ROWS = 2**31 - 2


@dataclass(frozen=True)
class Layout:
    """Which optimizer owns each variable."""

    optimizers: Mapping[str, OptimizerSettings]
    owners: Mapping[str, str]
    """The optimizer's name for each logical variable name."""
    rates: Mapping[str, Any] = field(default_factory=dict)
    """For some optimizers, a Keras schedule in place of the learning rate."""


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


def plan_stacks(architecture: Architecture, layout: Layout) -> list[Stack]:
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
