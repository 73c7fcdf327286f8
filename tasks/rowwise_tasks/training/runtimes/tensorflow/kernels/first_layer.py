"""The kernels that multiply a batch's embeddings by a matrix, once for each distinct id.

The product is linear, so the examples that share an id share its product with the matrix, and their
gradients can be summed before they are multiplied. The matrix's columns, or *units*, are taken in
blocks and the distinct ids in groups, so that a product stays in a core's first cache. As in the
module `rows`, no sum crosses two threads' ranges, so the result does not depend on the number of
threads.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.compiling import compiled, inlined, kernel
from rowwise_tasks.training.runtimes.tensorflow.kernels.products import (
    add_row,
    aligned,
    clear,
    multiply,
    whole_tiles,
)
from rowwise_tasks.training.runtimes.tensorflow.kernels.rows import PREFETCH_DISTANCE, prefetch_row

BLOCK = 32
"""The number of units that are processed at a time."""
_GROUP = 96
"""The number of distinct ids that are processed at a time."""
_GOLDEN_RATIO = 0x9E3779B1


class FeatureRows(NamedTuple):
    """The distinct rows that each feature reads from one stack, in the order of the batch."""

    counts: Array
    """Each feature's number of distinct rows, of shape (features,)."""
    firsts: Array
    """The first example that reads each of them, of shape (features, capacity).

    Past a feature's count, this field and the next hold what earlier batches left.
    """
    values: Array
    """The rows' values, of shape (features, capacity, width)."""
    places: Array
    """The index of the distinct row that each example reads, of shape (features, batch)."""
    examples: Array
    """The examples, sorted stably by the group of their row, of shape (features, batch)."""
    edges: Array
    """Where each group starts in `examples`, and then the end, for each feature."""

    @classmethod
    def allocate(cls, features: int, batch_size: int, width: int) -> "FeatureRows":
        """Allocate the arrays for batches of this size."""
        capacity = whole_tiles.py_func(batch_size)
        values = aligned.py_func(features * capacity, width).reshape(features, capacity, width)
        values.fill(0)
        lengths = capacity, batch_size, batch_size, capacity // _GROUP + 2
        firsts, *indices = (np.zeros((features, length), np.int32) for length in lengths)
        return cls(np.zeros(features, np.int32), firsts, values, *indices)

    def first_positions(self) -> Array:
        """Return the first lookup of each distinct row, counted feature by feature."""
        features, batch = self.places.shape
        positions = self.firsts + np.arange(0, features * batch, batch, np.int32)[:, None]
        return positions[np.arange(self.firsts.shape[1]) < self.counts[:, None]]


@cache
def gathering(width: int) -> Callable[..., None]:
    """Return the kernel that finds and reads the distinct rows of a range of features.

    It fills `out` for the features from `first` to `last`.
    """

    @kernel
    def gather(table: Array, read: Array, out: FeatureRows, first: int, last: int) -> None:
        batch, bits = out.places.shape[1], 2
        while 1 << bits < 4 * batch:
            bits += 1
        seen = np.empty(1 << bits, np.int32)  # A hash table of places, with linear probing.
        rows = np.empty(batch, np.int32)
        for feature in range(first, last):
            count = 0
            for at in range(len(seen)):
                seen[at] = -1
            for example in range(batch):
                row = read[feature * batch + example]
                at = (row * _GOLDEN_RATIO & 0xFFFFFFFF) >> 32 - bits
                while seen[at] >= 0 and rows[seen[at]] != row:
                    at = at + 1 & len(seen) - 1
                if seen[at] < 0:
                    seen[at], rows[count], out.firsts[feature, count] = count, row, example
                    count += 1
                out.places[feature, example] = seen[at]
            out.counts[feature] = count
            _group(out.places[feature], out.examples[feature], out.edges[feature])
            for place in range(count):
                prefetch_row(table, rows[min(place + PREFETCH_DISTANCE, count - 1)])
                row = rows[place]
                for j in range(width):
                    out.values[feature, place, j] = table[row, j]

    return gather


@kernel
def forward(
    read: FeatureRows, matrix: Array, offsets: Array, sums: Array, adds: bool, first: int, last: int
) -> None:
    """Compute one stack's part of the product, for the blocks of units from `first` to `last`.

    Args:
        read: The stack's distinct rows.
        matrix: The matrix, of shape (blocks, embedded width, `BLOCK`).
        offsets: Each feature's first row in the matrix.
        sums: Gets the product, of shape (blocks, batch, `BLOCK`).
        adds: Whether to add to `sums`, and not overwrite it.
        first: The first block.
        last: The block after the last one.
    """
    products, width = aligned(_GROUP, BLOCK), read.values.shape[2]
    for block in range(first, last):
        out = sums[block]
        if not adds:
            clear(out)
        for feature, offset in enumerate(offsets):
            count, places = read.counts[feature], read.places[feature]
            piece, values = matrix[block, offset : offset + width], read.values[feature]
            for start in range(0, count, _GROUP):
                size = whole_tiles(min(_GROUP, count - start))
                multiply(products[:size], values[start:], piece, False)
                for example in _examples(read, feature, start):
                    add_row(BLOCK, out, example, products, places[example] - start)


@cache
def backward(width: int, adds: bool) -> Callable[..., None]:
    """Return the kernel that backpropagates through the product, for a range of features.

    From the gradient of `sums`, it computes that of the features' part of the matrix, and that of
    each distinct row. The latter goes into the (batch, features, width) `rows_gradient`, at the
    first example that reads the row. With `adds`, it is added to what is there.
    """

    @kernel
    def differentiate(
        read: FeatureRows,
        matrix: Array,
        offsets: Array,
        sums_gradient: Array,
        matrix_gradient: Array,
        rows_gradient: Array,
        first: int,
        last: int,
    ) -> None:
        summed, transposed = aligned(_GROUP, BLOCK), aligned(BLOCK, width)
        each_row = aligned(read.values.shape[1], width)
        for feature in range(first, last):
            count, places, offset = read.counts[feature], read.places[feature], offsets[feature]
            values = read.values[feature]
            for block in range(len(matrix)):
                for i in range(width):
                    for j in range(BLOCK):
                        transposed[j, i] = matrix[block, offset + i, j]
                piece, gradient = (
                    matrix_gradient[block, offset : offset + width],
                    sums_gradient[block],
                )
                for start in range(0, count, _GROUP):
                    size = min(_GROUP, count - start)
                    clear(summed)
                    for example in _examples(read, feature, start):
                        add_row(BLOCK, summed, places[example] - start, gradient, example)
                    multiply(piece, values[start:].T, summed[:size], start > 0)
                    stop = start + whole_tiles(size)
                    multiply(each_row[start:stop], summed, transposed, block > 0)
            for place in range(count):
                example = read.firsts[feature, place]
                for j in range(width):
                    before = rows_gradient[example, feature, j] if adds else np.float32(0)
                    rows_gradient[example, feature, j] = before + each_row[place, j]

    return differentiate


@compiled
def _group(places: Array, examples: Array, edges: Array) -> None:
    """Sort the examples by the group of their row, with a counting sort."""
    edges[:] = 0
    for place in places:
        edges[place // _GROUP] += 1
    for group in range(1, len(edges)):
        edges[group] += edges[group - 1]
    for example in range(len(places) - 1, -1, -1):
        group = places[example] // _GROUP
        edges[group] -= 1
        examples[edges[group]] = example


@inlined
def _examples(read: FeatureRows, feature: int, start: int) -> Array:
    """Return the examples that read the group of distinct ids that begins at `start`."""
    group = start // _GROUP
    return read.examples[feature, read.edges[feature, group] : read.edges[feature, group + 1]]
