"""The optimizer that runs a rule on the rows of a gradient, and touches no others."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import keras
import numpy as np
from keras import ops

from rowwise.optimizers import rows
from rowwise.optimizers.keras_hooks import HookedOptimizer
from rowwise.optimizers.rows import Variable
from rowwise.optimizers.rules import Slots, Tensor, Update
from rowwise.settings.optimizers import KerasOptimizerSettings, OptimizerSettings

S = TypeVar("S", bound=OptimizerSettings)


def path_of(variable: Variable) -> str:
    return variable.path if hasattr(variable, "path") else variable.name.removesuffix(":0")


def pair_up(grads: Sequence[Tensor], variables: list[Variable]) -> list[tuple[Tensor, Variable]]:
    if len(grads) != len(variables):
        raise ValueError(f"Got {len(grads)} gradients for {len(variables)} variables.")
    return list(zip(grads, variables, strict=True))


def keras_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those of an optimizer's further arguments that its settings check."""
    names = [field.name for field in dataclasses.fields(KerasOptimizerSettings)]
    return {name: kwargs[name] for name in names if name in kwargs}


class RowOptimizer(HookedOptimizer, Generic[S]):
    """Subclasses give `row_rule`, and the other hooks where the defaults do not fit."""

    def __init__(self, settings: S, **kwargs: Any) -> None:
        rate = settings.learning_rate
        super().__init__(learning_rate=rate if callable(rate) else float(rate), **kwargs)
        self._settings = settings
        self._slots_of: dict[Hashable, Slots] = {}
        self._is_table: dict[Hashable, bool] = {}

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        raise NotImplementedError

    def dense_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        return self.row_rule(w, g, slots, lr)

    def row_slots(self, slots: Slots) -> Slots:
        """The slots that `row_rule` reads. Each has one entry for each row."""
        return slots

    def idle_rule(self, slots: Slots) -> Slots:
        """New values for those slots that change even in rows that were not looked up."""
        return {}

    def is_table(self, variable: Variable) -> bool:
        return isinstance(variable, keras.Variable) and variable.name == "embeddings"

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        super().build(list(variables))
        for variable in variables:
            key, shape = self.variable_key(variable), tuple(variable.shape)
            self._is_table[key] = self.is_table(variable)
            slots = self._settings.slots(shape, table=self._is_table[key])
            self._slots_of[key] = {
                name: self.add_variable(
                    slot.shape,
                    keras.initializers.Constant(slot.initial),
                    variable.dtype,
                    name=f"{path_of(variable).replace('/', '_')}_{name}",
                )
                for name, slot in slots.items()
            }

    def get_slot(self, variable: Variable, name: str) -> Variable:
        """The state called `name` that this optimizer keeps for `variable`."""
        slots = self._slots_of.get(self.variable_key(variable))
        if slots is None:
            raise ValueError(f"{self.name} was not built for {path_of(variable)}.")
        if name not in slots:
            raise KeyError(f"{path_of(variable)} has no slot {name!r}. It has: {list(slots)}.")
        return slots[name]

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: list[Variable] | None = None
    ) -> None:
        if len(grads) == 0:
            return
        # Keras clips before it calls `update_step`, and repeats must be summed before that.
        variables = self.variables_or_built(trainable_variables)
        super().apply([rows.sum_repeats(*pair) for pair in pair_up(grads, variables)], variables)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        key = self.variable_key(variable)
        slots = dict(self._slots_of[key])
        if rows.is_sparse(gradient):
            # Replicas' gradients are joined after `apply`, so ids may repeat once more.
            gradient = rows.sum_repeats(gradient, variable)
            self._update_rows(gradient, variable, self.row_slots(slots), learning_rate)
        elif self._is_table[key]:
            self._update_nonzero_rows(gradient, variable, self.row_slots(slots), learning_rate)
        else:
            weights, changed = _compute(self.dense_rule, variable, gradient, slots, learning_rate)
            self._assign_all(variable, weights, slots, changed)

    def _update_rows(self, gradient: Tensor, variable: Variable, slots: Slots, lr: Tensor) -> None:
        ids = gradient.indices
        gathered = {name: rows.gather(slot, ids) for name, slot in slots.items()}
        weights = rows.gather(variable, ids)
        weights, changed = _compute(self.row_rule, weights, gradient.values, gathered, lr)
        for name, value in self.idle_rule(slots).items():
            self.assign(slots[name], value)
        rows.scatter(variable, ids, weights)
        for name, value in changed.items():
            rows.scatter(slots[name], ids, value)

    def _update_nonzero_rows(self, g: Tensor, variable: Variable, slots: Slots, lr: Tensor) -> None:
        """A table's dense gradient: a row of zeros stands for a row that was not looked up."""
        rank = len(variable.shape)
        looked_up = ops.not_equal(g, 0)
        if rank > 1:
            looked_up = ops.any(looked_up, axis=list(range(1, rank)))

        def choose(new: Tensor, old: Tensor) -> Tensor:
            mask = looked_up[(..., *[None] * (len(old.shape) - 1))]
            return ops.where(mask, ops.cast(new, old.dtype), old)

        weights, changed = _compute(self.row_rule, variable, g, slots, lr)
        idle = slots | self.idle_rule(slots)
        changed = {name: choose(value, idle[name]) for name, value in changed.items()}
        self._assign_all(variable, choose(weights, variable), slots, changed)

    def _assign_all(self, variable: Variable, w: Tensor, slots: Slots, changed: Slots) -> None:
        self.assign(variable, w)
        for name, value in changed.items():
            self.assign(slots[name], value)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        # Keras reports its float32 copy of the rate. While that is unchanged, give the exact one.
        given, current = self._settings.learning_rate, config["learning_rate"]
        if not callable(given) and float(np.float32(given)) == current:
            config["learning_rate"] = float(given)
        return self._settings.arguments() | config


def _compute(rule: Callable[..., Update], w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
    # Squared gradients underflow in 16 bits, so those variables are computed in float32.
    dtype = "float64" if keras.backend.standardize_dtype(w.dtype) == "float64" else "float32"

    def read(x: Tensor) -> Tensor:
        return ops.convert_to_tensor(ops.cast(x, dtype))

    return rule(read(w), read(g), {name: read(slot) for name, slot in slots.items()}, read(lr))
