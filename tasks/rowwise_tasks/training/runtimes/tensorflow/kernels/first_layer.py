"""An MLP's first layer, computed once for each distinct id of a feature.

The layer is linear, so the examples that share an id share its product with the kernel, and their
gradients can be summed before they are multiplied. The units are taken in blocks and the distinct
ids in groups, so that a product stays in a core's first cache. As in the module `rows`, no sum
crosses two threads' ranges, so the result does not depend on the number of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.products import (
    adding,
    aligned,
    clear,
    multiplying,
    whole_tiles,
)
from rowwise_tasks.training.runtimes.tensorflow.kernels.rows import (
    PREFETCH_DISTANCE,
    compiled,
    inlined,
    prefetch_row,
)
from rowwise_tasks.training.runtimes.tensorflow.kernels.sorting import sorted_keys

BLOCK = 64
"""The number of units that are processed at a time."""
_GROUP = 64
"""The number of distinct ids that are processed at a time."""
_GOLDEN_RATIO = 0x9E3779B1
_add_row = adding(BLOCK)


class FeatureRows(NamedTuple):
    """The distinct rows that each feature reads from one stack, in the order of the batch."""

    counts: Array
    """Each feature's number of distinct rows, of shape (features,)."""
    rows: Array
    """The row numbers, of shape (features, capacity).

    Past a feature's count, this field and the next two hold garbage.
    """
    values: Array
    """The rows' values, of shape (features, capacity, width)."""
    gradients: Array
    """The gradient of `values`."""
    places: Array
    """The index in `rows` that each example reads, of shape (features, batch)."""
    examples: Array
    """The examples, sorted stably by the group of their row, of shape (features, batch)."""
    edges: Array
    """Where each group starts in `examples`, and then the end, for each feature."""

    @classmethod
    def allocate(cls, features: int, batch_size: int, width: int) -> "FeatureRows":
        """Allocate the arrays for batches of this size."""
        capacity = whole_tiles(batch_size)
        floats = aligned(2 * features * capacity, width).reshape(2, features, capacity, width)
        floats.fill(0)
        lengths = capacity, batch_size, batch_size, capacity // _GROUP + 2
        rows, *indices = (np.zeros((features, length), np.int32) for length in lengths)
        return cls(np.zeros(features, np.int32), rows, floats[0], floats[1], *indices)

    def by_row(self) -> tuple[Array, Array]:
        """Sort the rows as `sorting.by_row` does.

        Features that share a table may read the same row.
        """
        places = np.flatnonzero(np.arange(self.rows.shape[1]) < self.counts[:, None])
        return sorted_keys(self.rows.ravel()[places]), places.astype(np.int32)

    def l2(self, factors: Array) -> tuple[Array, float]:
        """Return the L2 term's gradient, as a multiple of each row, and the term's value.

        `factors` has the penalty's strength for each example.
        """
        summed = np.stack([np.bincount(each, factors, self.rows.shape[1]) for each in self.places])
        squares = np.einsum("fpw,fpw->fp", self.values, self.values)
        return (2 * summed).astype(np.float32).ravel(), float((summed * squares).sum())


@cache
def gathering(width: int) -> Callable[..., None]:
    """Return the kernel that finds and reads the distinct rows of a range of features.

    It fills `out` for the features from `first` to `last`.
    """

    @compiled
    def gather(table: Array, read: Array, out: FeatureRows, first: int, last: int) -> None:
        batch, bits = out.places.shape[1], 2
        while 1 << bits < 4 * batch:
            bits += 1
        seen = np.empty(1 << bits, np.int32)  # A hash table of places, with linear probing.
        for feature in range(first, last):
            rows, count = out.rows[feature], 0
            for at in range(len(seen)):
                seen[at] = -1
            for example in range(batch):
                row = read[feature * batch + example]
                at = (row * _GOLDEN_RATIO & 0xFFFFFFFF) >> 32 - bits
                while seen[at] >= 0 and rows[seen[at]] != row:
                    at = at + 1 & len(seen) - 1
                if seen[at] < 0:
                    seen[at], rows[count], count = count, row, count + 1
                out.places[feature, example] = seen[at]
            out.counts[feature] = count
            _group(out.places[feature], out.examples[feature], out.edges[feature])
            for place in range(count):
                prefetch_row(table, rows[min(place + PREFETCH_DISTANCE, count - 1)])
                row = rows[place]
                for j in range(width):
                    out.values[feature, place, j] = table[row, j]

    return gather


@cache
def forward(width: int, adds: bool) -> Callable[..., None]:
    """Return the kernel that computes one stack's part of the first layer.

    It sets the blocks of `sums` from `first` to `last` or, with `adds`, adds to them. `offsets` has
    each feature's first row in `kernel`.
    """
    multiply = multiplying(BLOCK, adds=False)

    @compiled
    def project(
        read: FeatureRows, kernel: Array, offsets: Array, sums: Array, first: int, last: int
    ) -> None:
        products, piece = aligned(_GROUP, BLOCK), aligned(width, BLOCK)
        out = aligned(len(sums), BLOCK)
        for unit in range(first * BLOCK, last * BLOCK, BLOCK):
            if adds:
                _copy(out, 0, sums, unit)
            else:
                clear(out)
            for feature, offset in enumerate(offsets):
                _copy(piece, 0, kernel[offset : offset + width], unit)
                count, places = read.counts[feature], read.places[feature]
                for start in range(0, count, _GROUP):
                    size = whole_tiles(min(_GROUP, count - start))
                    multiply(products[:size], read.values[feature, start:], piece)
                    for example in _examples(read, feature, start):
                        _add_row(out, example, products, places[example] - start)
            _copy(sums, unit, out, 0)

    return project


@cache
def backward(width: int) -> Callable[..., None]:
    """Return the kernel that backpropagates through the first layer, for a range of features.

    From the gradient of `sums`, it computes those of the features' rows and of their part of
    `kernel`.
    """
    add_to_rows, add_to_kernel = multiplying(width, adds=True), multiplying(BLOCK, adds=True)

    @compiled
    def differentiate(
        read: FeatureRows,
        kernel: Array,
        offsets: Array,
        sums_gradient: Array,
        kernel_gradient: Array,
        first: int,
        last: int,
    ) -> None:
        block_gradient, summed = aligned(len(sums_gradient), BLOCK), aligned(_GROUP, BLOCK)
        transposed, piece_gradient = aligned(BLOCK, width), aligned(width, BLOCK)
        for unit in range(0, sums_gradient.shape[1], BLOCK):
            _copy(block_gradient, 0, sums_gradient, unit)
            for feature in range(first, last):
                count, places, offset = read.counts[feature], read.places[feature], offsets[feature]
                for i in range(width):
                    for j in range(BLOCK):
                        transposed[j, i] = kernel[offset + i, unit + j]
                clear(piece_gradient)
                for start in range(0, count, _GROUP):
                    size = min(_GROUP, count - start)
                    clear(summed)
                    for example in _examples(read, feature, start):
                        _add_row(summed, places[example] - start, block_gradient, example)
                    add_to_kernel(piece_gradient, read.values[feature, start:].T, summed[:size])
                    rows_gradient = read.gradients[feature, start : start + whole_tiles(size)]
                    if unit == 0:
                        clear(rows_gradient)
                    add_to_rows(rows_gradient, summed, transposed)
                _copy(kernel_gradient[offset : offset + width], unit, piece_gradient, 0)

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


@compiled
def _copy(out: Array, out_column: int, matrix: Array, column: int) -> None:
    """Copy one block of columns."""
    for i in range(len(out)):
        for j in range(BLOCK):
            out[i, np.uintp(out_column + j)] = matrix[i, np.uintp(column + j)]
