"""Vector arithmetic that a kernel calls on matrices small enough to stay in its core's cache."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from rowwise.arrays import Array
from rowwise_tasks.training.runtimes.tensorflow.kernels.compiling import compiled, inlined

ROWS_A_TILE = 4
"""The rows of a result must be a multiple of this."""
COLUMNS_A_TILE = 8
"""The columns of a result must be a multiple of this."""

_HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
_ROWS, _COLUMNS = (12, 32) if _HAS_AVX512 else (6, 16)
"""The largest tile that fits the vector registers."""


@inlined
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


@compiled
def multiply(out: Array, a: Array, b: Array, adds: bool) -> None:
    """Set `out` to `a @ b`, or add that to it. Only `a` may have gaps within its rows.

    Each sum runs in order, so the sizes of the tiles change no bit.
    """
    height, width = out.shape
    tall, wide = height - height % 12, width - width % _COLUMNS
    for row in range(0, tall, _ROWS):
        for column in range(0, wide, _COLUMNS):
            _tile(_ROWS, _COLUMNS, out, a, b, row, column, adds)
        for column in range(wide, width, COLUMNS_A_TILE):
            _tile(_ROWS, COLUMNS_A_TILE, out, a, b, row, column, adds)
    for row in range(tall, height, ROWS_A_TILE):
        for column in range(0, wide, _COLUMNS):
            _tile(ROWS_A_TILE, _COLUMNS, out, a, b, row, column, adds)
        for column in range(wide, width, COLUMNS_A_TILE):
            _tile(ROWS_A_TILE, COLUMNS_A_TILE, out, a, b, row, column, adds)


@intrinsic(prefer_literal=True)
def add_row(typing_context: Any, columns: Any, out: Any, i: Any, terms: Any, j: Any) -> Any:
    """Add `terms[j]` to `out[i]`. `columns`, their width, must be a constant."""
    vector = ir.VectorType(ir.FloatType(), columns.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            start = builder.mul(arguments[at + 1], cgutils.intp_t(vector.count))
            return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())

        out, term = row(1), row(3)
        total = builder.fadd(builder.load(out, align=4), builder.load(term, align=4))
        builder.store(total, out, align=4)

    return numba.void(columns, out, numba.intp, terms, numba.intp), emit


@intrinsic(prefer_literal=True)
def _tile(
    typing_context: Any,
    height: Any,
    width: Any,
    out: Any,
    a: Any,
    b: Any,
    row: Any,
    column: Any,
    adds: Any,
) -> Any:
    """Sum one tile of a product in registers. Its height and width must be constants.

    LLVM would not find that optimization in plain loops.
    """
    vector = ir.VectorType(ir.FloatType(), width.literal_value)
    first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, a, b = (
            context.make_array(signature.args[at])(context, builder, arguments[at])
            for at in (2, 3, 4)
        )
        first_row, column, adds = arguments[5:]
        rows = [builder.add(first_row, cgutils.intp_t(i)) for i in range(height.literal_value)]
        kind, name = ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{vector.count}f32"
        fma = cgutils.get_or_insert_function(builder.module, kind, name)

        def address(of: Any, matrix: Any, *indices: Any) -> Any:
            strides = cgutils.unpack_tuple(builder, matrix.strides)
            offset = builder.add(*map(builder.mul, indices, strides))
            byte = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
            return builder.bitcast(byte, of.as_pointer())

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(adds):
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(address(vector, out, row, column), align=4), total)
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as loop:
            terms = builder.load(address(vector, b, loop.index, column), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = builder.load(address(vector.element, a, row, loop.index), align=4)
                factors = builder.insert_element(vector(None), factor, cgutils.int32_t(0))
                factors = builder.shuffle_vector(factors, factors, first_lane)
                builder.store(builder.call(fma, [factors, terms, builder.load(total)]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), address(vector, out, row, column), align=4)

    return numba.void(height, width, out, a, b, numba.intp, numba.intp, numba.boolean), emit
