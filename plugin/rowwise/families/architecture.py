"""The logical names and shapes of a model's variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from rowwise.families.base import Inputs, ModelFamily, Outputs, Side, Tensor, Tower, Weights
from rowwise.families.signature import IdColumn, NumericColumn, Signature
from rowwise.families.softmax import Sampling
from rowwise.families.tasks import Task
from rowwise.settings.optimizers import Shape

TablePart = Literal["embeddings", "bias"]
InputPart = TablePart | Literal["presence"]
STATE = "state/"
"""How the logical names of a family's state variables begin."""
MAX_ROWS = 2**31 - 2
"""The most rows in one variable. Ids are int32, and the one past the last row marks padding."""
UNKNOWN_ROW = 0
"""The row of each table that stands for any id which training never saw."""


class TableShape(NamedTuple):
    """A table's row count, including the unknown row, and its embedding width."""

    rows: int
    width: int


class TableVariable(NamedTuple):
    """One of a table's variables: its embeddings or its biases."""

    table: str
    part: TablePart
    shape: Shape

    @property
    def path(self) -> str:
        """The variable's logical name."""
        return f"tables/{self.table}/{self.part}"


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a model's variables and its forward pass.

    A variable's logical name, such as `tables/user/embeddings` or `dense/output/bias`, is the same
    on every backend and device.
    """

    family: ModelFamily
    task: Task
    tables: Mapping[str, TableShape]
    features: Mapping[str, str]
    """The table of each of the model's id inputs, in order. A sequence has one per position."""
    numeric: int
    """The number of numeric inputs."""
    sides: tuple[Side, Side] | None = None
    """The user's inputs and the item's, if the spec names those columns."""
    sequences: Mapping[str, int] = field(default_factory=dict)
    """The `max_sequence_length` of each column that is a sequence."""
    numbers: Mapping[str, int] = field(default_factory=dict)
    """How many of the numeric inputs each numeric column has, in order."""
    history: int = 0
    """The length of `data.history`, whose positions are the last of the id inputs."""
    sampling: Sampling = field(default_factory=Sampling)

    @cached_property
    def signature(self) -> Signature:
        """The names and sizes of the model's columns and labels."""
        ids = (
            IdColumn(name, self.tables[table].width, self.sequences.get(name, 0))
            for name, table in self.features.items()
            if "\0" not in name  # The later positions of a sequence.
        )
        numbers = self.numbers or {f"x{index}": 1 for index in range(self.numeric)}
        columns = tuple(NumericColumn(*each) for each in numbers.items())
        item = list(self.features)[self.sides[1].features[0]] if self.sides else None
        return Signature(tuple(ids), columns, self.task.labels, item)

    @property
    def described_history(self) -> int:
        """How many items of the history a step also looks up the features of."""
        return self.history if self.family.is_sequential else 0

    @property
    def samples_items(self) -> bool:
        """Whether a step takes the general softmax, and not the plain one over its batch."""
        return bool(self.sampling.uniform or self.sampling.masks_repeats or self.described_history)

    @cached_property
    def lookups(self) -> list[str]:
        """The table of each id input of a training step.

        The model's own come first. Then come the features of each item of a described history, and
        the id and features of each uniform negative. Their numeric inputs follow in the same way.
        """
        tables = list(self.features.values())
        item = [tables[index] for index in self.sides[1].features] if self.sides else []
        return tables + item[1:] * self.described_history + item * self.sampling.uniform

    @property
    def has_masks(self) -> bool:
        """Whether the forward pass needs to know which positions of a sequence have an id."""
        return self.family.needs_masks and bool(self.sequences)

    @property
    def input_parts(self) -> tuple[InputPart, ...]:
        """What is looked up for each id input. `presence` is a lookup in a table of ones."""
        return (*self.table_parts, "presence") if self.has_masks else self.table_parts

    @property
    def table_parts(self) -> tuple[TablePart, ...]:
        """The variables that each table has."""
        return ("embeddings", "bias") if self.family.has_biases else ("embeddings",)

    def table_variables(self) -> list[TableVariable]:
        """Return the variables of all tables, sorted by table."""
        return [
            TableVariable(name, part, (table.rows, table.width if part == "embeddings" else 1))
            for name, table in sorted(self.tables.items())
            for part in self.table_parts
        ]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The embedding width of each id input."""
        return tuple(self.tables[table].width for table in self.features.values())

    @property
    def embedded_width(self) -> int:
        """The width of all of an example's embeddings, side by side."""
        return sum(self.widths)

    def dense_shapes(self) -> dict[str, Shape]:
        """Return the shape of each variable that is not a table's, by logical name."""
        if not self.widths:
            return {}
        shapes = self.family.variables_for(self.signature)
        if self.family.needs_sides and self.sides:
            shapes |= self.family.tower_variables(self.widths, self.sides)
        state = self.family.state_variables(self.signature)
        groups = ("dense/", shapes), (STATE, state)
        return {prefix + name: tuple(x) for prefix, group in groups for name, x in group.items()}

    def shapes(self) -> dict[str, Shape]:
        """Return the shape of every variable, by logical name."""
        tables = {variable.path: variable.shape for variable in self.table_variables()}
        return tables | self.dense_shapes()

    def score(self, ops: Any, dense: Weights, **inputs: Any) -> Tensor:
        """Compute each example's score: a vector or, with several labels, a column for each.

        Args:
            ops: `keras.ops`.
            dense: The dense variables, by logical name.
            **inputs: The fields of `Inputs`, apart from `widths` and `signature`.
        """
        return self._forward(ops, dense, inputs).scores

    def outputs(self, ops: Any, dense: Weights, **inputs: Any) -> Outputs:
        """Run a training step's forward pass. In retrieval, its scores are the towers."""
        if self.task.ranks_items:
            return Outputs(self.towers(ops, dense, **inputs))
        scores, penalty, state = self._forward(ops, dense, inputs)
        by_path = {STATE + name: value for name, value in state.items()}
        return Outputs(ops.cast(scores, "float32"), penalty, by_path)

    def _forward(self, ops: Any, dense: Weights, inputs: dict[str, Any]) -> Outputs:
        if self.has_fixed_sides:
            user, item = self.towers(ops, dense, **inputs)
            products = ops.sum(user.vectors * item.vectors, axis=1)
            return Outputs(products + (user.offsets + item.offsets)[:, 0])
        given = Inputs(widths=self.widths, signature=self.signature, **inputs)
        outputs = Outputs(*self.family.forward(ops, _without_prefix(dense), given))
        return outputs if self.task.has_heads else outputs._replace(scores=outputs.scores[:, 0])

    @property
    def has_fixed_sides(self) -> bool:
        """Whether the model was trained with one particular division into user and item.

        Otherwise a factorization is a dot product however its inputs are divided.
        """
        return self.task.ranks_items or self.family.needs_sides

    def towers(
        self,
        ops: Any,
        dense: Weights,
        embeddings: Tensor,
        numeric: Tensor,
        bias: Tensor = None,
        key: Tensor = None,
        presence: Tensor = None,
        **_: Any,
    ) -> list[Tower]:
        """Compute the user's tower and the item's, from all the model's inputs."""
        assert self.sides
        starts = [0, *accumulate(self.widths)]

        def columns(x: Tensor, spans: list[tuple[int, int]]) -> Tensor:
            return ops.concatenate([x[:, start:stop] for start, stop in spans or [(0, 0)]], axis=1)

        def by_feature(x: Tensor, side: Side) -> Tensor:
            return None if x is None else columns(x, [(i, i + 1) for i in side.features])

        return [
            self.tower(
                ops,
                dense,
                side,
                embeddings=columns(embeddings, [(starts[i], starts[i + 1]) for i in side.features]),
                bias=by_feature(bias, side),
                presence=by_feature(presence, side),
                numeric=columns(numeric, [(i, i + 1) for i in side.numeric]),
                key=key,
            )
            for side in self.sides
        ]

    def sequence(self, ops: Any, dense: Weights, **inputs: Any) -> Tensor:
        """Compute a sequential family's vector at each position, from the history's inputs."""
        given = Inputs(widths=self.widths[-self.history :], **inputs)
        return self.family.sequence(ops, _without_prefix(dense), given)

    def tower(self, ops: Any, dense: Weights, side: Side, **inputs: Any) -> Tower:
        """Compute one side's tower, from the inputs of that side alone."""
        weights, widths = (
            _without_prefix(dense),
            tuple(self.widths[index] for index in side.features),
        )
        vectors, offsets = self.family.tower(ops, weights, Inputs(widths=widths, **inputs), side)
        if side.name == "item":
            return Tower(vectors, offsets)
        if self.task.ranks_items:  # A softmax over items learns nothing of the user alone.
            return Tower(vectors, ops.zeros_like(offsets))
        return Tower(vectors, offsets + weights.get("output/bias", 0))


def _without_prefix(dense: Weights) -> Weights:
    return {path.partition("/")[2]: value for path, value in dense.items()}
