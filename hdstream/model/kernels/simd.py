"""Computes weighted sums of rows, and inner products, in vector registers.

Numba's own vectoriser would load and store the running sums once for each row. Here every lane adds its terms in
order, with no fused multiply-add, so the bits are the same on any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uint64

from hdstream.jit import Floats, step

DOT_LANES = 64


def _sum_rows(
    _typing: Any, matrix: Any, rows: Any, factors: Any, count: Any, sums: Any, column: Any, lanes: Any
) -> tuple[Any, Any] | None:
    """Generates the code of the intrinsic `sum_rows`, for which `lanes` must be a literal.

    sums[column:column + lanes] = Σ factors[n] * matrix[rows[n], column:column + lanes] for n < count.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = ir.VectorType(ir.FloatType(), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, rows, factors, sums = (
            context.make_array(signature.args[place])(context, builder, arguments[place]) for place in (0, 1, 2, 4)
        )
        count, column = arguments[3], arguments[5]
        stride = builder.extract_value(matrix.shape, 1)
        zeros = ir.Constant(vector, None)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)

        def lanes_at(array: Any, position: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [position]), vector.as_pointer())

        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, count) as loop:
            row = builder.zext(builder.load(builder.gep(rows.data, [loop.index])), stride.type)
            factor = builder.load(builder.gep(factors.data, [loop.index]))
            spread = builder.shuffle_vector(builder.insert_element(zeros, factor, ir.IntType(32)(0)), zeros, first_lane)
            cells = builder.load(lanes_at(matrix, builder.add(builder.mul(row, stride), column)), align=4)
            builder.store(builder.fadd(builder.load(total), builder.fmul(spread, cells)), total)
        builder.store(builder.load(total), lanes_at(sums, column), align=4)

    return types.void(matrix, rows, factors, types.intp, sums, types.intp, lanes), generate


sum_rows: Callable[..., None] = intrinsic(prefer_literal=True)(_sum_rows)


def dense_length(entries: int) -> int:
    """Returns the number of entries rounded up to a multiple of DOT_LANES, which is the padding that `dot` needs."""
    return -(-entries // DOT_LANES) * DOT_LANES


@step
def dot(left: Floats, right: Floats, lanes: Floats) -> float32:
    """Returns the inner product of two padded vectors. `lanes` is scratch space for DOT_LANES sums.

    Summing in fixed lanes can be vectorised, and still gives the same bits everywhere.
    """
    for lane in range(DOT_LANES):
        lanes[lane] = 0
    for block in range(len(left) // DOT_LANES):
        for lane in range(DOT_LANES):
            place = uint64(block * DOT_LANES + lane)
            lanes[lane] += left[place] * right[place]
    total = float32(0)
    for lane in range(DOT_LANES):
        total += lanes[lane]
    return total
