"""A model's variables and optimizers as the step holds them, and their logical names."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

import rowwise
from rowwise.backends.portable import Variable
from rowwise.models.encoder import Array
from rowwise.optimizers.slots import slots_of
from rowwise.settings.models import Architecture
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings, YogiSettings
from rowwise.settings.parameters import Parameters
from rowwise.settings.stacks import Layout, plan_stacks

Read = Callable[[str], Array]
"""Gives the value of a weight or slot from its logical name."""

_SLICE_BYTES = 4 << 20


class Part(NamedTuple):
    """Where a logical weight or slot lies: in some rows of a variable, or in all of it."""

    variable: Variable
    rows: slice | None = None

    @property
    def shape(self) -> Shape:
        shape = tuple(self.variable.shape)
        return shape if self.rows is None else (self.rows.stop - self.rows.start, *shape[1:])

    def slices(self) -> Iterator[Array]:
        """The value in pieces, so that saving a table never copies it whole."""
        value = self.variable.value.read_value()
        if self.rows is None:
            yield value.numpy()
            return
        step = max(1, _SLICE_BYTES // (4 * int(np.prod(self.shape[1:]))))
        for start in range(self.rows.start, self.rows.stop, step):
            yield value[start : min(start + step, self.rows.stop)].numpy()


class Variables:
    def __init__(self, architecture: Architecture, layout: Layout, read: Read) -> None:
        self.stacks = plan_stacks(architecture, layout)
        # These names are private. Ours are used, as a user's table names may be any text.
        self.tables = [
            _variable(f"stack_{index}/embeddings", _joined([m.path for m in stack.members], read))
            for index, stack in enumerate(self.stacks)
        ]
        self.dense = {path: _variable(path, read(path)) for path in architecture.dense_shapes()}
        self.weights = {
            member.path: Part(table, rows)
            for stack, table in zip(self.stacks, self.tables, strict=True)
            for member, rows in stack.spans().items()
        } | {path: Part(variable) for path, variable in self.dense.items()}

        self._owned = {
            name: sorted(path for path, owner in layout.owners.items() if owner == name)
            for name in sorted(layout.optimizers)
        }
        self.children = {name: _optimizer(layout.optimizers[name]) for name in self._owned}
        self.optimizer = rowwise.CompositeOptimizer(
            [
                (self.children[name], [self.weights[path].variable for path in paths])
                for name, paths in self._owned.items()
            ]
        )
        self.optimizer.build([*self.tables, *self.dense.values()])
        self.slots = {
            key: part for name in self._owned for key, part in self._slots_of(name).items()
        }

    def _slots_of(self, name: str) -> dict[str, Part]:
        """A slot is `<variable>:<slot>`. State that names no variable goes with the first."""
        paths = self._owned[name]
        slots = {}
        for owner, slot, value in slots_of(self.children[name]):
            if owner is None:
                slots[f"{paths[0]}:{slot}"] = Part(value)
            for path in paths:
                if self.weights[path].variable is owner:
                    is_by_row = value.shape[:1] == owner.shape[:1]
                    rows = self.weights[path].rows if is_by_row else None
                    slots[f"{path}:{slot}"] = Part(value, rows)
        return slots

    def load_slots(self, read: Read) -> None:
        by_variable: dict[int, list[str]] = {}
        for key, part in self.slots.items():
            by_variable.setdefault(id(part.variable), []).append(key)
        for keys in by_variable.values():
            keys.sort(key=lambda key: getattr(self.slots[key].rows, "start", 0))
            self.slots[keys[0]].variable.assign(_joined(keys, read))

    def iterations(self) -> dict[str, int]:
        """Each child's count of its steps."""
        return {name: int(child.iterations.numpy()) for name, child in self.children.items()}

    def load_iterations(self, total: int, children: dict[str, int]) -> None:
        self.optimizer.iterations.assign(total)
        for name, child in self.children.items():
            child.iterations.assign(children[name])


def _joined(keys: list[str], read: Read) -> Array:
    return read(keys[0]) if len(keys) == 1 else np.concatenate([read(key) for key in keys])


def _variable(path: str, value: Array) -> Variable:
    scope, name = path.rsplit("/", 1)
    with keras.name_scope(scope.replace("/", "_")):
        return keras.Variable(value, name=name)


def _optimizer(settings: OptimizerSettings) -> Any:
    if isinstance(settings, Parameters):
        return rowwise.SparseOptimizer(settings)
    arguments = settings.arguments()
    if isinstance(settings, YogiSettings):
        return rowwise.Yogi(**arguments)
    if isinstance(settings, SM3Settings):
        return rowwise.SM3(**arguments)
    # JSON spells 1.0 as 1, and Keras insists on floats for some arguments.
    for name in arguments.keys() & {"learning_rate", "momentum"}:
        arguments[name] = float(arguments[name])
    return getattr(keras.optimizers, type(settings).__name__)(**arguments)
