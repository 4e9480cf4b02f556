"""Matrix products and Einsum."""

from typing import Any, cast

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, dtypes, quiet
from opforge_kernels.numpy.widening import widen, widened
from opforge_ops.einsum import Einsum, einsum_shape, once_each, split_equation
from opforge_ops.library import NUMBERS
from opforge_ops.linalg import BatchMatMul, BatchMatMulV2, MatMul


@MatMul.kernel(priority=BASELINE)
@widened
def mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Any:
    return _product(a.T if transpose_a else a, b.T if transpose_b else b)


@BatchMatMul.kernel(priority=BASELINE)
@BatchMatMulV2.kernel(priority=BASELINE)
@widened
def batch_mat_mul(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Any:
    return _product(x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y)


def _product(x: Array, y: Array) -> Any:
    if x.dtype.kind in "iu":  # BLAS has no integers, and einsum's loop is faster than matmul's
        return np.einsum("...ij,...jk->...ik", x, y)
    if (
        x.ndim > y.ndim == 2 and x.flags.c_contiguous and x.size
    ):  # one large product beats many small
        return (x.reshape(-1, len(y)) @ y).reshape(*x.shape[:-1], y.shape[1])
    return x @ y


@Einsum.kernel(T=dtypes(NUMBERS), priority=BASELINE)
@quiet
def einsum(inputs: list[Array], *, equation: str) -> Array:
    terms, result = split_equation(equation)
    distinct, dtype = once_each(result), inputs[0].dtype
    product: Array = np.einsum(f"{','.join(terms)}->{distinct}", *map(widen, inputs), optimize=True)
    if distinct == result:
        return product.astype(dtype, copy=False)
    shape = einsum_shape([of.Shape(x.shape) for x in inputs], equation=equation)
    output = np.zeros(cast(tuple[int, ...], shape.dims), dtype)
    np.einsum(f"{result}->{distinct}", output)[...] = product  # a view of the diagonal
    return output
