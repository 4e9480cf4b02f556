"""The handler of JAX's arrays: it binds the primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from opforge.binding.binder import Dims
from opforge.binding.inference import InputType, Untyped
from opforge.bridges.casting import Policy
from opforge.bridges.handler import FrameworkHandler
from opforge.bridges.jax import derivatives, library, mapping, private  # noqa: F401 (for their rules)
from opforge.bridges.jax.explicit_axes import run_automatically
from opforge.bridges.jax.kernel import Kernel, run_on_arrays
from opforge.bridges.jax.manual_axes import zeros_of
from opforge.bridges.jax.primitive import call_p
from opforge.bridges.routes import Route
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import Blank, KeyFunction
from opforge.data import dtypes
from opforge.data.arrays import Array, convert_values
from opforge.data.dtypes import DType
from opforge.data.symbols import is_jaxs
from opforge.errors import ValidationError

_KINDS = ("int", "float", "complex")
"""A number fits the types of its own kind, and of later ones."""


class _WeakTypes(Policy):
    """Under `jit`, a Python number is a weakly typed array."""

    def applies_to(self, value: Any) -> bool:
        return _is_weak(value)

    def types(self, call: Call, types: Sequence[InputType]) -> list[InputType]:
        pairs = zip(call.inputs, types, strict=True)
        return [Untyped(type_.kind) if _is_weak(x) else type_ for x, type_ in pairs]

    def cast(self, tensor: Any, dtype: DType) -> Any | None:
        kinds = HANDLER.dtype_of(tensor).kind, dtype.kind
        fits = set(kinds) <= set(_KINDS) and _KINDS.index(kinds[0]) <= _KINDS.index(kinds[1])
        return tensor.astype(dtype.numpy) if fits else None


class _JaxHandler(FrameworkHandler):
    title, policy = "JAX's arrays", _WeakTypes()

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        if (route := self.route_of(call, inputs)).is_followed:
            return run_automatically(run_on_arrays, route, inputs)
        for position in call.binding.value_inputs:
            if type(inputs[position]) is np.ndarray and inputs[position].dtype == np.int64:
                # JAX may narrow it, and the kernel gets it widened again. Nothing may be lost.
                dtype = dtypes.as_dtype(jax.dtypes.canonicalize_dtype(np.int64))
                inputs[position] = convert_values(inputs[position], "int", dtype)
        outputs: Sequence[Any] = call_p.bind(*inputs, kernel=Kernel(call))
        return outputs

    def route_of(self, call: BoundCall, inputs: Sequence[Any]) -> Route:
        return Route.of(call, library.library_of(inputs), is_tracing=True)

    def key_function(self, cls: type) -> KeyFunction:
        return lambda array: (cls, self.dtype_of(array), _is_weak(array))

    def dtype_of(self, tensor: Any) -> DType:
        return library.on("cpu").dtype_of(tensor)

    def dims_of(self, tensor: Any) -> Dims:
        return tuple(tensor.shape)

    def blank(self, tensor: Any) -> Blank:
        type_ = jax.typeof(tensor)
        return lambda change: zeros_of(type_, change)

    def constant_value(self, tensor: Any) -> Array | None:
        return None if isinstance(tensor, private.Tracer) else np.asarray(tensor)

    def plain_value(self, value: Any) -> Any:
        if is_jaxs(value):
            raise ValidationError(f"the symbolic size {value} has no value to pass here")
        is_scalar_type = isinstance(value, type) and isinstance(value, type(jax.numpy.float32))
        return np.dtype(value) if is_scalar_type else value

    def check_type(self, dtype: DType) -> None:
        if jax.dtypes.canonicalize_dtype(library.on("cpu").native(dtype)) != dtype.numpy:
            raise ValidationError(
                f"the call takes or gives {dtype}, which JAX would narrow to 32 bits. "
                'Allow it with jax.config.update("jax_enable_x64", True)'
            )


def _is_weak(value: Any) -> bool:
    return bool(getattr(value, "weak_type", False))


HANDLER = _JaxHandler()
