"""The rows that a batch looks up in a stack, in the fixed shapes that a compiled step needs."""

from typing import NamedTuple

from rowwise.backends.portable import Tensor


class Lookup(NamedTuple):
    rows: Tensor
    """The distinct rows of a stack that the batch reads, padded with a row past the end."""
    places: Tensor
    """For each example and feature, its index in `rows`."""


class BagLookup(NamedTuple):
    """A `Lookup` of bags. Padding is an id with no weight, in a bag past the last."""

    rows: Tensor
    """The distinct rows of a stack that the batch reads, padded with a row past the end."""
    places: Tensor
    """For each id, its index in `rows`."""
    weights: Tensor
    bags: Tensor
    """For each id, its example times the number of features, plus its feature."""


AnyLookup = Lookup | BagLookup
