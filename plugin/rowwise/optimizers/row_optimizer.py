"""The optimizer that runs a rule on the rows of a gradient, and touches no others."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import keras
import numpy as np
from keras import ops

from rowwise.backends.active import backend
from rowwise.backends.grouping import grouped
from rowwise.backends.portable import DistinctRows, RowUpdate, Tensor, Variable
from rowwise.optimizers import keras_hooks
from rowwise.optimizers.base import Optimizer
from rowwise.optimizers.keras_hooks import Pairs
from rowwise.optimizers.rules import Slots, Update
from rowwise.optimizers.slots import Slot, path_of, prefix_of
from rowwise.settings.optimizers import KerasOptimizerSettings, OptimizerSettings

S = TypeVar("S", bound=OptimizerSettings)
_KERAS_ARGUMENTS = {field.name for field in dataclasses.fields(KerasOptimizerSettings)}


@dataclass(eq=False)
class _VariableState:
    """What the optimizer keeps for one variable."""

    variable: Variable
    is_table: bool
    slots: Slots
    has_warned: bool = False


@dataclass(eq=False)
class _States:
    """Every variable's state, and the function that updates rows.

    It is a plain object, so that Keras and TensorFlow neither wrap nor save its contents.
    """

    update_rows: RowUpdate
    by_key: dict[Hashable, _VariableState] = field(default_factory=dict)


def keras_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return those of an optimizer's `**kwargs` that its settings validate."""
    return {name: value for name, value in kwargs.items() if name in _KERAS_ARGUMENTS}


def is_embedding_table(variable: Variable) -> bool:
    """Return whether a variable is the table of an `Embedding` or an `EmbeddingCollection`."""
    return isinstance(variable, keras.Variable) and variable.name == "embeddings"


class RowOptimizer(Optimizer, Generic[S]):
    """The base class of optimizers that update only the rows of a sparse gradient.

    A subclass defines `row_rule`, and overrides the other hooks where their defaults do not fit.
    """

    def __init__(self, settings: S, rate_variable: Variable = None, /, **kwargs: Any) -> None:
        rate = settings.learning_rate
        super().__init__(learning_rate=rate if callable(rate) else float(rate), **kwargs)
        if rate_variable is not None:
            keras_hooks.replace_rate_variable(self, rate_variable)
        self._settings = settings
        self._states = _States(backend.row_update(self._replace_rows))

    def __getattr__(self, name: str) -> Any:
        """Read the rule's arguments as attributes, as on Keras' own optimizers."""
        if name in self._rule_arguments():
            return getattr(self._settings, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._rule_arguments():
            raise AttributeError(f"{name} is fixed. Make a new optimizer to change it.")
        super().__setattr__(name, value)

    def _rule_arguments(self) -> set[str]:
        settings = vars(self).get("_settings")
        return set() if settings is None else vars(settings).keys() - _KERAS_ARGUMENTS

    def row_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        """Return the new weights and changed slots of the rows that were looked up."""
        raise NotImplementedError

    def dense_rule(self, w: Tensor, g: Tensor, slots: Slots, lr: Tensor) -> Update:
        """Return the new weights and changed slots of a whole variable."""
        return self.row_rule(w, g, slots, lr)

    def rule_rate(self, lr: Tensor) -> Tensor:
        """Return the learning rate that the rules get in this step.

        It is their only input that depends on the step count.
        """
        return lr

    def row_slots(self, slots: Slots) -> Slots:
        """Return the slots that `row_rule` reads. Each has one entry for each row."""
        return slots

    def idle_rule(self, slots: Slots) -> Slots:
        """Return new values for the slots that change even in rows that were not looked up."""
        return {}

    def is_table(self, variable: Variable) -> bool:
        """Return whether a variable takes `row_rule` even when its gradient is dense."""
        return is_embedding_table(variable)

    def own_slots(self) -> list[Slot]:
        """Return every slot, with the variable that it belongs to."""
        state = self._states.by_key.values()
        return [Slot(each.variable, *slot) for each in state for slot in each.slots.items()]

    def create_state(self, variables: list[Variable]) -> None:
        keras_hooks.grow(self, variables, lambda all_: keras.optimizers.Optimizer.build(self, all_))
        for variable in variables:
            if self.key_of(variable) in self._states.by_key:
                continue
            is_table = self.is_table(variable)
            wanted = self._settings.slots(tuple(variable.shape), table=is_table)
            with backend.beside(variable):
                slots = {
                    name: self.add_variable(
                        slot.shape,
                        partial(_filled, slot.initial),
                        _working_dtype(variable),
                        name=prefix_of(variable) + name,
                    )
                    for name, slot in wanted.items()
                }
            state = self._states.by_key[self.key_of(variable)] = _VariableState(
                variable, is_table, slots
            )
            if is_embedding_table(variable) and (causes := self._dense_settings(variable)):
                self._warn_of_dense_step(state, " and ".join(causes))

    @backend.keeps_updates_sparse
    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        if self.is_empty_call(grads):
            return
        variables = [variable for _, variable in self.pair_up(grads, trainable_variables)]
        with backend.summed_over_replicas(grads) as grads:
            # Keras clips before it calls `update_step`, and repeats must be summed before that.
            grads = backend.sum_all_repeats(grads, variables)
        if self.gradient_accumulation_steps:
            grads = list(map(backend.to_dense, grads, variables))
        with keras_hooks.workarounds(self):
            super().apply(grads, variables)

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        state = self._states.by_key[self.key_of(variable)]
        gradient = backend.sum_repeats(gradient, variable)
        if self._settings.is_lazy and isinstance(gradient, DistinctRows):
            self._states.update_rows(gradient, variable, self.row_slots(state.slots), learning_rate)
        elif self._settings.is_lazy and state.is_table:
            if backend.gives_sparse_gradients and getattr(state.variable, "is_row_sparse", False):
                causes = "remat, a change to the gradient, or a use of the table outside its layer"
                self._warn_of_dense_step(state, f"its dense gradient (from {causes})")
            self._update_nonzero_rows(
                gradient, variable, self.row_slots(state.slots), learning_rate
            )
        else:
            gradient = backend.to_dense(gradient, variable)
            w, changed = self._compute(
                self.dense_rule, variable, gradient, state.slots, learning_rate
            )
            self._assign_all(variable, w, state.slots, changed)

    def update_together(self, pairs: Pairs, learning_rate: Tensor) -> Pairs:
        if not (backend.joins_row_updates and self._settings.is_lazy):
            return pairs
        sparse = [pair for pair in pairs if isinstance(pair[0], DistinctRows)]
        for group in grouped(sparse, lambda pair: (pair[1].shape[1:], pair[1].dtype)):
            self._update_rows_of_all(group, learning_rate)
        return [pair for pair in pairs if not isinstance(pair[0], DistinctRows)]

    def _update_rows_of_all(self, pairs: Pairs, lr: Tensor) -> None:
        """Run the rule once on the joined rows of several tables of one width."""
        ids, tables = [gradient.indices for gradient, _ in pairs], [table for _, table in pairs]
        slots = [self.row_slots(self._states.by_key[self.key_of(t)].slots) for t in tables]
        by_name = {name: [own[name] for own in slots] for name in slots[0]}

        def read(variables: list[Variable]) -> Tensor:
            return backend.join(list(map(backend.gather, variables, ids)))

        def write(variables: list[Variable], rows: Tensor) -> None:
            parts = backend.split(rows, [own.shape[0] for own in ids])
            for variable, own, part in zip(variables, ids, parts, strict=True):
                backend.scatter(variable, own, part)

        values = backend.join([gradient.values for gradient, _ in pairs])
        gathered = {name: read(variables) for name, variables in by_name.items()}
        weights, changed = self._compute(self.row_rule, read(tables), values, gathered, lr)
        for own in slots:
            self._update_idle_rows(own)
        write(tables, weights)
        for name, rows in changed.items():
            write(by_name[name], rows)

    def _update_idle_rows(self, slots: Slots) -> None:
        for name, value in self.idle_rule(slots).items():
            self.assign(slots[name], value)

    def _replace_rows(
        self,
        gradient: DistinctRows,
        variable: Variable,
        slots: Slots,
        lr: Tensor,
        weights: Tensor,
        gathered: Slots,
    ) -> None:
        """Run the rule on the gathered rows, and write the results back."""
        ids = gradient.indices
        weights, changed = self._compute(self.row_rule, weights, gradient.values, gathered, lr)
        self._update_idle_rows(slots)
        backend.scatter(variable, ids, weights)
        for name, value in changed.items():
            backend.scatter(slots[name], ids, value)

    def _update_nonzero_rows(self, g: Tensor, variable: Variable, slots: Slots, lr: Tensor) -> None:
        """Apply a table's dense gradient, where a row of zeros means one not looked up."""
        rank = len(variable.shape)
        looked_up = ops.not_equal(g, 0)
        if rank > 1:
            looked_up = ops.any(looked_up, axis=list(range(1, rank)))

        def choose(new: Tensor, old: Tensor) -> Tensor:
            mask = looked_up[(..., *[None] * (len(old.shape) - 1))]
            return ops.where(mask, ops.cast(new, old.dtype), ops.convert_to_tensor(old))

        weights, changed = self._compute(self.row_rule, variable, g, slots, lr)
        idle = slots | self.idle_rule(slots)
        changed = {name: choose(value, idle[name]) for name, value in changed.items()}
        self._assign_all(variable, choose(weights, variable), slots, changed)

    def _compute(
        self, rule: Callable[..., Update], w: Tensor, g: Tensor, slots: Slots, lr: Tensor
    ) -> Update:
        dtype = _working_dtype(w)

        def read(x: Tensor) -> Tensor:
            return ops.convert_to_tensor(ops.cast(x, dtype))

        slots = {name: read(slot) for name, slot in slots.items()}
        return rule(read(w), read(g), slots, self.rule_rate(read(lr)))

    def _assign_all(self, variable: Variable, w: Tensor, slots: Slots, changed: Slots) -> None:
        self.assign(variable, w)
        for name, value in changed.items():
            self.assign(slots[name], value)

    def _dense_settings(self, table: Variable) -> list[str]:
        """Return the settings that make each step touch the whole table, in words."""
        settings = {
            "its regularizer": table.regularizer,
            "its constraint": table.constraint,
            "weight_decay": self.weight_decay,
            "use_ema": self.use_ema,
            "gradient_accumulation_steps": self.gradient_accumulation_steps,
            "lazy_adam=False": not self._settings.is_lazy,
        }
        return [name for name, value in settings.items() if value]

    def _warn_of_dense_step(self, state: _VariableState, cause: str) -> None:
        if not state.has_warned:
            state.has_warned = True
            warnings.warn(
                f"Each step of {self.name} is dense, and walks the whole table "
                f"{path_of(state.variable)}, because of {cause}.",
                stacklevel=2,
            )

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        # Keras reports its float32 copy of the rate. While that is unchanged, give the exact one.
        given, current = self._settings.learning_rate, config["learning_rate"]
        if not callable(given) and float(np.float32(given)) == current:
            config["learning_rate"] = float(given)
        return self._settings.arguments() | config


def _working_dtype(weights: Any) -> str:
    """Return the type of these weights' slots and updates. Squares underflow in 16 bits."""
    return "float64" if keras.backend.standardize_dtype(weights.dtype) == "float64" else "float32"


def _filled(value: float, shape: Sequence[int], dtype: str) -> Tensor:
    # Keras' `Constant` rounds to float32 first, and makes a second array of the same size.
    return ops.full(shape, np.asarray(value, dtype), dtype)
