"""How a numeric column becomes a model's input."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowwise.arrays import Array

TransformType = Literal["standardize", "signed_log", "quantile_buckets"]

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "?", "\\n", "-", "--", "–", "—")
"""How a missing number may be spelt, in any case. MySQL writes a backslash and an N."""
FARTHEST = 1e4
"""Inputs are capped here, so that nothing overflows."""


class Transform(NamedTuple):
    """What the training rows taught about one column."""

    mean: float = 0.0
    stddev: float = 1.0
    type: TransformType = "standardize"
    buckets: int = 0
    edges: Sequence[float] = ()
    """Where each bucket but the first begins. Few distinct values leave some buckets unused."""

    @property
    def width(self) -> int:
        return self.buckets + 1

    def code(self, values: Array) -> NDArray[np.float32]:
        """Standardized, or a bucket's number from 1. A missing value is 0: the mean, or none."""
        with np.errstate(over="ignore"):
            if self.buckets:
                coded = 1.0 + np.searchsorted(self.edges, values, side="right")
            else:
                spread = signed_log(values) if self.type == "signed_log" else values
                coded = np.clip((spread - self.mean) / self.stddev, -FARTHEST, FARTHEST)
        return np.where(np.isfinite(values), coded, 0).astype(np.float32)


def signed_log(values: Array) -> Array:
    return np.sign(values) * np.log1p(np.abs(values))


def one_hot(codes: Array, widths: Sequence[int]) -> Array:
    """The model's numeric inputs from (rows, columns) codes. A column of width 1 stays as it is."""
    if sum(widths) == len(widths):
        return codes
    is_bucket = np.array(widths) > 1
    places = np.cumsum([0, *widths[:-1]]) + (codes * is_bucket).astype(np.int64)
    inputs = np.zeros((len(codes), sum(widths)), np.float32)
    np.put_along_axis(inputs, places, np.where(is_bucket, 1, codes), axis=1)
    return inputs


def missing_numbers(markers: Collection[str]) -> list[float]:
    """Those markers that are numbers, such as -999, which a file may also spell -999.0."""
    found = []
    for marker in markers:
        try:
            found.append(float(marker))
        except ValueError:
            continue
    return found
