"""Determinants."""

from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.precision import cast, widened


@importer("Det")
def det(x: Any) -> Any:
    return cast(ops.matrix_determinant(widened(x)), x.dtype)
