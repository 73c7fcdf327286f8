"""The Numba kernels that pool a batch's rows, and that update them.

Both work on a range of their input, so that threads can share it. No sum crosses a range, and
each runs in the order of the batch, so a result does not depend on the number of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.compiling import kernel

_PREFETCH_DISTANCE = 24
"""How many ids ahead a row is prefetched. A kernel would otherwise wait on memory for each."""
_FLOATS_A_CACHE_LINE = 16
_EXAMPLES_A_TILE = 8


@intrinsic
def _prefetch(typing_context: Any, matrix: Any, index: Any) -> Any:
    """Start to load the cache line of a matrix's flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(matrix)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data_cache = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, read, keep, data_cache])

    return numba.void(matrix, numba.intp), emit


@numba.njit(error_model="numpy", inline="always")
def _prefetch_row(matrix: Array, row: int) -> None:
    """Start loading a row into the cache."""
    width = matrix.shape[1]
    for column in range(0, width, _FLOATS_A_CACHE_LINE):
        _prefetch(matrix, row * width + column)


@cache
def pooling(width: int, with_squares: bool) -> Callable[..., None]:
    """Return the kernel that sums the bags of the examples from `first` to `last`.

    Bags run feature by feature, and `pooled` is (batch, features, width). `squares`, of the same
    shape, gets the sums of the rows' squares.
    """

    @kernel
    def pool(
        table: Array,
        rows: Array,
        weights: Array,
        starts: Array,
        pooled: Array,
        squares: Array,
        first: int,
        last: int,
    ) -> None:
        batch, end = len(pooled), len(rows) - 1
        # A few examples at a time, so that the writes lie close together.
        for tile in range(first, last, _EXAMPLES_A_TILE):
            for feature in range(pooled.shape[1]):
                bags, stop = starts[feature * batch :], min(tile + _EXAMPLES_A_TILE, last)
                ahead = bags[stop] - bags[tile]
                for example in range(tile, stop):
                    for j in range(width):
                        pooled[example, feature, j] = 0
                        if with_squares:
                            squares[example, feature, j] = 0
                    for i in range(bags[example], bags[example + 1]):
                        _prefetch_row(table, rows[min(i + ahead, end)])
                        row, weight = rows[i], weights[i]
                        for j in range(width):
                            pooled[example, feature, j] += weight * table[row, j]
                            if with_squares:
                                squares[example, feature, j] += table[row, j] * table[row, j]

    return pool


def _run_rule(source: str, table: Any, slots: Any, row: Any, g: Any, rate: Any) -> None:
    """Stand in a kernel for the function whose source `translation` generated."""
    raise NotImplementedError


@overload(_run_rule, inline="always", prefer_literal=True, jit_options={"error_model": "numpy"})
def _compile_rule(source, table, slots, row, g, rate):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    generated: dict[str, Any] = {"np": np}
    exec(source.literal_value, generated)  # It holds operators and numbers, and no user's text.
    return generated["update"]


@cache
def updating(width: int, rule_source: str, with_l2: bool) -> Callable[..., None]:
    """Return the kernel that sums each row's gradient, and at once runs the rule on that row.

    `keys` are `row << 32 | position`, sorted. For a position, `places` gives the index of its bag
    in the (batch × features, width) `gradient`. `l2_factors` has the gradient of each bag's L2
    term, as a multiple of the row.
    """

    @kernel
    def update(
        table: Array,
        slots: tuple[Array, ...],
        changed: Array,
        keys: Array,
        places: Array,
        weights: Array,
        gradient: Array,
        l2_factors: Array,
        rate: float,
        first: int,
        last: int,
    ) -> None:
        g = np.zeros(width, np.float32)
        l2_factor = np.float32(0)
        for k in range(first, last):
            upcoming = keys[min(k + _PREFETCH_DISTANCE, last - 1)]
            _prefetch_row(table, upcoming >> 32)
            for slot in slots:
                _prefetch_row(slot, upcoming >> 32)
            _prefetch_row(gradient, places[upcoming & 0xFFFFFFFF])
            row, position = keys[k] >> 32, keys[k] & 0xFFFFFFFF
            place, weight = places[position], weights[position]
            for j in range(width):
                g[j] += weight * gradient[place, j]
            if with_l2:
                l2_factor += l2_factors[place]
            if k + 1 == last or keys[k + 1] >> 32 != row:
                if with_l2:
                    for j in range(width):
                        g[j] += l2_factor * table[row, j]
                _run_rule(rule_source, table, slots, row, g, rate)
                changed[row] = True
                for j in range(width):
                    g[j] = 0
                l2_factor = np.float32(0)

    return update
