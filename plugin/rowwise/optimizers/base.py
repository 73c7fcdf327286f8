"""The base class of our optimizers, which tracks their variables and saves their state."""

import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers import keras_hooks, keras_patches, matching, stacks, state
from rowwise.optimizers.keras_hooks import HookedOptimizer, Pairs
from rowwise.optimizers.slots import path_of, slots_of
from rowwise.optimizers.summary import summarize

keras_patches.install()


@dataclass(eq=False)
class _Bookkeeping:
    """The variables that an optimizer has been given.

    It is a plain object, so that Keras and TensorFlow neither wrap nor save its contents.
    """

    variables: dict[Hashable, Variable] = field(default_factory=dict)
    orders: dict[tuple[Hashable, ...], None] = field(default_factory=dict)
    """Each list of variables that a call gave, from which the model's order is known."""
    latest: list[Variable] = field(default_factory=list)
    """The variables of the last call. A call with the same ones needs no `build`."""
    pending_state: dict[str, Any] | None = None
    """State that was read before there were variables to give it to."""


class Optimizer(HookedOptimizer):
    """A Keras optimizer that accepts new variables at any time, as when a layer is unfrozen."""

    built: bool

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._bookkeeping = _Bookkeeping()
        backend.count_atomically(keras_hooks.step_counter(self))

    def create_state(self, variables: list[Variable]) -> None:
        """Create any missing state for `variables`, which are all the variables so far."""
        raise NotImplementedError

    def require_owners(self, variables: list[Variable]) -> None:
        """Raise `ValueError` if no optimizer here would train one of these known variables."""

    def leaves(self) -> list[Any]:
        """Return the optimizers, at any depth, that hold slots and a learning rate."""
        return [self]

    def wrappers(self) -> list[Any]:
        """Return the optimizers, at any depth and outermost first, that only pass gradients on."""
        return []

    def key_of(self, variable: Variable) -> Hashable:
        """Return a hashable key that identifies a variable."""
        return keras_hooks.key_of(self, variable)

    def known_variables(self) -> list[Variable]:
        """Return the variables that `build` and `apply` were given, in the model's order."""
        return list(self._bookkeeping.variables.values())

    def in_model_order(self, variables: list[Variable]) -> list[Variable] | None:
        """Sort variables into the model's order, or return None if that is unknown.

        The order is known once a single call has carried them all.
        """
        by_key = {self.key_of(variable): variable for variable in variables}
        for order in reversed(self._bookkeeping.orders):
            if by_key.keys() <= set(order):
                return [by_key[key] for key in order if key in by_key]
        return None

    def describe(self, variables: list[Variable]) -> list[matching.Entry]:
        """Return the entries by which a saved file identifies these variables."""
        is_ordered = self.in_model_order(self.known_variables()) is not None
        return [matching.describe(variable, is_ordered) for variable in variables]

    def owned_variables(self) -> list[Variable]:
        """Return the known variables, and any that a selector named but no call has carried."""
        in_leaves = (v for leaf in self.leaves() for v in keras_hooks.built_for(leaf))
        return list((self._bookkeeping.variables | {self.key_of(v): v for v in in_leaves}).values())

    def build(self, variables: Sequence[Variable]) -> None:
        """Create the slots of any of these variables that are new, and load any pending state."""
        for variable in variables:
            if not hasattr(variable, "assign"):
                raise TypeError(
                    f"{self.name} trains Keras variables, not a {type(variable).__name__}. Wrap a "
                    "PyTorch parameter once, as `keras.Variable(parameter)`."
                )
        known, given = self._bookkeeping, {self.key_of(v): v for v in variables}
        merged = given if known.variables.keys() <= given.keys() else known.variables | given
        if not self.built or list(merged) != list(known.variables):
            stacks.refuse_clipnorm(self, variables)
            self.create_state(list(merged.values()))
            known.variables, self.built = merged, True
        known.orders[tuple(given)], known.latest = None, list(variables)
        if known.pending_state is not None:
            with backend.outside_trace():
                state.load_slots(self, known.pending_state)
            known.pending_state = None

    def is_empty_call(self, grads: Sequence[Tensor]) -> bool:
        """Return whether `apply` got no gradient, and warn if the optimizer never had one."""
        if len(grads) == 0 and not self.built:
            warnings.warn(
                f"{self.name} got no variables, and trains nothing. A layer has none until it is "
                "built, so call it, or its `build()`, before you take its `trainable_weights`.",
                stacklevel=3,
            )
        return len(grads) == 0

    def pair_up(self, grads: Sequence[Tensor], variables: Sequence[Variable] | None) -> Pairs:
        """Check the arguments of `apply`, build for them, and return (gradient, variable) pairs."""
        if variables is None and not self.built:
            raise ValueError(
                "Pass the variables with their gradients, or call `optimizer.build(variables)`."
            )
        variables = self.known_variables() if variables is None else list(variables)
        if len(grads) != len(variables):
            raise ValueError(f"Got {len(grads)} gradients for {len(variables)} variables.")
        latest = self._bookkeeping.latest
        if len(latest) != len(variables) or not all(map(operator.is_, latest, variables)):
            self.build(variables)
        return list(zip(grads, variables, strict=True))

    def stateless_apply(
        self,
        optimizer_variables: Sequence[Tensor],
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Tensor],
        **options: Any,
    ) -> tuple[list[Tensor], list[Tensor]]:
        # Only values are given. They are those of the variables that are not frozen.
        variables = self.in_model_order([v for v in self.known_variables() if v.trainable]) or []
        if [tuple(v.shape) for v in variables] != [tuple(x.shape) for x in trainable_variables]:
            raise ValueError(
                f"{self.name} cannot tell which variables these {len(trainable_variables)} values "
                "belong to, and a stateless step cannot add slots. After unfreezing a layer, call "
                "`optimizer.build(model.trainable_variables)`."
            )
        if len(grads) != len(variables):
            raise ValueError(f"Got {len(grads)} gradients for {len(variables)} variables.")
        mapping = [
            *zip(variables, trainable_variables, strict=True),
            *zip(self.variables, optimizer_variables, strict=True),
        ]
        with keras.StatelessScope(mapping) as scope:
            self.apply(grads, variables, **options)
        current = scope.get_current_value
        return list(map(current, variables)), list(map(current, self.variables))

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        # Keras pairs variables with their averages by position, so each leaf gets its own list.
        for leaf in self.leaves():
            if leaf.built:
                finalize = keras.optimizers.Optimizer if isinstance(leaf, Optimizer) else type(leaf)
                with keras_hooks.workarounds(leaf):
                    finalize.finalize_variable_values(leaf, keras_hooks.built_for(leaf))
                    for variable in keras_hooks.built_for(leaf) if leaf.use_ema else ():
                        # On JAX it now shares its average's buffer, which a step cannot take twice.
                        variable.assign(keras.ops.copy(keras.ops.convert_to_tensor(variable)))

    def get_slot(self, variable: Variable, name: str) -> Variable:
        """Return a slot that the optimizer, or one of its children, keeps for a variable.

        Args:
            variable: A variable that the optimizer was built for.
            name: The slot's name, as `summary` lists it.

        Raises:
            KeyError: If the variable has no such slot. The message lists those that it has.
            ValueError: If the optimizer was not built for the variable.

        Example:
            >>> import keras, rowwise
            >>> kernel = keras.Variable(keras.ops.zeros((100, 8)))
            >>> optimizer = rowwise.SM3()
            >>> optimizer.build([kernel])
            >>> tuple(optimizer.get_slot(kernel, "accumulator_1").shape)
            (8,)
        """
        stacks.refuse_one_table(variable)
        key = self.key_of(variable)
        for leaf in self.leaves():
            if key in map(self.key_of, keras_hooks.built_for(leaf)):
                slots = {
                    slot.name: slot.value
                    for slot in slots_of(leaf)
                    if slot.owner is not None and self.key_of(slot.owner) == key
                }
                if name not in slots:
                    path = path_of(variable)
                    raise KeyError(f"{path} has no slot {name!r}. It has: {list(slots)}.")
                return slots[name]
        raise ValueError(f"{self.name} was not built for {path_of(variable)}.")

    def summary(self, print_fn: Callable[[str], Any] = print) -> None:
        """Print each variable, the optimizer that owns it, and the memory that its slots take.

        Args:
            print_fn: The function that gets the whole table as one string.

        Raises:
            ValueError: If the optimizer is not built yet.

        Example:
            >>> import keras, rowwise
            >>> optimizer = rowwise.SM3(name="sm3")
            >>> optimizer.build([keras.Variable(keras.ops.zeros((100, 8)), name="kernel")])
            >>> optimizer.summary()
            Variable  Shape     Owner  Slots                         Slot memory
            kernel    (100, 8)  sm3    accumulator_0, accumulator_1        432 B
            Total                                                          432 B
        """
        if not self.built:
            raise ValueError(
                f"{self.name} has no variables yet. Train for a step, or call "
                "`optimizer.build(model.trainable_variables)`."
            )
        print_fn(summarize(self))

    def export_state(self) -> dict[str, Any]:
        """Return the whole state as a flat dict of arrays, in the format of `state.export`."""
        return self._bookkeeping.pending_state or state.export(self)

    def import_state(self, saved: dict[str, Any]) -> None:
        """Load what `export_state` returned.

        If the optimizer is not built yet, the counters load now, and the slots when it is.
        """
        state.load_counts(self, saved)
        if self.built:
            state.load_slots(self, saved)
        else:
            self._bookkeeping.pending_state = saved

    def save_own_variables(self, store: Any) -> None:
        for name, value in self.export_state().items():
            store[name] = value.numpy() if isinstance(value, keras.Variable) else value

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        if state.INDEX in names:
            self.import_state({name: np.asarray(store[name]) for name in names})
        else:
            warnings.warn(f"The file has no state for the optimizer {self.name}.", stacklevel=2)
