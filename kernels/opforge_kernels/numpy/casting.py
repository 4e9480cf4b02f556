"""The kernel of Cast."""

from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.casting import Cast

_INEXACT = ("float", "complex")


@Cast.kernel(priority=BASELINE)
@quiet
def cast(x: Array, *, SrcT: of.DType, DstT: of.DType, Truncate: bool) -> Array:
    if SrcT.kind == "complex" and DstT.kind != "complex":
        x = x.real
    if Truncate and SrcT.kind in _INEXACT and DstT.kind in _INEXACT:
        x = _truncated(x, digits=DstT.limits.nmant + 1)
    return np.asarray(x, DstT.numpy)


def _truncated(x: Array, digits: int) -> Any:
    """Only the leading binary `digits` of each number, so that a cast has nothing to round."""
    if x.dtype.kind == "c":
        result = np.empty_like(x)
        result.real, result.imag = _truncated(x.real, digits), _truncated(x.imag, digits)
        return result
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.trunc(np.ldexp(fraction, digits)), exponent - digits)
