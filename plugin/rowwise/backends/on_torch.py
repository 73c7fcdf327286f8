"""The PyTorch backend, which updates rows in place and never waits for a GPU.

PyTorch launches each operation from Python, and on a GPU the launches cost more than the work. So
tables of the same shape share their operations wherever they can.
"""

from collections.abc import Sequence
from functools import lru_cache, wraps
from typing import Any, cast

import torch
from keras.src.backend.common.stateless_scope import in_stateless_scope

from rowwise.backends import portable, torch_gradient, torch_sums
from rowwise.backends.grouping import grouped
from rowwise.backends.portable import DistinctRows, Function, Tensor, Variable
from rowwise.backends.torch_gradient import RowGradient


class Backend(portable.Backend):
    """The operations on PyTorch, where a sparse gradient is a `RowGradient` or a COO tensor."""

    gives_sparse_gradients = True
    joins_row_updates = True

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        return self.sum_all_repeats([gradient], [variable])[0]

    def sum_all_repeats(self, grads: Sequence[Tensor], variables: Sequence[Variable]) -> list[Any]:
        if not any(map(_may_be_sparse, grads)):
            return list(grads)
        lookups = {i: found for i, g in enumerate(grads) if (found := _ids_and_rows(g))}
        summed = [g if i in lookups else _as_dense(g) for i, g in enumerate(grads)]
        for group in grouped(lookups, lambda i: (lookups[i][1].shape, lookups[i][1].dtype)):
            ids, rows = zip(*(lookups[i] for i in group), strict=True)
            shapes = [tuple(variables[i].shape) for i in group]
            sums: Any = (
                torch_sums.sum_on_device(ids, rows, shapes)
                if self.reading_waits(rows[0])
                else map(torch_sums.sum_on_cpu, ids, rows, shapes)
            )
            for i, gradient in zip(group, sums, strict=True):
                summed[i] = gradient
        return summed

    def stored_values(self, gradient: Tensor) -> Tensor:
        found = _ids_and_rows(gradient)
        return found[1] if found else gradient

    def for_stock_optimizer(self, gradient: Tensor, variable: Variable) -> Tensor:
        return _as_dense(self.to_dense(gradient, variable))

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, DistinctRows):
            return gradient
        zeros = gradient.values.new_zeros(tuple(variable.shape))
        return zeros.index_copy_(0, gradient.indices, gradient.values)

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        return torch.index_select(variable.value, 0, ids)

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        value = variable.value
        with torch.no_grad():
            if in_stateless_scope():  # The caller's tensors must keep their values.
                variable.assign(value.index_copy(0, ids, rows.to(value.dtype)))
            else:
                value.index_copy_(0, ids, rows.to(value.dtype))

    def look_up(self, table: Variable, ids: Tensor) -> Tensor:
        value = table.value
        # Function transforms and sharding pass other types, and an export needs plain operations.
        is_exported = torch.jit.is_tracing() or torch.compiler.is_compiling()
        if type(value) is torch.nn.Parameter and not is_exported:
            return torch_gradient.LookUp.apply(value, ids)
        return self.gather(table, ids)

    def split(self, x: Tensor, sizes: Sequence[Any]) -> Sequence[Tensor]:
        return x.split(list(sizes))

    def constant(self, values: tuple[int, ...], like: Tensor) -> Tensor:
        make = _constant if type(like) is torch.Tensor else _constant.__wrapped__
        return make(values, like.dtype, like.device)

    def padded(self, x: Tensor, padding: int) -> Tensor:
        if not x.is_sparse:
            return x
        x = x.coalesce()
        dense = torch.full(x.shape, padding, dtype=x.dtype, device=x.device)
        return dense.index_put(tuple(x.indices()), x.values())

    def is_concrete(self, x: Tensor) -> bool:
        return not (torch.compiler.is_compiling() or x.is_meta)

    def is_wide_on_host(self, x: Any) -> bool:
        if type(x) is not torch.Tensor:
            return super().is_wide_on_host(x)
        is_readable = self.is_concrete(x) and not (x.is_sparse or self.reading_waits(x))
        return x.dtype == torch.int64 and is_readable

    def reading_waits(self, x: Tensor) -> bool:
        return not x.is_cpu

    def keeps_lookups_sparse(self, call: Function) -> Function:
        # A backward pass that `torch.compile` made can only give a dense gradient.
        return torch.compiler.disable(call)

    def keeps_updates_sparse(self, apply: Function) -> Function:
        # `torch.compile` may turn an update in place into a copy of the whole table.
        uncompiled = torch.compiler.disable(apply)

        @wraps(apply)
        def choose(optimizer: Any, grads: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
            is_compiled = torch.compiler.is_compiling() and not any(map(_may_be_sparse, grads))
            return (apply if is_compiled else uncompiled)(optimizer, grads, *args, **kwargs)

        return cast(Function, choose)


@lru_cache(maxsize=256)
def _constant(values: tuple[int, ...], dtype: Any, device: Any) -> Tensor:
    """Return integers as a tensor. They are cached, since each copy to a GPU waits for it."""
    return torch.tensor(values, dtype=dtype, device=device)


def _is_coo(gradient: Any) -> bool:
    return isinstance(gradient, torch.Tensor) and gradient.is_sparse


def _may_be_sparse(gradient: Any) -> bool:
    return isinstance(gradient, RowGradient) or _is_coo(gradient)


def _ids_and_rows(gradient: Any) -> tuple[Tensor, Tensor] | None:
    """Return the ids of a sparse gradient, with repeats, and their rows. A dense one has none."""
    if torch_gradient.is_sparse(gradient):
        return gradient.ids, gradient.rows
    if _is_coo(gradient) and gradient.sparse_dim() == 1:
        return gradient._indices()[0], gradient._values()  # `coalesce` would wait for the device.
    return None


def _as_dense(gradient: Any) -> Tensor:
    if isinstance(gradient, RowGradient):
        return gradient.as_dense()
    return gradient.to_dense() if _is_coo(gradient) else gradient
