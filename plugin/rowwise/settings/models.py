"""The model families' arguments, and the logical names and shapes of their variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

from rowwise.settings.checks import Check, NotNegative, Settings, whole
from rowwise.settings.optimizers import Shape

Task = Literal["regression", "binary"]
TablePart = Literal["embeddings", "bias"]


@dataclass(frozen=True, kw_only=True)
class Family(Settings):
    table_parts: ClassVar[tuple[TablePart, ...]] = ("embeddings",)
    needs_equal_widths: ClassVar[bool] = False

    embedding_l2: NotNegative = 0.0

    def table_stddev(self, width: int) -> float:
        """The σ of the truncated normal from which embeddings start."""
        return width**-0.5

    def dense_shapes(self, embedded: int, numeric: int) -> dict[str, Shape]:
        """By `<layer>/<weight>`, given the summed width of the features and the numeric count."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Factorization(Family):
    table_parts: ClassVar[tuple[TablePart, ...]] = ("embeddings", "bias")
    needs_equal_widths: ClassVar[bool] = True

    def table_stddev(self, width: int) -> float:
        # The rows' products are the score, and a row that is seldom looked up keeps its noise.
        return 0.25 * width**-0.5

    def dense_shapes(self, embedded: int, numeric: int) -> dict[str, Shape]:
        linear: dict[str, Shape] = {"numeric/kernel": (numeric, 1)} if numeric else {}
        return {**linear, "output/bias": (1,)}


_WIDTHS = Check(
    "a list of whole numbers above 0, such as [256, 128]",
    lambda x: isinstance(x, list | tuple) and all(map(whole(1).holds, x)),
)


@dataclass(frozen=True, kw_only=True)
class Mlp(Family):
    hidden_units: Annotated[Sequence[int], _WIDTHS] = (64, 32)

    def dense_shapes(self, embedded: int, numeric: int) -> dict[str, Shape]:
        layers = {f"hidden_{index}": units for index, units in enumerate(self.hidden_units)}
        shapes: dict[str, Shape] = {}
        inputs = embedded + numeric
        for layer, units in {**layers, "output": 1}.items():
            shapes |= {f"{layer}/kernel": (inputs, units), f"{layer}/bias": (units,)}
            inputs = units
        return shapes


FAMILIES: Mapping[str, type[Family]] = {"factorization": Factorization, "mlp": Mlp}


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

    family: Family
    task: Task
    tables: Mapping[str, Table]
    features: Mapping[str, str]
    """The table of each id column, in the order of the model's inputs."""
    numeric: int

    def table_variables(self) -> list[TableVariable]:
        return [
            TableVariable(name, part, (table.rows, table.width if part == "embeddings" else 1))
            for name, table in sorted(self.tables.items())
            for part in self.family.table_parts
        ]

    @property
    def embedded_width(self) -> int:
        return sum(self.tables[table].width for table in self.features.values())

    def dense_shapes(self) -> dict[str, Shape]:
        shapes = self.family.dense_shapes(self.embedded_width, self.numeric)
        return {f"dense/{name}": shape for name, shape in shapes.items()}

    def shapes(self) -> dict[str, Shape]:
        """Every variable, by its logical name."""
        tables = {variable.path: variable.shape for variable in self.table_variables()}
        return tables | self.dense_shapes()
