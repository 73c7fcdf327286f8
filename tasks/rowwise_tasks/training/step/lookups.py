"""The rows that a batch looks up in a stack, in the fixed shapes that a compiled step needs."""

from typing import NamedTuple

from rowwise.backends.portable import Tensor


class Lookup(NamedTuple):
    """The rows that a batch reads from one stack, with one id for each example and feature."""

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
    """Each id's weight in its bag."""
    bags: Tensor
    """Each id's bag, numbered as its example times the number of features, plus its feature."""


AnyLookup = Lookup | BagLookup
