"""A model's variables and optimizers as the step holds them, and their logical names."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import keras
import numpy as np
from keras import ops

import rowwise
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.models.numbers import Array
from rowwise.optimizers.slots import slots_of
from rowwise.settings.models import Architecture
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings, YogiSettings
from rowwise.settings.parameters import Parameters
from rowwise.settings.stacks import Layout, Stack, plan_stacks
from rowwise.settings.stock import StockSettings
from rowwise_tasks.training.runtimes.active import runtime
from rowwise_tasks.training.runtimes.base import Devices, NewVariables

_SLICE_BYTES = 8 << 20


class Source(Protocol):
    """Weights and slots by their logical names: a checkpoint, or the initial weights."""

    def __call__(self, name: str, out: Array, /) -> object:
        """Write the value into the array."""

    def runs(self, name: str, /) -> Iterator[tuple[Array, Array]]:
        """A table's value as row numbers and their values, a few megabytes at a time."""


def rows_a_slice(shape: Sequence[int]) -> int:
    """How many rows of a table are copied at once. As a power of two, they need no padding."""
    return 1 << max(1, _SLICE_BYTES // (4 * math.prod(shape[1:]))).bit_length() - 1


class Part(NamedTuple):
    """Where a logical weight or slot lies: in some rows of a variable, or in all of it."""

    variable: Variable
    rows: slice | None = None
    follows: int | None = None
    """The index of its stack, if a step changes only the rows that it looked up there."""

    @property
    def shape(self) -> Shape:
        shape = tuple(self.variable.shape)
        return shape if self.rows is None else (self.rows.stop - self.rows.start, *shape[1:])

    @property
    def dtype(self) -> str:
        return self.variable.dtype

    def memory(self) -> Array:
        """The value in the host's memory, with no copy. Let go of it before the next step."""
        whole = runtime.view(self.variable)
        return whole if self.rows is None else whole[self.rows]


@dataclass(frozen=True)
class DeviceTable:
    """A table on a device. Indexing it with row numbers copies those rows alone to the host."""

    part: Part
    devices: Devices

    @property
    def shape(self) -> Shape:
        return self.part.shape

    def __getitem__(self, rows: Array) -> Array:
        assert self.part.rows
        values = np.empty((len(rows), *self.shape[1:]), self.part.dtype)
        count = min(rows_a_slice(self.shape), self.part.variable.shape[0])
        for first in range(0, len(rows), count):
            some = self.part.rows.start + rows[first : first + count]
            values[first : first + count] = self.devices.read_rows(self.part.variable, some)
        return values


class Variables:
    """A model's weights and slots, or the share of them that one parameter server holds."""

    def __init__(
        self, layout: Layout, stacks: Sequence[Stack], dense: Mapping[str, Shape], devices: Devices
    ) -> None:
        """Load any initial weights before `build_optimizer`: some slots start as a copy of them."""
        self.layout, self.stacks, self.devices = layout, stacks, devices
        self.tables: list[Variable] = []
        self.dense: dict[str, Variable] = {}

        def make() -> NewVariables:
            for index, (rows, width) in enumerate(stack.shape for stack in stacks):
                # These names are private, as a user's table names may be any text. Shards must be
                # of one size, so a few rows that no id reaches may follow the last table.
                shape = rows + -rows % devices.shards, width
                self.tables.append(_variable(f"stack_{index}/embeddings", shape))
            self.dense.update({path: _variable(path, shape) for path, shape in dense.items()})
            return NewVariables(self.tables, list(self.dense.values()))

        devices.create(make)
        self.trainable = [*self.tables, *self.dense.values()]
        self.weights = {
            member.path: Part(self.tables[index], rows, self._if_followed(index, None))
            for index, stack in enumerate(self.stacks)
            for member, rows in stack.spans().items()
        } | {path: Part(variable) for path, variable in self.dense.items()}
        self.changed = no_rows(stacks)
        """For each stack, the rows looked up since the last full copy, as far as the host knows."""
        self._in_use, self._next_in_line = threading.Lock(), threading.Lock()

    @classmethod
    def of(
        cls, architecture: Architecture, layout: Layout, first: Source | None, devices: Devices
    ) -> Self:
        """A whole model with its optimizers. Without initial weights, `load` must follow."""
        stacks = plan_stacks(architecture, layout)
        variables = cls(layout, stacks, architecture.dense_shapes(), devices)
        if first:
            variables.load_weights(first)
        variables.build_optimizer()
        return variables

    def build_optimizer(self) -> None:
        layout = self.layout
        self._owned = {
            name: sorted(path for path in self.weights if layout.owners[path] == name)
            for name in sorted({layout.owners[path] for path in self.weights})
        }

        def make() -> NewVariables:
            self.children = {
                name: _optimizer(layout.optimizers[name], layout.rates.get(name))
                for name in self._owned
            }
            self.optimizer = rowwise.CompositeOptimizer(
                [
                    (self.children[name], [self.weights[path].variable for path in paths])
                    for name, paths in self._owned.items()
                ]
            )
            self.optimizer.build(self.trainable)
            self.slots = {
                k: part for name in self._owned for k, part in self._slots_of(name).items()
            }
            by_row = {id(part.variable): part.variable for part in self.slots.values() if part.rows}
            others = [each for each in self.optimizer.variables if id(each) not in by_row]
            return NewVariables(list(by_row.values()), others)

        self.devices.create(make, given=self.trainable)

    @property
    def all(self) -> list[Variable]:
        """The weights, the slots, and the optimizers' counts and rates."""
        return [*self.trainable, *self.optimizer.variables]

    def read_dense(self) -> dict[str, Tensor]:
        return {path: ops.copy(variable.value) for path, variable in self.dense.items()}

    def apply(
        self, rows: Sequence[Tensor], sums: Sequence[Tensor], dense: Sequence[Tensor]
    ) -> None:
        """Run each owner's rule, given each stack's distinct rows and their summed gradients.

        Rows past the end of a stack are padding, which only XLA drops.
        """
        of_tables = []
        for stack, table, ids, values in zip(self.stacks, self.tables, rows, sums, strict=True):
            gradient = runtime.sparse_gradient(values, ids, tuple(table.shape))
            # Keras' own optimizers walk the whole table in any case, and know nothing of padding.
            is_stock = isinstance(self.layout.optimizers[stack.owner], StockSettings)
            of_tables.append(backend.to_dense(gradient, table) if is_stock else gradient)
        self.optimizer.apply([*of_tables, *dense], self.trainable)

    @property
    def parts(self) -> dict[str, Part]:
        return self.weights | self.slots

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps another thread's `Part.memory` and a compiled step apart. They take turns."""
        with self._next_in_line:
            self._in_use.acquire()
        try:
            yield
        finally:
            self._in_use.release()

    def _if_followed(self, stack: int | None, slot: str | None) -> int | None:
        if stack is None:
            return None
        return (
            stack if self.layout.optimizers[self.stacks[stack].owner].follows_rows(slot) else None
        )

    def _slots_of(self, name: str) -> dict[str, Part]:
        """A slot is `<variable>:<slot>`. State that names no variable goes with the first."""
        paths, slots = self._owned[name], {}
        first = min(path for path, owner in self.layout.owners.items() if owner == name)
        for owner, slot, value in slots_of(self.children[name]):
            if owner is None:
                slots[f"{first}:{slot}"] = Part(value)
            for path in paths:
                variable, rows, stack = self.weights[path]
                if variable is owner:
                    by_row = Part(value, rows, self._if_followed(stack, slot))
                    is_by_row = value.shape[:1] == owner.shape[:1]
                    slots[f"{path}:{slot}"] = by_row if is_by_row else Part(value)
        return slots

    def iterations(self) -> dict[str, int]:
        """Each child's count of its steps."""
        return {name: int(child.iterations.numpy()) for name, child in self.children.items()}

    def read(self, name: str) -> Array | DeviceTable:
        """A weight's value, with no table copied. Let go of it before the next step."""
        part = self.weights[name]
        if self.devices.is_host:
            return part.memory()
        return DeviceTable(part, self.devices) if part.rows else self.fetch(part)

    def fetch(self, part: Part) -> Array:
        """A copy of a part's value on the host. A table leaves its device a slice at a time."""
        if part.rows:
            return DeviceTable(part, self.devices)[np.arange(part.shape[0])]
        return np.array(part.variable.numpy())

    def load_weights(self, source: Source) -> None:
        self._load(source, self.weights)

    def load(self, source: Source, total: int, children: dict[str, int]) -> None:
        """Set every weight and slot, and the counts of steps."""
        self._load(source, self.parts)
        self.set_counts(total, children)

    def set_counts(self, total: int, children: Mapping[str, int]) -> None:
        self.devices.assign(self.optimizer.iterations, np.asarray(total))
        for name, child in self.children.items():
            self.devices.assign(child.iterations, np.asarray(children[name]))

    def load_part(self, name: str, source: Source) -> None:
        """Rows that the source lacks, as a warm start's new ones, stay as they are."""
        self._load(source, {name: self.weights.get(name) or self.slots[name]})

    def _load(self, source: Source, parts: Mapping[str, Part]) -> None:
        for name, part in sorted(parts.items()):
            if part.rows is None:
                source(name, value := np.empty(part.shape, part.dtype))
                self.devices.assign(part.variable, value)
            elif self.devices.is_host and part.memory().flags.writeable:
                source(name, part.memory())
            else:
                for rows, values in source.runs(name):
                    self.devices.write_rows(part.variable, part.rows.start + rows, values)


def no_rows(stacks: Sequence[Stack]) -> list[Array]:
    """A flag for each row of each stack, and one more for padding."""
    return [np.zeros(stack.shape[0] + 1, bool) for stack in stacks]


def _variable(path: str, shape: Shape) -> Variable:
    scope, name = path.rsplit("/", 1)
    with keras.name_scope(scope.replace("/", "_")):
        return keras.Variable("zeros", shape, "float32", name=name)


def _optimizer(settings: OptimizerSettings, schedule: Any) -> Any:
    if schedule:
        settings = replace(settings, learning_rate=schedule)
    if isinstance(settings, Parameters):
        return rowwise.SparseOptimizer(settings)
    arguments = settings.arguments()
    if isinstance(settings, YogiSettings):
        return rowwise.Yogi(**arguments)
    if isinstance(settings, SM3Settings):
        return rowwise.SM3(**arguments)
    # JSON spells 1.0 as 1, and Keras insists on floats for some arguments.
    for name in arguments.keys() & {"learning_rate", "momentum"}:
        arguments[name] = arguments[name] if callable(arguments[name]) else float(arguments[name])
    return getattr(keras.optimizers, type(settings).__name__)(**arguments)
