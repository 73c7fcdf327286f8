"""The PyTorch backend.

Keras' tables get dense gradients here, but a wrapped module's may be sparse.
"""

import torch

from rowwise.backends import portable
from rowwise.backends.portable import DistinctRows, Tensor, Variable


class Backend(portable.Backend):
    """The operations on PyTorch, where a sparse gradient is a COO tensor."""

    def sum_repeats(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, torch.Tensor) or not gradient.is_sparse:
            return gradient
        if gradient.sparse_dim() != 1:
            return gradient.to_dense()
        summed = gradient.coalesce()
        return DistinctRows(summed.values(), summed.indices()[0], tuple(variable.shape))

    def gather(self, variable: Variable, ids: Tensor) -> Tensor:
        return torch.index_select(variable.value, 0, ids)

    def scatter(self, variable: Variable, ids: Tensor, rows: Tensor) -> None:
        value = variable.value.detach()
        variable.assign(value.index_copy(0, ids, rows.detach().to(value.dtype)))

    def to_dense(self, gradient: Tensor, variable: Variable) -> Tensor:
        if not isinstance(gradient, DistinctRows):
            return gradient
        zeros = gradient.values.new_zeros(tuple(variable.shape))
        return zeros.index_copy(0, gradient.indices, gradient.values)

    def padded(self, x: Tensor, padding: int) -> Tensor:
        if not x.is_sparse:
            return x
        x = x.coalesce()
        dense = torch.full(x.shape, padding, dtype=x.dtype, device=x.device)
        return dense.index_put(tuple(x.indices()), x.values())

    def is_concrete(self, x: Tensor) -> bool:
        return not (torch.compiler.is_compiling() or x.is_meta)
