"""Matrix products."""

import math

from opforge_kernels.array_api.table import FLOATS, Array, Library, kernel, widened
from opforge_ops.linalg import BatchMatMul, BatchMatMulV2, MatMul


@kernel(MatMul, T=FLOATS)
@widened
def mat_mul(xp: Library, a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@kernel(BatchMatMul, T=FLOATS)
@kernel(BatchMatMulV2, T=FLOATS)
@widened
def batch_mat_mul(xp: Library, x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    x, y = x.mT if adj_x else x, y.mT if adj_y else y
    if y.ndim > 2:
        return x @ y
    *rows, inner = x.shape  # one large product beats many small
    return xp.reshape(xp.reshape(x, (math.prod(rows), inner)) @ y, (*rows, y.shape[1]))
