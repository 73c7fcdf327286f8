"""The JAX backend, which recovers sparse gradients although JAX's are always dense.

A lookup's backward pass returns the true dense gradient, and records which rows it is made of. An
optimizer that gets that very object uses the rows, and XLA never computes the rest. If anything
came between (a regularizer, `remat`), the object is a different one and the dense gradient is
used. So the shortcut can be missed, but it cannot give a wrong result.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import keras
from jax import numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.experimental.sparse import BCOO, JAXSparse
from jax.extend.core import get_opaque_trace_state

from rowwise.backends import jax_sums, portable
from rowwise.backends.portable import DistinctRows, Tensor, Variable

T = TypeVar("T")


class _WeakArrayMap(Generic[T]):
    """A map keyed by an array's identity, whose entries last as long as their arrays.

    Arrays cannot be keys of a dict.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def put(self, array: Tensor, value: T) -> None:
        key = id(array)
        self._entries[key] = weakref.ref(array, lambda _: self._entries.pop(key, None)), value

    def get(self, array: Tensor) -> T | None:
        entry = self._entries.get(id(array))
        return entry[1] if entry and entry[0]() is array else None


_rows_of: _WeakArrayMap[tuple[Tensor, Tensor]] = _WeakArrayMap()
"""For a dense gradient, the ids and rows that it is the sum of."""
_latest_of: _WeakArrayMap[tuple[Any, Tensor]] = _WeakArrayMap()
"""For a table that is being differentiated, the alias that its last lookup returned."""


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _take(shape: tuple[int, ...], table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows, and an alias of the table.

    If the next lookup reads the alias, the gradients of both lookups are joined into one set of
    rows.
    """
    return table[ids], table


def _take_forward(shape: tuple[int, ...], table: Any, ids: Any) -> tuple[Any, Tensor]:
    return (table.value[ids.value], table.value), ids.value


def _take_backward(shape: tuple[int, ...], ids: Tensor, cotangents: Any) -> tuple[Tensor, None]:
    rows, later = cotangents
    if isinstance(rows, SymbolicZero):
        return later, None
    if isinstance(later, SymbolicZero):
        dense = jnp.zeros(shape, rows.dtype).at[ids].add(rows)
        _rows_of.put(dense, (ids, rows))
    else:
        dense = later.at[ids].add(rows)
        if known := _rows_of.get(later):
            _rows_of.put(dense, (jnp.append(ids, known[0]), jnp.concatenate([rows, known[1]])))
    return dense, None


_take.defvjp(_take_forward, _take_backward, symbolic_zeros=True)


class Backend(portable.Backend):
    """The operations on JAX, where a sparse gradient is a `BCOO` or a recorded lookup's."""

    gives_sparse_gradients = True

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        if isinstance(gradient, BCOO) and (gradient.n_batch, gradient.n_sparse) == (0, 1):
            ids, rows = gradient.indices[:, 0], gradient.data
        elif isinstance(gradient, JAXSparse):
            return gradient.todense()
        elif known := _rows_of.get(gradient):
            ids, rows = known
        else:
            return gradient
        add = jax_sums.sum_on_cpu if jax.default_backend() == "cpu" else jax_sums.sum_on_device
        terms = rows.astype(jnp.promote_types(rows.dtype, "float32"))
        distinct, sums = add(ids, terms, past_the_end=variable.shape[0])
        return DistinctRows(sums.astype(rows.dtype), distinct, tuple(variable.shape))

    def stored_values(self, gradient: Tensor) -> Tensor:
        known = _rows_of.get(gradient)
        return known[1] if known else gradient

    def record_division(self, quotient: Tensor, gradient: Tensor, divisor: Tensor) -> None:
        if known := _rows_of.get(gradient):
            _rows_of.put(quotient, (known[0], keras.ops.divide(known[1], divisor)))

    def for_stock_optimizer(self, gradient: Tensor, variable: Variable) -> Tensor:
        if isinstance(gradient, JAXSparse):
            return gradient.todense()
        return self.to_dense(gradient, variable)

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, DistinctRows):
            return gradient
        zeros = jnp.zeros(tuple(variable.shape), gradient.values.dtype)
        return zeros.at[gradient.indices].add(gradient.values, mode="drop", unique_indices=True)

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        return jnp.asarray(variable.value).at[ids].get(mode="clip")

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        value = jnp.asarray(variable.value)
        # Unless it knows that no id repeats, XLA's deterministic mode takes a slow path on a GPU.
        rows = rows.astype(value.dtype)
        variable.assign(value.at[ids].set(rows, mode="drop", unique_indices=True))

    def look_up(self, table: Variable, ids: Tensor) -> Tensor:
        value = jnp.asarray(table.value)
        if self.is_concrete(value):
            return value[ids]
        # A copy from inside another transformation, such as `remat`, must not leak out of it.
        trace, latest = get_opaque_trace_state(), _latest_of.get(value)
        source = latest[1] if latest and latest[0] == trace else value
        rows, passed_on = _take(value.shape, source, ids)
        _latest_of.put(value, (trace, passed_on))
        return rows

    def padded(self, x: Tensor, padding: int) -> Tensor:
        if not isinstance(x, BCOO):
            return x
        return BCOO((x.data - padding, x.indices), shape=x.shape).todense() + padding

    def is_concrete(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def branch(
        self, condition: Tensor, change: Callable[[], None], variables: list[Variable]
    ) -> None:
        if self.is_concrete(condition):
            super().branch(condition, change, variables)
            return
        before = [variable.value for variable in variables]

        def changed() -> list[Tensor]:
            with keras.StatelessScope(list(zip(variables, before, strict=True))) as scope:
                change()
            return [scope.get_current_value(variable) for variable in variables]

        after = jax.lax.cond(condition, changed, lambda: before)
        for variable, value in zip(variables, after, strict=True):
            variable.assign(value)
