"""A model's variables on its devices, read and loaded by their logical names."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import keras
import numpy as np
from keras import ops

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor, Variable
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import Shape
from rowwise_tasks.training.model.fair_lock import FairLock
from rowwise_tasks.training.model.optimizers import Optimizers
from rowwise_tasks.training.model.parts import DeviceTable, Part, Source
from rowwise_tasks.training.model.stacks import Stack, plan_stacks
from rowwise_tasks.training.runtime_api.base import Devices, NewVariables


class Variables:
    """A model's weights and slots, or the share of them that one parameter server holds."""

    def __init__(
        self,
        layout: OptimizerLayout,
        stacks: Sequence[Stack],
        dense: Mapping[str, Shape],
        devices: Devices,
    ) -> None:
        """Make the weights, as zeros, with no optimizers yet.

        Load the initial weights before calling `build_optimizers`, since some slots start as a copy
        of them.
        """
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
            member.path: Part(
                self.tables[index],
                rows,
                index if layout.optimizers[stack.owner].follows_rows(None) else None,
            )
            for index, stack in enumerate(self.stacks)
            for member, rows in stack.spans().items()
        } | {path: Part(variable) for path, variable in self.dense.items()}
        self.changed = new_row_flags(stacks)
        """For each stack, the rows looked up since the last full copy, as far as the host knows."""
        self.lock = FairLock()
        """Held during a compiled step, and while another thread reads `Part.memory`."""

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        devices: Devices,
    ) -> Self:
        """Make a whole model with its optimizers. Without initial weights, `load` must follow."""
        stacks = plan_stacks(architecture, layout)
        variables = cls(layout, stacks, architecture.dense_shapes(), devices)
        if initial:
            variables.load_weights(initial)
        variables.build_optimizers()
        return variables

    def build_optimizers(self) -> None:
        """Make `optimizers`, with their slots."""
        self.optimizers = Optimizers(
            self.layout, self.stacks, self.weights, self.trainable, self.devices
        )

    @property
    def all(self) -> list[Variable]:
        """The weights, the slots, and the optimizers' counts and rates."""
        return [*self.trainable, *self.optimizers.composite.variables]

    def read_dense(self) -> dict[str, Tensor]:
        """Return a copy of each dense variable's value, by logical name."""
        return {path: ops.copy(variable.value) for path, variable in self.dense.items()}

    @property
    def parts(self) -> dict[str, Part]:
        """Every weight and slot, by logical name."""
        return self.weights | self.optimizers.slots

    def read(self, name: str) -> Array | DeviceTable:
        """Return a weight's value, without copying a table. Drop it before the next step."""
        part = self.weights[name]
        if self.devices.is_host:
            return part.memory()
        return DeviceTable(part, self.devices) if part.rows else self.fetch(part)

    def fetch(self, part: Part) -> Array:
        """Return a copy of a part's value on the host. A table is copied a slice at a time."""
        if part.rows:
            return DeviceTable(part, self.devices)[np.arange(part.shape[0])]
        return np.array(part.variable.numpy())

    def load_weights(self, source: Source) -> None:
        """Set every weight, and leave the slots as they are."""
        self._load(source, self.weights)

    def load(
        self, source: Source, total: int, children: dict[str, int], skipped: Collection[str] = ()
    ) -> None:
        """Set the counts of steps, and every weight and slot that is not `skipped`."""
        self._load(source, {name: x for name, x in self.parts.items() if name not in skipped})
        self.optimizers.set_iterations(total, children)

    def load_part(self, name: str, source: Source) -> None:
        """Set one weight or slot.

        Rows that the source lacks, such as a warm start's new ones, stay as they are.
        """
        self._load(source, {name: self.weights.get(name) or self.optimizers.slots[name]})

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


def new_row_flags(stacks: Sequence[Stack]) -> list[Array]:
    """Return a false flag for each row of each stack, and one more for padding."""
    return [np.zeros(stack.shape[0] + 1, bool) for stack in stacks]


def _variable(path: str, shape: Shape) -> Variable:
    scope, name = path.rsplit("/", 1)
    with keras.name_scope(scope.replace("/", "_")):
        return keras.Variable("zeros", shape, "float32", name=name)
