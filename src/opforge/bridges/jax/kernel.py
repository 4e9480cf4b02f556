"""A call as JAX sees it: the types of its results, and its kernel run on JAX's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from attrs import field, frozen

from opforge.binding.binder import Dims
from opforge.bridges.handler import unknown_shape
from opforge.bridges.jax import private
from opforge.bridges.jax.library import library_of
from opforge.bridges.routes import Route, is_deploying
from opforge.core.call import BoundCall
from opforge.data.shapes import Shape
from opforge.data.symbols import is_jaxs
from opforge.defs.values import fingerprint
from opforge.errors import KernelError
from opforge.support.scope import contained


def _identity(call: BoundCall) -> object:
    # JAX caches derivatives and loops under this too, so it must change when a rule or kernel does.
    versions = call.op.derivative.version, call.op.kernel_table
    return *versions, call.binding, call.label, fingerprint(call.constants)


@frozen(repr=False)
class Kernel:
    """A call as a primitive's parameter. JAX compiles once for equal ones.

    It is callable, since JAX's caches would keep any other parameter alive.
    """

    call: BoundCall = field(eq=False)
    is_deployed: bool = field(factory=is_deploying.get)
    """JAX may lower a call after the block in which it was traced has ended."""
    _key: object = field(init=False)

    @_key.default
    def _(self) -> object:
        return _identity(self.call)

    @contained
    def __call__(self, *inputs: Any) -> list[Any] | None:
        """Trace the kernel. None if it must be called back instead."""
        is_deploying.set(self.is_deployed)
        route = Route.of(self.call, library_of(), is_tracing=True)
        return route.trace(run_as_declared, route, inputs)

    def result_types(self, dims: Sequence[Dims]) -> list[Any]:
        binding, shapes = self.call.binding, self.call.output_shapes(dims)
        if not all(shape.is_known for shape in shapes):
            types = map(jax.dtypes.canonicalize_dtype, [t.numpy for t in binding.input_types])
            found = jax.eval_shape(lambda *x: self(*x), *map(jax.ShapeDtypeStruct, dims, types))
            shapes = tuple(Shape(y.shape) for y in found) if found else shapes
        for position, shape in enumerate(shapes):
            if not shape.is_known:
                need = "under jit, vmap and eval_shape JAX needs shapes before the op runs"
                error = unknown_shape(self.call, position, shape, need)
                if any(is_jaxs(size) for sizes in dims for size in sizes or ()):
                    error.add_note(
                        "A shape function cannot make an int or a float of a symbolic size"
                    )
                raise error
        pairs = zip(shapes, binding.output_types, strict=True)
        return [private.ShapedArray(shape.dims, dtype.numpy) for shape, dtype in pairs]

    def types_for(self, inputs: Sequence[Any]) -> list[Any]:
        return self.result_types([x.shape for x in inputs])

    def __repr__(self) -> str:
        return self.call.op.name


def run_on_arrays(route: Route, inputs: Sequence[Any]) -> list[Any]:
    """A constant comes as a Python or NumPy value. An axis or a size may stay one."""
    hosts = [i for i in route.call.binding.host_inputs if type(inputs[i]) is np.ndarray]
    try:
        return route.run([x if i in hosts else jax.numpy.asarray(x) for i, x in enumerate(inputs)])
    except KernelError as error:
        if isinstance(error.__cause__, FloatingPointError):  # as `debug_nans` promises
            raise FloatingPointError(str(error)) from error
        raise


def run_as_declared(route: Route, inputs: Sequence[Any]) -> list[Any]:
    """The op's declaration says what may broadcast, whatever JAX has been told to allow."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return run_on_arrays(route, inputs)
