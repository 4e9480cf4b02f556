"""One primitive for a call of any op: how it runs and compiles."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from attrs import field, frozen
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

from opforge.binding.binder import Dims
from opforge.bridges.handler import needs_python, refuse_tickets, tie_tickets, unknown_shape
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.manual_axes import varying_axes
from opforge.bridges.routes import Route, is_deploying, with_constants
from opforge.core.call import BoundCall
from opforge.data.arrays import Array
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import Shape
from opforge.data.symbols import is_jaxs
from opforge.defs.values import fingerprint
from opforge.errors import DispatchError, KernelError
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
        return route.trace(_run, route, inputs)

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
        return [jax.core.ShapedArray(shape.dims, dtype.numpy) for shape, dtype in pairs]

    def __repr__(self) -> str:
        return self.call.op.name


@frozen
class _Callback:
    kernel: Kernel
    caller: Library

    def __call__(self, *inputs: Any) -> list[Array]:
        call = self.kernel.call
        pairs = zip(inputs, call.binding.input_types, strict=True)
        return call.compute([np.asarray(x, dtype.numpy) for x, dtype in pairs], CPU, self.caller)


def run_on_arrays(route: Route, inputs: Sequence[Any]) -> list[Any]:
    """A constant comes as a Python or NumPy value. An axis or a size may stay one."""
    hosts = [i for i in route.call.binding.host_inputs if type(inputs[i]) is np.ndarray]
    try:
        return route.run([x if i in hosts else jax.numpy.asarray(x) for i, x in enumerate(inputs)])
    except KernelError as error:
        if isinstance(error.__cause__, FloatingPointError):  # as `debug_nans` promises
            raise FloatingPointError(str(error)) from error
        raise


def _run(route: Route, inputs: Sequence[Any]) -> list[Any]:
    """The op's declaration says what may broadcast, whatever JAX has been told to allow."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return run_on_arrays(route, inputs)


def new_primitive(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    return primitive


call_p = new_primitive("opforge")


@call_p.def_impl
def _run_now(*inputs: Any, kernel: Kernel) -> list[Any]:
    library = library_of(inputs)
    route = Route.of(with_constants(kernel.call, inputs, library), library, is_tracing=False)
    if not route.obstacle:
        return _run(route, inputs)
    arrays = _Callback(kernel, route.caller)(*inputs)
    _debug(kernel.call, arrays)
    device = _committed_device(inputs)
    outputs = [jax.device_put(array, device) for array in arrays]
    tie_tickets(kernel.call, outputs, arrays)
    return outputs


def _committed_device(inputs: Sequence[Any]) -> Any:
    """As for JAX's own ops, a result may move freely unless an input was put on one device."""
    placed = (x.devices() for x in inputs if isinstance(x, jax.Array) and x.committed)
    devices = next(placed, ())
    return next(iter(devices)) if len(devices) == 1 else None


def _debug(call: BoundCall, arrays: Sequence[Array]) -> None:
    """JAX looks for these only in what it has computed itself."""
    for is_on, name, test in (
        (jax.debug_nans.value, "nan", np.isnan),
        (jax.debug_infs.value, "inf", np.isinf),
    ):
        pairs = zip(arrays, call.binding.output_types, strict=True) if is_on else ()
        if any(dtype.kind in ("float", "complex") and test(y).any() for y, dtype in pairs):
            raise FloatingPointError(f"invalid value ({name}) encountered in {call.op.name}")


@call_p.def_effectful_abstract_eval
def infer(*inputs: Any, kernel: Kernel) -> tuple[list[Any], Any]:
    if kernel.is_deployed:
        Route.of(kernel.call, library_of(), is_tracing=True).require_no_python()
    effects = _ordered_effects() if kernel.call.has_effects else frozenset()
    types = kernel.result_types([x.shape for x in inputs])
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.manual_axes:  # inside shard_map
        sharding = NamedSharding(mesh, PartitionSpec())
        varying = ManualAxisType(varying=varying_axes(kernel.call, inputs, mesh))
        types = [y.update(sharding=sharding, manual_axis_type=varying) for y in types]
    return types, effects


@functools.cache
def _ordered_effects() -> Any:
    return jax.make_jaxpr(lambda: io_callback(lambda: None, None, ordered=True))().effects


def _lower(context: Any, *inputs: Any, kernel: Kernel) -> Any:
    call, module = kernel.call, context.module_context
    route = Route.of(call, library_of(), is_tracing=True)

    def call_back(*values: Any) -> Any:
        callback = _callback(kernel, route, module)
        types = kernel.result_types([x.shape for x in values])
        if call.has_effects:
            return io_callback(callback, types, *values, ordered=True)
        return jax.pure_callback(callback, types, *values)

    if kernel.is_deployed or not route.obstacle:
        return mlir.lower_fun(lambda *x: kernel(*x) or call_back(*x))(context, *inputs)
    if call.has_effects or getattr(module.axis_context, "num_devices", 0) != 1:
        return mlir.lower_fun(call_back)(context, *inputs)
    # With nothing to order or to gather, the kernel can have XLA's buffers as they are.
    callback, types = _callback(kernel, route, module), (context.avals_in, context.avals_out)
    options = {"has_side_effect": False, "returns_token": False}
    return mlir.emit_python_callback(context, callback, None, list(inputs), *types, **options)[0]


def _callback(kernel: Kernel, route: Route, module: Any) -> _Callback:
    op = kernel.call.op
    kernel.call.require_kernel(route.caller)
    if op.parent:
        refuse_tickets(op, "JAX's compiler")
    if module.lowering_parameters.for_export:
        raise DispatchError(needs_python("an artefact of jax.export", op.name)).blame(op.name)
    return _Callback(kernel, route.caller)


mlir.register_lowering(call_p, _lower, cacheable=False)
