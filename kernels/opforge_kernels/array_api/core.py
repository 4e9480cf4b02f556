"""Kernels that pass values on, or report their shapes."""

import math
from typing import Any

import opforge as of
from opforge_kernels.array_api.base import ARRAY_API, Array, Namespace, NativeType
from opforge_kernels.array_api.sizes import require
from opforge_kernels.numpy.core import identity, no_op
from opforge_ops import core
from opforge_ops.arrays import measuring

core.Identity.kernel(identity, **ARRAY_API)
core.IdentityN.kernel(identity, **ARRAY_API)
core.StopGradient.kernel(identity, **ARRAY_API)
core.NoOp.kernel(no_op, **ARRAY_API)


@core.PlaceholderWithDefault.kernel(**ARRAY_API)
@measuring.EnsureShape.kernel(**ARRAY_API)
def ensure_shape(x: Array, *, shape: of.Shape) -> Array:
    for axis, wanted in enumerate(shape.dims or ()):
        require(wanted is None or x.shape[axis] == wanted, "the input has the declared shape")
    return x


@measuring.Shape.kernel(**ARRAY_API)
def shape_(x: Array, *, out_type: NativeType, xp: Namespace) -> Array:
    sizes = [_as_array(xp, size, out_type) for size in x.shape]
    return xp.stack(sizes) if sizes else xp.zeros((0,), dtype=out_type)


@measuring.Size.kernel(**ARRAY_API)
def size(x: Array, *, out_type: NativeType, xp: Namespace) -> Array:
    return _as_array(xp, math.prod(x.shape), out_type)


@measuring.Rank.kernel(**ARRAY_API)
def rank(x: Array, *, xp: Namespace) -> Array:
    return _as_array(xp, x.ndim, xp.int32)


def _as_array(xp: Namespace, size: Any, dtype: NativeType) -> Array:
    """`asarray` would fix one of PyTorch's symbols at its present value."""
    return xp.full((), size, dtype=dtype)
