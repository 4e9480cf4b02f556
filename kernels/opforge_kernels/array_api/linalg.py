"""Matrix products. Those of integers are left to NumPy, since PyTorch has none on a GPU."""

import math

from opforge_kernels.array_api.base import ARRAY_API, INEXACT, Array, Namespace, is_complex, widened
from opforge_kernels.array_api.sizes import leading, matched
from opforge_ops.linalg import BatchMatMul, BatchMatMulV2, MatMul


@MatMul.kernel(**ARRAY_API, T=INEXACT)
@widened
def mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool, xp: Namespace) -> Array:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@BatchMatMul.kernel(**ARRAY_API, T=INEXACT)
def batch_mat_mul(x: Array, y: Array, *, adj_x: bool, adj_y: bool, xp: Namespace) -> Array:
    x, y = matched(xp, x, y, leading(x.ndim - 2))
    return batch_mat_mul_v2(x, y, adj_x=adj_x, adj_y=adj_y, xp=xp)


@BatchMatMulV2.kernel(**ARRAY_API, T=INEXACT)
@widened
def batch_mat_mul_v2(x: Array, y: Array, *, adj_x: bool, adj_y: bool, xp: Namespace) -> Array:
    x, y = _adjoint(xp, x) if adj_x else x, _adjoint(xp, y) if adj_y else y
    if y.ndim > 2 or x.ndim == 2:
        return x @ y
    *rows, inner = x.shape  # one large product beats many small
    return xp.reshape(xp.reshape(x, (math.prod(rows), inner)) @ y, (*rows, y.shape[1]))


def _adjoint(xp: Namespace, x: Array) -> Array:
    return xp.conj(x.mT) if is_complex(x.dtype) else x.mT
