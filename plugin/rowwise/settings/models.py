"""The logical names and shapes of a model's variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rowwise.families.base import Inputs, ModelFamily, Tensor, Weights
from rowwise.settings.optimizers import Shape

Task = Literal["regression", "binary"]
TablePart = Literal["embeddings", "bias"]


class Table(NamedTuple):
    rows: int
    width: int


class TableVariable(NamedTuple):
    table: str
    part: TablePart
    shape: Shape

    @property
    def path(self) -> str:
        return f"tables/{self.table}/{self.part}"


@dataclass(frozen=True)
class Architecture:
    """All that decides a model's variables."""

    family: ModelFamily
    task: Task
    tables: Mapping[str, Table]
    features: Mapping[str, str]
    """The table of each of the model's inputs, in order. A sequence gives one for each place."""
    numeric: int

    @property
    def table_parts(self) -> tuple[TablePart, ...]:
        return ("embeddings", "bias") if self.family.has_biases else ("embeddings",)

    def table_variables(self) -> list[TableVariable]:
        return [
            TableVariable(name, part, (table.rows, table.width if part == "embeddings" else 1))
            for name, table in sorted(self.tables.items())
            for part in self.table_parts
        ]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.tables[table].width for table in self.features.values())

    @property
    def embedded_width(self) -> int:
        return sum(self.widths)

    def dense_shapes(self) -> dict[str, Shape]:
        shapes = self.family.variables(self.widths, self.numeric) if self.widths else {}
        return {f"dense/{name}": tuple(shape) for name, shape in shapes.items()}

    def shapes(self) -> dict[str, Shape]:
        """Every variable, by its logical name."""
        tables = {variable.path: variable.shape for variable in self.table_variables()}
        return tables | self.dense_shapes()

    def score(self, ops: Any, dense: Weights, **inputs: Any) -> Tensor:
        """One for each example, from the dense variables by logical name and from `Inputs`."""
        weights = {path.removeprefix("dense/"): value for path, value in dense.items()}
        return self.family.score(ops, weights, Inputs(widths=self.widths, **inputs))[:, 0]
