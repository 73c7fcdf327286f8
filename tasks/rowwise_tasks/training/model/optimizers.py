"""Builds the Keras optimizers of a job's layout, and gives their slots logical names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

import rowwise
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers.slots import slots_of
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings, SM3Settings, YogiSettings
from rowwise.settings.parameters import Parameters
from rowwise.settings.stock import StockSettings
from rowwise_tasks.training.model.parts import Part
from rowwise_tasks.training.model.stacks import Stack
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices, NewVariables


class Optimizers:
    """The optimizers that own some weights, joined in one `CompositeOptimizer`.

    Attributes:
        children: Each optimizer, by its name in the spec.
        composite: The optimizer that passes each gradient to its owner.
        slots: Each slot, named `<variable>:<slot>`. State that belongs to no one variable is named
            after its optimizer's first.
    """

    def __init__(
        self,
        layout: OptimizerLayout,
        stacks: Sequence[Stack],
        weights: Mapping[str, Part],
        trainable: Sequence[Variable],
        devices: Devices,
    ) -> None:
        self._layout, self._stacks, self._weights = layout, stacks, weights
        self._trainable, self._devices = trainable, devices
        self._owned = {
            name: sorted(path for path in weights if layout.owners[path] == name)
            for name in sorted({layout.owners[path] for path in weights})
        }
        devices.create(self._build, given=trainable)

    def apply(
        self, rows: Sequence[Tensor], sums: Sequence[Tensor], dense: Sequence[Tensor]
    ) -> None:
        """Run each owner's rule on its variables.

        Args:
            rows: Each stack's distinct rows. Those past its end are padding, which only XLA drops.
            sums: The summed gradient of each of those rows.
            dense: The dense variables' gradients.
        """
        of_tables = []
        for index, (stack, ids, values) in enumerate(zip(self._stacks, rows, sums, strict=True)):
            table = self._trainable[index]
            gradient = runtime.sparse_gradient(values, ids, tuple(table.shape))
            # Keras' own optimizers walk the whole table in any case, and know nothing of padding.
            is_stock = isinstance(self._layout.optimizers[stack.owner], StockSettings)
            of_tables.append(backend.to_dense(gradient, table) if is_stock else gradient)
        self.composite.apply([*of_tables, *dense], self._trainable)

    def iterations(self) -> dict[str, int]:
        """Return how many steps each optimizer has taken."""
        return {name: int(child.iterations.numpy()) for name, child in self.children.items()}

    def set_iterations(self, total: int, children: Mapping[str, int]) -> None:
        """Set the composite's count of steps, and each optimizer's."""
        self._devices.assign(self.composite.iterations, np.asarray(total))
        for name, child in self.children.items():
            self._devices.assign(child.iterations, np.asarray(children.get(name, total)))

    def _build(self) -> NewVariables:
        layout = self._layout
        self.children = {
            name: _keras_optimizer(layout.optimizers[name], layout.rates.get(name))
            for name in self._owned
        }
        self.composite = rowwise.CompositeOptimizer(
            [
                (self.children[name], [self._weights[path].variable for path in paths])
                for name, paths in self._owned.items()
            ]
        )
        self.composite.build(self._trainable)
        self.slots = {k: part for name in self._owned for k, part in self._slots_of(name).items()}
        by_row = {id(part.variable): part.variable for part in self.slots.values() if part.rows}
        others = [each for each in self.composite.variables if id(each) not in by_row]
        return NewVariables(list(by_row.values()), others)

    def _slots_of(self, name: str) -> dict[str, Part]:
        """Return the slots of one optimizer, by their logical names."""
        settings, slots = self._layout.optimizers[name], {}
        first = min(path for path, owner in self._layout.owners.items() if owner == name)
        for owner, slot, value in slots_of(self.children[name]):
            if owner is None:
                slots[f"{first}:{slot}"] = Part(value)
            for path in self._owned[name]:
                variable, rows, stack = self._weights[path]
                if variable is owner:
                    by_row = Part(value, rows, stack if settings.follows_rows(slot) else None)
                    is_by_row = value.shape[:1] == owner.shape[:1]
                    slots[f"{path}:{slot}"] = by_row if is_by_row else Part(value)
        return slots


def _keras_optimizer(settings: OptimizerSettings, schedule: Any) -> Any:
    if schedule:
        settings = replace(settings, learning_rate=schedule)
    if isinstance(settings, Parameters):
        return rowwise.SparseOptimizer(settings)
    arguments = settings.arguments()
    if isinstance(settings, YogiSettings):
        return rowwise.Yogi(**arguments)
    if isinstance(settings, SM3Settings):
        return rowwise.SM3(**arguments)
    # JSON may write 1.0 as 1, and Keras insists on floats for some arguments.
    for name in arguments.keys() & {"learning_rate", "momentum"}:
        arguments[name] = arguments[name] if callable(arguments[name]) else float(arguments[name])
    return getattr(keras.optimizers, type(settings).__name__)(**arguments)
