"""A model's variables and optimizers as the step holds them, and their logical names."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import rowwise
from rowwise.backends.portable import Tensor, Variable
from rowwise.models.numbers import Array
from rowwise.optimizers.slots import slots_of
from rowwise.settings.models import Architecture
from rowwise.settings.optimizers import OptimizerSettings, Shape, SM3Settings, YogiSettings
from rowwise.settings.parameters import Parameters
from rowwise.settings.stacks import Layout, plan_stacks

Fill = Callable[[str, Array], object]
"""Writes the value of the weight or slot with this logical name into the array."""


def memory_of(tensor: Tensor) -> Array:
    """A CPU tensor's own memory, to read and write with no copy."""
    shared = np.from_dlpack(tensor)  # NumPy takes TensorFlow's DLPack for read-only.
    interface = shared.__array_interface__ | {"data": (shared.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=shared))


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

    def memory(self) -> Array:
        """While this array lives, XLA would copy the whole variable to change it."""
        whole = memory_of(self.variable.value.read_value())
        return whole if self.rows is None else whole[self.rows]

    def load(self, name: str, fill: Fill, on_host: bool) -> None:
        if on_host and self.rows:  # A scalar may share its memory with TensorFlow's constants.
            fill(name, self.memory())
            return
        value = np.empty(self.shape, self.variable.dtype)
        fill(name, value)
        (self.variable.value[self.rows] if self.rows else self.variable).assign(value)


class Variables:
    def __init__(
        self, architecture: Architecture, layout: Layout, fill: Fill | None, on_host: bool = True
    ) -> None:
        """`fill` gives the first weights. Without it, `load` must follow.

        `on_host` says that the variables lie in the CPU's memory, where NumPy can reach them.
        """
        self.on_host = on_host
        self.layout, self.stacks = layout, plan_stacks(architecture, layout)
        # These names are private. Ours are used, as a user's table names may be any text.
        self.tables = [
            _variable(f"stack_{index}/embeddings", stack.shape)
            for index, stack in enumerate(self.stacks)
        ]
        self.dense = {path: _variable(path, s) for path, s in architecture.dense_shapes().items()}
        self.weights = {
            member.path: Part(self.tables[index], rows, self._if_followed(index, None))
            for index, stack in enumerate(self.stacks)
            for member, rows in stack.spans().items()
        } | {path: Part(variable) for path, variable in self.dense.items()}
        if fill:  # Some optimizers start a slot as a copy of its variable.
            for path, part in self.weights.items():
                part.load(path, fill, on_host)

        self._owned = {
            name: sorted(path for path, owner in layout.owners.items() if owner == name)
            for name in sorted(layout.optimizers)
        }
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
        self.optimizer.build([*self.tables, *self.dense.values()])
        self.slots = {
            key: part for name in self._owned for key, part in self._slots_of(name).items()
        }
        if on_host:
            _unshare(part.variable for part in self.parts.values() if part.rows)
        self.changed = [np.zeros(stack.shape[0] + 1, bool) for stack in self.stacks]
        """For each stack, the rows looked up since the last full copy. One more is for padding."""
        self._in_use, self._next_in_line = threading.Lock(), threading.Lock()

    @property
    def parts(self) -> dict[str, Part]:
        return self.weights | self.slots

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps another thread's `Part.memory` and an XLA step apart. They strictly alternate."""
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
        paths = self._owned[name]
        slots = {}
        for owner, slot, value in slots_of(self.children[name]):
            if owner is None:
                slots[f"{paths[0]}:{slot}"] = Part(value)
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

    def load_weights(self, fill: Fill) -> None:
        for name, part in sorted(self.weights.items()):
            part.load(name, fill, self.on_host)

    def load(self, fill: Fill, total: int, children: dict[str, int]) -> None:
        """Set every weight and slot, and the counts of steps."""
        for name, part in sorted(self.parts.items()):
            part.load(name, fill, self.on_host)
        self.optimizer.iterations.assign(total)
        for name, child in self.children.items():
            child.iterations.assign(children[name])


def _unshare(variables: Iterable[Variable]) -> None:
    """A slot that starts as a copy shares its table's memory until TensorFlow writes to either."""
    users: dict[int, Variable] = {}
    for variable in variables:
        if users.setdefault(Part(variable).memory().ctypes.data, variable) is not variable:
            variable.assign(tf.raw_ops.DeepCopy(x=variable.value))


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
