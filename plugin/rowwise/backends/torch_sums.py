"""Sums the gradients of repeated ids on PyTorch, with the same bits in every run."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from rowwise.backends.portable import DistinctRows, Tensor


class RepeatedSums(DistinctRows):
    """A sparse gradient in which ids still repeat, and every repeat holds its id's whole sum.

    Removing the repeats would mean waiting for the device to count them. Instead, each repeat
    computes the same update, and writes the same values to the same row.
    """

    def __init__(self, values: Tensor, indices: Tensor, dense_shape: Any, ranks: Tensor) -> None:
        super().__init__(values, indices, dense_shape)
        self.ranks = ranks
        """A number below `len(values)` for each entry. Only entries of one id have the same."""

    def with_values(self, values: Tensor) -> Self:
        return type(self)(values, self.indices, self.dense_shape, self.ranks)

    def distinct_values(self) -> Tensor:
        return torch.zeros_like(self.values).index_copy_(0, self.ranks, self.values)

    def with_distinct_values(self, values: Tensor) -> Self:
        return self.with_values(values.index_select(0, self.ranks))


def sum_on_cpu(ids: Tensor, rows: Tensor, shape: Any) -> DistinctRows:
    """Sum the rows of each id, and keep one row for each."""
    distinct, inverse = torch.unique(ids.long(), return_inverse=True)
    terms = _at_least_float32(rows)
    sums = terms.new_zeros((len(distinct), *rows.shape[1:])).index_add_(0, inverse, terms)
    return DistinctRows(sums.to(rows.dtype), distinct, shape)


def sum_on_device(
    ids: Sequence[Tensor], rows: Sequence[Tensor], shapes: Sequence[Any]
) -> list[RepeatedSums]:
    """Sum the repeats in several gradients of equal size at once, and wait for nothing."""
    matrix, terms = torch.stack(list(ids)).long(), _at_least_float32(torch.stack(list(rows)))
    ranks = torch.searchsorted(matrix.sort().values, matrix)
    places = torch.arange(len(matrix), device=matrix.device)[:, None], ranks
    # On a GPU, `index_put_` sorts its terms. `index_add_` would add them in any order.
    sums = torch.zeros_like(terms).index_put_(places, terms, accumulate=True)
    repeated = sums[places].to(rows[0].dtype)
    return list(map(RepeatedSums, repeated.unbind(), matrix.unbind(), shapes, ranks.unbind()))


def _at_least_float32(rows: Tensor) -> Tensor:
    return rows.to(torch.promote_types(rows.dtype, torch.float32))
