"""How a numeric column becomes a model's input."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowwise.arrays import Array

TransformType = Literal[
    "standardize", "signed_log", "quantile_buckets", "piecewise_linear", "calendar"
]
BUCKETED: tuple[TransformType, ...] = ("quantile_buckets", "piecewise_linear")
HOURS, WEEKDAYS = 24, 7
TIME_UNITS = (1e11, 1e14, 1e17)
"""The magnitudes from which a time since 1970 counts milliseconds, microseconds and nanoseconds."""
HOURS_FROM_MONDAY_TO_1970 = 3 * HOURS
TREND_STEPS = 2**16
"""A calendar's code carries its trend as a fraction, in steps that float32 holds exactly beside any
hour of the week."""

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "?", "\\n", "-", "--", "–", "—")
"""The texts that mean a missing number, in any case. MySQL writes a backslash and an N."""
MAX_MAGNITUDE = 1e4
"""The cap on the absolute value of an input, so that nothing overflows."""


class Transform(NamedTuple):
    """How one numeric column becomes inputs, as fitted on the training rows."""

    mean: float = 0.0
    stddev: float = 1.0
    type: TransformType = "standardize"
    buckets: int = 0
    """The number of quantile buckets, or 0 if the column is not bucketed."""
    edges: Sequence[float] = ()
    """Where each bucket but the first begins. Few distinct values leave some buckets unused.

    For `piecewise_linear`, they are the ends of all the pieces. For a trend, they are the first
    and the last time, in seconds.
    """
    missing_indicator: bool = False
    """Whether a standardized column has a second input, which is 1 where the value is missing."""
    trend: bool = False
    """Whether a calendar has one more input, which rises from the first time to the last."""

    @property
    def width(self) -> int:
        """The number of model inputs. A column with buckets has one more for a missing value."""
        if self.type == "calendar":
            return HOURS + WEEKDAYS + self.trend
        return self.buckets + 1 + self.missing_indicator

    def code(self, values: Array) -> NDArray[np.float32]:
        """Return one number for each value, from which `expand` makes the column's inputs.

        It is the standardized value, the bucket counted from 1, the position among the pieces, or
        the hour of the week with any trend as its fraction.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            if self.type == "quantile_buckets":
                coded = 1.0 + np.searchsorted(self.edges, values, side="right")
            elif self.type == "piecewise_linear":
                coded = np.interp(values, self.edges, np.arange(len(self.edges)))
            elif self.type == "calendar":
                seconds = in_seconds(values)
                coded = (seconds // 3600 + HOURS_FROM_MONDAY_TO_1970) % (HOURS * WEEKDAYS)
                coded += self.trend_of(np, seconds) if self.trend else 0
            else:
                rescaled = signed_log(values) if self.type == "signed_log" else values
                coded = np.clip((rescaled - self.mean) / self.stddev, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        return np.where(np.isfinite(values), coded, self.missing_code).astype(np.float32)

    def trend_of(self, xp: Any, seconds: Any) -> Any:
        """Return the fraction of a code: 0 at the first training time, and nearly 1 at the last."""
        first, last = np.array(self.edges)
        elapsed = xp.clip((seconds - first) / (last - first), 0, 1)
        return xp.floor(elapsed * (TREND_STEPS - 1) + 0.5) / TREND_STEPS

    @property
    def missing_code(self) -> float:
        """The code of a missing value. 0 stands for the mean, or for a bucket of its own."""
        return 0.0 if self.width == 1 or self.type == "quantile_buckets" else np.nan

    def expand(self, xp: Any, codes: Any) -> Any:
        """Return the inputs for some codes, on a new last axis. `xp` is NumPy, or like it."""
        codes = codes[..., None]

        def counting(count: int) -> Array:
            return np.arange(count, dtype=np.float32)

        def joined(*parts: Any) -> Any:
            return xp.concatenate([xp.asarray(x, np.float32) for x in parts], axis=-1)

        if self.width == 1:
            return codes
        if self.type == "quantile_buckets":
            return joined(codes == counting(self.width))
        if self.type == "calendar":
            hour = xp.floor(codes)
            parts = [hour % HOURS == counting(HOURS), hour // HOURS == counting(WEEKDAYS)]
            if self.trend:
                parts.append(xp.where(xp.isnan(codes), xp.zeros_like(codes), codes - hour - 0.5))
            return joined(*parts)
        is_missing = xp.isnan(codes)
        values = xp.where(is_missing, xp.zeros_like(codes), codes)
        if self.type == "piecewise_linear":  # Each piece fills up in turn (Gorishniy et al. 2022).
            filled = xp.clip(values - counting(self.buckets), 0, 1) - 0.5
            values = xp.where(is_missing, xp.zeros_like(filled), filled)
        return joined(values, is_missing)

    def compact(self, xp: Any, inputs: Any) -> Any:
        """Turn the result of `expand` back into a few ordered numbers, for trees to compare.

        Buckets and pieces give one number, in which a missing value is the lowest. A calendar gives
        its hour, its weekday and any trend.
        """
        if self.type == "calendar":
            factors = np.zeros((self.width, 2 + self.trend))
            factors[:HOURS, 0] = np.arange(1, HOURS + 1)
            factors[HOURS : HOURS + WEEKDAYS, 1] = np.arange(1, WEEKDAYS + 1)
            factors[HOURS + WEEKDAYS :, 2:] = 1
        elif self.type == "quantile_buckets":
            factors = np.arange(float(self.width))[:, None]
        elif self.type == "piecewise_linear":
            factors = np.append(np.ones(self.buckets), -self.buckets)[:, None]
        else:
            return inputs
        # In float64 the sums are exact, so they do not depend on the size of the batch.
        return xp.asarray(xp.matmul(xp.asarray(inputs, np.float64), factors), np.float32)


def in_seconds(times: Array) -> Array:
    """Convert times since 1970 to seconds, from whichever unit their size suggests."""
    return times / 1000.0 ** np.searchsorted(TIME_UNITS, np.abs(times), "right")


def signed_log(values: Array) -> Array:
    """Return sign(x)·log(1 + |x|), which compresses long tails on both sides of 0."""
    return np.sign(values) * np.log1p(np.abs(values))


def expanded(codes: Array, transforms: Sequence[Transform]) -> Array:
    """Expand (rows, columns) codes into the model's numeric inputs."""
    if all(transform.width == 1 for transform in transforms):
        return codes
    parts, end = [], 0
    for _, run in groupby(transforms, lambda each: (each.type, each.width)):
        first, *others = run  # Neighbours of one kind are expanded in one go.
        inputs = first.expand(np, codes[:, end : (end := end + 1 + len(others))])
        parts.append(inputs.reshape(len(codes), (1 + len(others)) * first.width))
    return np.concatenate(parts, axis=1)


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
