"""Vector arithmetic that a kernel calls on matrices small enough to stay in its core's cache."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.rows import compiled

ROWS_A_TILE = 8
"""The rows of a result must be a multiple of this."""
WIDEST_TILE = 32

_HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
"""Whether the CPU has 512-bit vector registers."""
_ROWS, _COLUMNS = (ROWS_A_TILE, WIDEST_TILE) if _HAS_AVX512 else (4, 16)
"""The tile that fits the vector registers. Each sum runs in order, so its size changes no bit."""


@compiled
def whole_tiles(rows: int) -> int:
    """Round a number of rows up to a multiple of `ROWS_A_TILE`."""
    return (rows + ROWS_A_TILE - 1) // ROWS_A_TILE * ROWS_A_TILE


@compiled
def aligned(rows: int, columns: int) -> Array:
    """Allocate an uninitialized matrix that starts on a cache line, as Numba's own may not."""
    floats = np.empty(rows * columns + 16, np.float32)
    start = (16 - np.intp(floats.ctypes.data) % 64 // 4) % 16
    return floats[start : start + rows * columns].reshape(rows, columns)


@compiled
def clear(matrix: Array) -> None:
    """Set a contiguous matrix to zero."""
    floats = matrix.reshape(-1)
    for i in range(len(floats)):
        floats[i] = 0


@cache
def multiplying(columns: int, adds: bool) -> Callable[[Array, Array, Array], None]:
    """Return the kernel `multiply(out, a, b)`, which sets `out` to `a @ b`, or adds that to it.

    The columns of `out` must be a multiple of `columns`. Only `a` may be strided.
    """
    step = math.gcd(columns, _COLUMNS)
    tile = _tile(step, adds)

    @compiled
    def multiply(out: Array, a: Array, b: Array) -> None:
        for row in range(0, len(out), _ROWS):
            for column in range(0, out.shape[1], step):
                tile(out, a, b, row, column)

    return multiply


@cache
def adding(columns: int) -> Any:
    """Return the intrinsic `add_row(out, i, terms, j)`, which adds `terms[j]` to `out[i]`."""
    vector = ir.VectorType(ir.FloatType(), columns)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            start = builder.mul(arguments[at + 1], cgutils.intp_t(columns))
            return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())

        out, term = row(0), row(2)
        total = builder.fadd(builder.load(out, align=4), builder.load(term, align=4))
        builder.store(total, out, align=4)

    @intrinsic
    def add_row(typing_context: Any, out: Any, i: Any, terms: Any, j: Any) -> Any:
        return numba.void(out, numba.intp, terms, numba.intp), emit

    return add_row


def _tile(columns: int, adds: bool) -> Any:
    """Return the intrinsic that sums one tile of a product in registers.

    LLVM would not find that optimization in plain loops.
    """
    vector = ir.VectorType(ir.FloatType(), columns)
    first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, columns), None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, a, b = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        first_row, column = arguments[3:]
        rows = [builder.add(first_row, cgutils.intp_t(offset)) for offset in range(_ROWS)]
        kind = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{columns}f32")

        def address(matrix: Any, *indices: Any) -> Any:
            strides = cgutils.unpack_tuple(builder, matrix.strides)
            offset = builder.add(*map(builder.mul, indices, strides))
            return builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])

        def load(of: Any, matrix: Any, *indices: Any) -> Any:
            pointer = builder.bitcast(address(matrix, *indices), of.as_pointer())
            return builder.load(pointer, align=4)

        starts = [load(vector, out, row, column) if adds else vector(None) for row in rows]
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as loop:
            terms = load(vector, b, loop.index, column)
            for row, total in zip(rows, sums, strict=True):
                factor = load(vector.element, a, row, loop.index)
                factors = builder.insert_element(vector(None), factor, cgutils.int32_t(0))
                factors = builder.shuffle_vector(factors, factors, first_lane)
                builder.store(builder.call(fma, [factors, terms, builder.load(total)]), total)
        for row, total in zip(rows, sums, strict=True):
            pointer = builder.bitcast(address(out, row, column), vector.as_pointer())
            builder.store(builder.load(total), pointer, align=4)

    @intrinsic
    def tile(typing_context: Any, out: Any, a: Any, b: Any, row: Any, column: Any) -> Any:
        return numba.void(out, a, b, numba.intp, numba.intp), emit

    return tile
