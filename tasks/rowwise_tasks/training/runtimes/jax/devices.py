"""Keras variables on a mesh of JAX devices, and compiled functions that change them in place.

JAX's arrays are immutable. So a compiled function takes the variables' values as arguments, runs
in a `keras.StatelessScope`, and returns the new values. The old ones are donated, which lets XLA
write the new ones into the same memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor, Variable
from rowwise_tasks.training.runtime_api.base import Devices, Loop, NewVariables
from rowwise_tasks.training.runtime_api.padding import padded, padded_rows

_AXIS = "devices"


class Mesh(Devices):
    """One or more JAX devices, which divide each batch among them.

    Each has a copy of every variable or, if `is_sharded`, an equal range of each stack's rows. XLA
    adds the communication between them.
    """

    def __init__(self, accelerator: str, devices: Sequence[Any], is_sharded: bool = False) -> None:
        count = len(devices)
        is_host = accelerator == "cpu" and count == 1
        super().__init__(accelerator, count, is_host, count if is_sharded else 1)
        mesh = jax.sharding.Mesh(np.array(devices), (_AXIS,))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._divided = NamedSharding(mesh, PartitionSpec(_AXIS))
        self._by_row = self._divided if is_sharded else self._replicated
        self._gather = jax.jit(_gather, out_shardings=self._replicated)
        self._scatter = jax.jit(_scatter, out_shardings=self._by_row, donate_argnums=0)

    def create(self, make: Callable[[], NewVariables], given: Sequence[Variable] = ()) -> None:
        # `make` is traced, and not run, or it would make each table whole on the first device.
        made: list[Variable] = []

        def initial_values(values: list[Tensor]) -> list[list[Tensor]]:
            _assign_all(given, values)
            by_row, others = make()
            made.extend([*by_row, *others])
            # A slot that starts as a copy of its table needs memory of its own.
            return [[jnp.copy(each.value) for each in group] for group in (by_row, others)]

        before = [variable.value for variable in given]
        compiled = jax.jit(initial_values, out_shardings=[self._by_row, self._replicated])
        by_row, others = compiled(before)
        _assign_all([*given, *made], [*before, *by_row, *others])

    def assign(self, variable: Variable, value: Array) -> None:
        variable.assign(jax.device_put(np.array(value, variable.dtype), variable.value.sharding))

    def read_rows(self, variable: Variable, rows: Array) -> Array:
        gathered = self._gather(variable.value, padded_rows(rows, variable.shape[0]))
        return np.asarray(gathered)[: len(rows)].copy()

    def write_rows(self, variable: Variable, rows: Array, values: Array) -> None:
        rows = padded_rows(rows, variable.shape[0])
        # Without the wait, a whole table's values could queue up on the device.
        written = self._scatter(variable.value, rows, padded(values, len(rows)))
        variable.assign(written.block_until_ready())

    def upload(self, arrays: Sequence[Array]) -> Sequence[Tensor]:
        return jax.device_put(arrays, self._replicated)

    def compile(
        self,
        function: Callable[..., Any],
        variables: Sequence[Variable] = (),
        assigns: bool = False,
    ) -> Callable[..., Any]:
        pure = partial(_pure, function, variables)
        if assigns:
            return DonatingFunction(pure, variables, self._replicated)
        jitted = jax.jit(lambda *arguments: pure(*arguments)[1], out_shardings=self._replicated)
        return lambda *inputs: jitted([variable.value for variable in variables], *inputs)

    def compile_loop(self, step: Callable[..., Tensor], variables: Sequence[Variable]) -> Loop:
        def loop(
            values: list[Tensor], window: Sequence[Tensor], start: Tensor, stop: Tensor
        ) -> tuple[list[Tensor], Tensor]:
            def body(index: Tensor, carried: Any) -> tuple[list[Tensor], Tensor]:
                values, losses = carried
                values, loss = _pure(step, variables, values, *(x[index] for x in window))
                return values, losses.at[index].set(loss)

            return jax.lax.fori_loop(start, stop, body, (values, jnp.zeros(len(window[0]))))

        return DonatingFunction(loop, variables, self._replicated)

    def split(self, examples: Tensor) -> Tensor:
        if self.count == 1:
            return examples
        return jax.lax.with_sharding_constraint(examples, self._divided)


class DonatingFunction:
    """A compiled function that updates variables in place, by donating their buffers.

    Attributes:
        jitted: Takes the variables' values and then the arguments. Returns the new values, each
            sharded as it was, and the function's result.
    """

    def __init__(
        self, pure: Callable[..., Any], variables: Sequence[Variable], replicated: NamedSharding
    ) -> None:
        self.variables = variables
        shardings = [variable.value.sharding for variable in variables]
        self.jitted = jax.jit(pure, out_shardings=(shardings, replicated), donate_argnums=0)

    def __call__(self, *arguments: Any) -> Any:
        values, result = self.jitted([variable.value for variable in self.variables], *arguments)
        _assign_all(self.variables, values)
        return result


def _pure(
    function: Callable[..., Any], variables: Sequence[Variable], values: list[Tensor], *inputs: Any
) -> tuple[list[Tensor], Any]:
    """Run a function with these values in its variables, and return the new values too."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function(*inputs)
    return [scope.get_current_value(variable) for variable in variables], result


def _assign_all(variables: Sequence[Variable], values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.at[rows].get(mode="clip")


def _scatter(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return table.at[rows].set(values, mode="drop", unique_indices=True)
