"""A model's initial weights, which depend only on the seed and each variable's logical name."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rowwise.arrays import Array
from rowwise.families.architecture import UNKNOWN_ROW, Architecture
from rowwise.families.layers import DeepFamily
from rowwise.families.tasks import LabelScale
from rowwise.settings.optimizers import Shape

_BLOCK = 1 << 20


@dataclass(frozen=True)
class InitialWeights:
    """Generates the initial value of any of a model's variables."""

    architecture: Architecture
    label: LabelScale
    seed: int
    biases: Mapping[str, Array] = field(default_factory=dict)
    """The initial biases of any tables whose biases do not start at zero."""
    untrained: Mapping[str, Array] = field(default_factory=dict)
    """For some tables, a mask of the rows that no training row has. They start at zero."""

    def __call__(self, path: str, out: Array | None = None) -> Array:
        """Return a variable's initial value.

        If `out` is given, that array is filled, so that a table is never in memory twice.
        """
        shape = self.architecture.shapes()[path] if out is None else out.shape
        value = np.empty(shape, np.float32) if out is None else out
        if path.startswith("tables/"):
            for rows, values in self._table(path, shape):
                value[rows[0] : rows[-1] + 1] = values
        else:
            value[...] = self._dense(path, shape)
        return value

    def runs(self, path: str) -> Iterator[tuple[Array, Array]]:
        """Yield a table's row numbers and their initial values, a few megabytes at a time."""
        return self._table(path, self.architecture.shapes()[path])

    def _dense(self, path: str, shape: Shape) -> Any:
        model, name = self.architecture, path.partition("/")[2]
        if path == "dense/output/bias" and math.prod(shape) == len(model.task.labels):
            return model.task.baseline_score(self.label)
        if name in self._given:
            return self._given[name]
        return model.family.first_value(name, shape, self._rng(path))

    @cached_property
    def _given(self) -> Mapping[str, Array]:
        return self.architecture.family.initial_values(self.architecture.signature, self.seed)

    def _table(self, path: str, shape: Shape) -> Iterator[tuple[Array, Array]]:
        (count, width), rng = shape, self._rng(path)
        for table, values in self.biases.items():
            if path == f"tables/{table}/bias":
                yield np.arange(count), values[:, None]
                return
        family = self.architecture.family
        stddev = family.table_stddev(width) * (
            family.table_scale if isinstance(family, DeepFamily) else 1
        )
        is_random, done, leftover = path.endswith("/embeddings"), 0, np.empty(0, np.float32)
        for start in range(0, count * width, _BLOCK):
            size = min(_BLOCK, count * width - start)
            drawn = _truncated_normal(size, rng) if is_random else np.zeros(size, np.float32)
            drawn *= stddev
            drawn = np.append(leftover, drawn)  # A block may end within a row.
            values, leftover = np.split(drawn, [len(drawn) // width * width])
            rows, values = (
                np.arange(done, done := done + len(values) // width),
                values.reshape(-1, width),
            )
            # Training may never touch it, and an unseen id must not be scored by noise.
            values[rows == UNKNOWN_ROW] = 0
            if (
                untrained := self.untrained.get(path[len("tables/") :].rpartition("/")[0])
            ) is not None:
                values[untrained[rows]] = 0
            if len(rows):
                yield rows, values

    def _rng(self, path: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *hashlib.sha256(path.encode()).digest()])


def _truncated_normal(size: int, rng: np.random.Generator) -> Array:
    """Draw from a standard normal, and redraw any value beyond ±2."""
    block = rng.standard_normal(size, np.float32)
    far = np.flatnonzero(np.abs(block) > 2)
    while far.size:
        block[far] = rng.standard_normal(far.size, np.float32)
        far = far[np.abs(block[far]) > 2]
    return block
