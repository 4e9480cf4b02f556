"""JAX's arrays, as kernels get them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opforge.bridges.jax import private
from opforge.core.call import BoundCall
from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.data.frameworks import Framework
from opforge.data.libraries import CPU, Library
from opforge.errors import ValidationError
from opforge.support.classes import amended

# At their kinks, JAX's own functions have other derivatives than the standard ops.


@jax.jit
def maximum(x1: Any, x2: Any, /) -> Any:
    return jnp.where((x1 >= x2) | (x1 != x1), x1, x2)


@jax.jit
def minimum(x1: Any, x2: Any, /) -> Any:
    return jnp.where((x1 <= x2) | (x1 != x1), x1, x2)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@jax.jit
def absolute(x: Any, /) -> Any:
    return jnp.where(x == 0, jnp.zeros_like(x, jnp.abs(x).dtype), jnp.abs(x))


_NAMESPACE = amended(jnp, maximum=maximum, minimum=minimum, clip=clip, abs=absolute)


class _Jax(Framework):
    __slots__ = ()

    def dtype_of(self, array: Any) -> DType:
        dtype = dtypes.from_numpy(array.dtype) if isinstance(array.dtype, np.dtype) else None
        if dtype is None:
            raise ValidationError(f"arrays of dtype {array.dtype} are not supported")
        return dtype

    def holds(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def native(self, dtype: DType) -> Any:
        if dtype.kind in ("string", "quantized", "opaque"):
            raise ValidationError(f"JAX has no arrays of type {dtype}")
        return dtype.numpy

    def stop_gradient(self, tensor: Any) -> Any:
        return jax.lax.stop_gradient(tensor)

    def linking_obstacle(self, call: BoundCall, *, is_saved: bool) -> str:
        if is_saved:
            return "cannot be held by an artefact of jax.export"
        if call.has_effects:
            return "has effects, which JAX keeps in order only for a callback"
        if any(constant is None for constant in call.constants):
            return "has a shape function or a check that reads a traced input"
        return ""

    def borrow(self, array: Any, owner: Library) -> Any:
        self.native(owner.dtype_of(array))
        if owner is CPU:  # it copies what is not aligned and row-major
            return jax.device_put(array, jax.local_devices(backend="cpu")[0], may_alias=True)
        return jnp.from_dlpack(owner.contiguous(array))

    @contextmanager
    def for_guests(self, types: Sequence[DType]) -> Iterator[None]:
        numeric = [t.numpy for t in types if t.kind in ("int", "float", "complex")]
        is_narrowed = any(jax.dtypes.canonicalize_dtype(dtype) != dtype for dtype in numeric)
        with private.enable_x64() if is_narrowed else nullcontext(), private.eval_context():
            yield


@functools.cache
def on(device: str) -> Framework:
    def is_same(a: Any, b: Any) -> bool:
        return a is b

    return _Jax(
        device,
        jax.Array,
        _NAMESPACE,
        jnp.asarray,
        np.asarray,
        may_share_memory=is_same,
        framework="jax",
    )


def library_of(inputs: Sequence[Any] = ()) -> Framework:
    """A tracer is on no device yet, and counts as being on the default one."""
    arrays = (x for x in inputs if isinstance(x, jax.Array) and not isinstance(x, private.Tracer))
    array = next(arrays, None)
    platform = jax.default_backend() if array is None else next(iter(array.devices())).platform
    return on("cuda" if platform == "gpu" else platform)
