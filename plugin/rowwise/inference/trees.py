"""Boosted trees, whose scores a model blends with those of its network."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.transforms import Transform

_NODES_AT_ONCE = 1 << 15
"""How many pairs of a row and a tree are walked together, so that they stay in the CPU's cache."""


class Forest(NamedTuple):
    """The trees of one label. Each array but `roots` has an entry for every node of every tree.

    A row goes to a node's `left` child, or to the node after that if its input is above the
    threshold. A leaf has an infinite threshold and is its own child, so a row stays there.
    """

    roots: Array
    inputs: Array
    """Which column of `tree_inputs` each node tests."""
    thresholds: Array
    left: Array
    values: Array
    """What a leaf adds to the score."""
    depth: Array
    """The most tests between a root and a leaf, as a scalar."""

    def scores(self, xp: Any, inputs: Any) -> Any:
        """Return each row's sum over the trees. `xp` is NumPy, or like it."""
        # This counts the rows without `len`, which a graph does not know.
        rows = xp.cumsum(xp.ones_like(inputs[:, :1], np.int64), axis=0) - 1
        cells, starts = xp.reshape(inputs, [-1]), rows * inputs.shape[1]
        nodes = xp.zeros_like(starts) + self.roots
        for _ in range(self.depth):
            tested = xp.take(cells, starts + xp.take(self.inputs, nodes))
            goes_right = xp.asarray(tested > xp.take(self.thresholds, nodes), np.int64)
            nodes = xp.take(self.left, nodes) + goes_right
        return xp.sum(xp.take(self.values, nodes), axis=1)


@dataclass(frozen=True, eq=False)
class Trees:
    """A forest for each label, and the numbers that stand for ids in the forests' inputs."""

    forests: Sequence[Forest]
    statistics: Mapping[str, Array]
    """For each id column but a sequence, a matrix with a row for each of its table's. A row has
    numbers such as the id's count in the training rows, and the mean label of those rows."""

    def scores(self, statistics: Array, numeric: Array, encoder: Encoder) -> Array:
        """Return a column of scores for each label, from rows' looked-up statistics and numbers."""
        inputs = tree_inputs(np, statistics, numeric, encoder.numeric.values())
        scores = np.empty((len(inputs), len(self.forests)))
        for index, forest in enumerate(self.forests):
            count = max(1, _NODES_AT_ONCE // len(forest.roots))
            for first in range(0, len(inputs), count):
                span = slice(first, first + count)
                scores[span, index] = forest.scores(np, inputs[span])
        return scores

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the trees as named arrays, one of which is a summary in JSON."""
        summary = {"forests": len(self.forests), "columns": list(self.statistics)}
        arrays: dict[str, Array] = {
            "summary": np.frombuffer(json.dumps(summary).encode(), np.uint8)
        }
        for index, forest in enumerate(self.forests):
            arrays |= {f"forests/{index}/{name}": x for name, x in forest._asdict().items()}
        return arrays | {f"statistics/{column}": x for column, x in self.statistics.items()}

    @classmethod
    def from_arrays(cls, read: Callable[[str], Array]) -> Self:
        """Load what `to_arrays` returned. `read` gives an array by its name."""
        summary = json.loads(read("summary").tobytes())
        forests = [
            Forest(*(read(f"forests/{index}/{name}") for name in Forest._fields))
            for index in range(summary["forests"])
        ]
        return cls(forests, {column: read(f"statistics/{column}") for column in summary["columns"]})


class Blend(NamedTuple):
    """A model's trees, and their weight in each label's score. The network has the rest."""

    trees: Trees
    weights: Sequence[float]


def blended(network: Any, trees: Any, weights: Sequence[float]) -> Any:
    """Return the weighted mean of a network's scores and the trees' column for each label."""
    own = trees if len(network.shape) == 2 else trees[:, 0]
    return network * (1 - np.array(weights)) + own * np.array(weights)


def statistics_width(labels: int) -> int:
    """Return how many statistics an id has."""
    return 2 + 2 * labels


def statistics_of(rows: EncodedRows, statistics: Mapping[str, Array], encoder: Encoder) -> Array:
    """Look up the statistics of some rows' ids, and return them side by side."""
    looked_up = [
        rows.look_up(matrix, encoder.positions_of([column])[0][0], slice(None))
        for column, matrix in statistics.items()
    ]
    return np.hstack([np.empty((len(rows), 0), np.float32), *looked_up])


def tree_inputs(xp: Any, statistics: Any, numeric: Any, transforms: Iterable[Transform]) -> Any:
    """Return the float32 matrix that trees test: the ids' statistics, and then the numbers.

    The numbers come as the network's inputs, in which one column may be spread over many.
    """
    each = list(transforms)
    starts = accumulate((transform.width for transform in each), initial=0)
    numbers = [
        transform.compact(xp, numeric[:, start : start + transform.width])
        for transform, start in zip(each, starts, strict=False)
    ]
    return xp.concatenate([statistics, *numbers], axis=1)
