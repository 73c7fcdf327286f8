"""How a numeric column becomes a model's input."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowwise.arrays import Array

TransformType = Literal["standardize", "signed_log", "quantile_buckets"]

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "?", "\\n", "-", "--", "–", "—")
"""The texts that mean a missing number, in any case. MySQL writes a backslash and an N."""
MAX_MAGNITUDE = 1e4
"""The cap on the absolute value of an input, so that nothing overflows."""


class Transform(NamedTuple):
    """How one numeric column is standardized or bucketed, as fitted on the training rows."""

    mean: float = 0.0
    stddev: float = 1.0
    type: TransformType = "standardize"
    buckets: int = 0
    """The number of quantile buckets, or 0 if the column is not bucketed."""
    edges: Sequence[float] = ()
    """Where each bucket but the first begins. Few distinct values leave some buckets unused."""

    @property
    def width(self) -> int:
        """The number of model inputs: 1, or one for each bucket and one for a missing value."""
        return self.buckets + 1

    def code(self, values: Array) -> NDArray[np.float32]:
        """Return each value standardized, or its bucket's number, counted from 1.

        A missing value becomes 0, which stands for the mean or for no bucket.
        """
        with np.errstate(over="ignore"):
            if self.buckets:
                coded = 1.0 + np.searchsorted(self.edges, values, side="right")
            else:
                rescaled = signed_log(values) if self.type == "signed_log" else values
                coded = np.clip((rescaled - self.mean) / self.stddev, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        return np.where(np.isfinite(values), coded, 0).astype(np.float32)


def signed_log(values: Array) -> Array:
    """Return sign(x)·log(1 + |x|), which compresses long tails on both sides of 0."""
    return np.sign(values) * np.log1p(np.abs(values))


def one_hot(codes: Array, widths: Sequence[int]) -> Array:
    """Expand (rows, columns) codes into the model's numeric inputs.

    A bucketed column becomes one-hot, and a column of width 1 stays as it is.
    """
    if sum(widths) == len(widths):
        return codes
    is_bucket = np.array(widths) > 1
    positions = np.cumsum([0, *widths[:-1]]) + (codes * is_bucket).astype(np.int64)
    inputs = np.zeros((len(codes), sum(widths)), np.float32)
    np.put_along_axis(inputs, positions, np.where(is_bucket, 1, codes), axis=1)
    return inputs


def missing_numbers(markers: Collection[str]) -> list[float]:
    """Return the missing-value markers that are numbers.

    They are compared as numbers, since a file may also write -999 as -999.0.
    """
    numbers = []
    for marker in markers:
        try:
            numbers.append(float(marker))
        except ValueError:
            continue
    return numbers
