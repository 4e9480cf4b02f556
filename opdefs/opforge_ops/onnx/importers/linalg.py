"""Matrix products."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import shaped
from opforge_ops.precision import cast, widened


@importer("MatMul")
def mat_mul(a: Any, b: Any) -> Any:
    """An operand of unknown rank must be at least a matrix when it runs."""
    if b.shape.rank == 1:
        return ops.squeeze(mat_mul(a, ops.expand_dims(b, -1)), [-1])
    if a.shape.rank == 1:
        return ops.squeeze(mat_mul(ops.expand_dims(a, 0), b), [-2])
    return ops.mat_mul(a, b) if a.shape.rank == b.shape.rank == 2 else a @ b


@importer("Gemm")
def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Any:
    def scaled(x: Any, factor: float) -> Any:
        if x.dtype.kind == "int" and not factor.is_integer():
            raise NotImplementedError(f"the fractional factor {factor} for integers")
        return x if factor == 1 else x * (int(factor) if x.dtype.kind == "int" else factor)

    left, right = widened(a), shaped(widened(b), [None, None])
    if a.shape.rank == 1:
        product = ops.squeeze(ops.mat_mul(left[None], right, False, bool(transB)), [0])
    else:
        multiply = ops.mat_mul if a.shape.rank == 2 else ops.batch_mat_mul_v2
        product = multiply(left, right, bool(transA), bool(transB))
    result = scaled(product, alpha)
    if c is not None and beta != 0:
        result += scaled(widened(c), beta)
    return cast(result, a.dtype)
