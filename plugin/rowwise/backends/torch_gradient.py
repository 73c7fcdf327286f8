"""The gradient of a lookup on PyTorch, which stores only its rows but acts as a dense tensor.

A sparse COO tensor would not do. Keras' own optimizers, most of PyTorch's, and its clipping
all refuse one, and the layer must work with them too. They see an ordinary tensor here, which is
computed when they need it. A Rowwise optimizer reads the rows instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from rowwise.backends.portable import Tensor

aten = torch.ops.aten


@dataclass
class _Contents:
    """The values of a gradient, which all its aliases share."""

    rows: Tensor
    ids: Tensor | None = None
    """The id of each row, with repeats. It is None once `rows` is the whole dense gradient."""


class RowGradient(torch.Tensor):
    """A table's gradient, stored as the rows that were looked up.

    It stays sparse when it is scaled, zeroed, copied or added to another. Any other change in
    place, or any view, makes it dense for good.
    """

    contents: _Contents
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, shape: Any, contents: _Contents) -> "RowGradient":
        rows = contents.rows
        made = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=rows.dtype, device=rows.device)
        made.contents = contents
        return made

    @property
    def ids(self) -> Tensor | None:
        """The id of each of `rows`, or None if the gradient has become dense."""
        return self.contents.ids

    @property
    def rows(self) -> Tensor:
        """The values that are stored."""
        return self.contents.rows

    def as_dense(self, for_good: bool = False) -> Tensor:
        """Return the gradient as a plain tensor. With `for_good`, the two share their memory."""
        if self.ids is None:
            return self.rows
        dense = _scattered(self.shape, self.ids, self.rows)
        if for_good:
            self.contents.rows, self.contents.ids = dense, None
        return dense

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (result := _keep_sparse(op, args, kwargs or {})) is not None:
            return result
        shares_memory = any(argument.alias_info for argument in op._schema.arguments)
        dense = partial(tree_map_only, cls, lambda x: x.as_dense(for_good=shares_memory))
        return op(*dense(args), **dense(kwargs or {}))

    # The methods below do not pass through `__torch_dispatch__`.

    @property
    def data(self) -> Tensor:
        """An alias that shares the values. Assigning to it replaces them."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        given = value.contents if isinstance(value, RowGradient) else _Contents(value)
        self.contents.rows, self.contents.ids = given.rows, given.ids

    def numpy(self, *, force: bool = False) -> Any:
        return self.as_dense(for_good=True).numpy(force=force)

    def tolist(self) -> Any:
        return self.as_dense().tolist()

    def __repr__(self) -> str:
        return f"RowGradient(shape={tuple(self.shape)}, ids={self.ids}, rows={self.rows})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_dense().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.as_dense().clone()


def is_sparse(x: Any) -> bool:
    """Return whether this is a `RowGradient` that still stores only some rows."""
    return isinstance(x, RowGradient) and x.ids is not None


def _keep_sparse(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor | None:
    """Run an operation on the rows alone, or return None if it needs the dense gradient."""
    operands: list[Any] = [*args, None, None]
    x, other, *_ = operands
    if not is_sparse(x):
        return None
    if op is aten.detach.default:
        return RowGradient(x.shape, x.contents)
    is_scalar = isinstance(other, int | float) or getattr(other, "ndim", None) == 0
    is_alike = is_sparse(other) and (other.shape, other.dtype) == (x.shape, x.dtype) and not kwargs
    if op in (aten.mul.Tensor, aten.mul_.Tensor) and is_scalar:
        rows, ids = x.rows * other, x.ids
    elif op in (aten.div.Tensor, aten.div_.Tensor) and is_scalar:
        rows, ids = x.rows / other, x.ids
    elif op in (aten.add.Tensor, aten.add_.Tensor) and is_alike:
        rows, ids = torch.cat([x.rows, other.rows]), torch.cat([x.ids, other.ids])
    elif op is aten.copy_.default and is_alike and other.device == x.device:
        rows, ids = other.rows, other.ids  # They can be shared, as nothing changes them in place.
    elif op is aten.zero_.default or _makes_empty_twin(op, args, kwargs):
        rows, ids = x.rows[:0], x.ids[:0]
    else:
        return None
    if not op._schema.is_mutable:
        return RowGradient(x.shape, _Contents(rows, ids))
    x.contents.rows, x.contents.ids = rows, ids
    return x


def _makes_empty_twin(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether autograd is allocating a copy of a gradient, which `copy_` will then fill."""
    if op is not aten.new_empty_strided.default:
        return False
    x, shape, strides = args
    layout = tuple(shape), tuple(strides), kwargs.get("dtype"), kwargs.get("device")
    return layout == (x.shape, x.stride(), x.dtype, x.device)


def _scattered(shape: Any, ids: Tensor, rows: Tensor) -> Tensor:
    """Return the dense gradient of a lookup, as `nn.Embedding` computes it."""
    return aten.embedding_dense_backward(rows, ids, shape[0], -1, False)


class LookUp(torch.autograd.Function):
    """The operation that reads rows of a table, and gives the table a `RowGradient`."""

    @staticmethod
    def forward(context: Any, table: Tensor, ids: Tensor) -> Tensor:
        context.save_for_backward(ids)
        context.shape = table.shape
        return table.index_select(0, ids)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, rows: Tensor) -> tuple[Tensor, None]:
        (ids,) = context.saved_tensors
        if torch.is_grad_enabled():  # The gradient will be differentiated in turn.
            return _scattered(context.shape, ids, rows), None
        return RowGradient(context.shape, _Contents(rows, ids)), None
