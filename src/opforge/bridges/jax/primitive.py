"""One primitive for a call of any op: how it runs, compiles and maps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from attrs import field, frozen
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

from opforge.binding.binder import Dims
from opforge.bridges.batching import element_dims, fold, maps_in_one_call
from opforge.bridges.handler import refuse_tickets, tie_tickets, unknown_shape
from opforge.bridges.jax.manual_axes import varying_axes
from opforge.core.call import BoundCall
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.symbols import is_jaxs
from opforge.defs.values import fingerprint
from opforge.support.caching import remember


def _identity(call: BoundCall) -> object:
    # JAX caches derivatives under this too, so it must change when the gradient does.
    return call.op.derivative.version, call.binding, call.label, fingerprint(call.constants)


@frozen(repr=False)
class Kernel:
    """A call as a primitive's parameter and as a callback. JAX compiles once for equal ones."""

    call: BoundCall = field(eq=False)
    _key: object = field(init=False)

    @_key.default
    def _(self) -> object:
        return _identity(self.call)

    def __call__(self, *inputs: Any) -> list[Array]:
        types = self.call.binding.input_types
        arrays = [np.asarray(x, dtype.numpy) for x, dtype in zip(inputs, types, strict=True)]
        return self.call.compute(arrays)

    def result_types(self, dims: Sequence[Dims]) -> list[Any]:
        shapes = self.call.output_shapes(dims)
        for position, shape in enumerate(shapes):
            if not shape.is_known:
                need = "under jit, vmap and eval_shape JAX needs shapes before the op runs"
                error = unknown_shape(self.call, position, shape, need)
                if any(is_jaxs(size) for sizes in dims for size in sizes or ()):
                    error.add_note(
                        "A shape function cannot make an int or a float of a symbolic size"
                    )
                raise error
        types = self.call.binding.output_types
        return [jax.core.ShapedArray(s.dims, t.numpy) for s, t in zip(shapes, types, strict=True)]

    def __repr__(self) -> str:
        return self.call.op.name


def new_primitive(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    return primitive


call_p = new_primitive("opforge")


@call_p.def_impl
def _run_now(*inputs: Any, kernel: Kernel) -> list[Any]:
    arrays = kernel(*inputs)
    outputs = list(map(jax.device_put, arrays))
    tie_tickets(kernel.call, outputs, arrays)
    return outputs


@call_p.def_effectful_abstract_eval
def infer(*inputs: Any, kernel: Kernel) -> tuple[list[Any], Any]:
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
    kernel.call.require_kernel()
    if kernel.call.op.parent:
        refuse_tickets(kernel.call.op, "JAX's compiler")
    if (
        kernel.call.has_effects
        or getattr(context.module_context.axis_context, "num_devices", 0) != 1
    ):
        return mlir.lower_fun(_call_back)(context, *inputs, kernel=kernel)
    # With nothing to order or to gather, the kernel can have XLA's buffers as they are.
    types = context.avals_in, context.avals_out
    options = {"has_side_effect": False, "returns_token": False}
    return mlir.emit_python_callback(context, kernel, None, list(inputs), *types, **options)[0]


def _call_back(*inputs: Any, kernel: Kernel) -> Any:
    types = kernel.result_types([x.shape for x in inputs])
    if kernel.call.has_effects:
        return io_callback(kernel, types, *inputs, ordered=True)
    return jax.pure_callback(kernel, types, *inputs)


def _map(inputs: Sequence[Any], axes: Sequence[int | None], *, kernel: Kernel) -> Any:
    if maps_in_one_call(kernel.call, axes):
        folded, out_axes = fold(kernel.call, inputs, axes, jax.numpy.moveaxis)
        return call_p.bind(*folded, kernel=kernel), out_axes
    kernel.result_types(element_dims(inputs, axes))
    outputs = _compiled_loop(kernel, tuple(axes))(*inputs)
    return outputs, [0] * len(outputs)


def _compiled_loop(kernel: Kernel, axes: tuple[int | None, ...]) -> Any:
    """Not one jitted function for all, since JAX would hold on to its static arguments."""
    op, key = kernel.call.op, (kernel, axes)
    loops = _loops_by_op(op.name)(op)
    return loops.get(key) or remember(loops, key, jax.jit(functools.partial(_loop, *key)))


@functools.lru_cache(maxsize=512)
def _loops_by_op(name: str) -> Callable[[Op], dict[object, Any]]:
    """For the last two ops of a name. Kept on the op, a loop would tie it to JAX's own caches."""
    return functools.lru_cache(maxsize=2)(lambda op: {})


def _loop(kernel: Kernel, axes: Sequence[int | None], *inputs: Any) -> Any:
    pairs = list(zip(inputs, axes, strict=True))

    def step(rows: list[Any]) -> Any:
        chosen = (x if row is None else row for x, row in zip(inputs, rows, strict=True))
        return call_p.bind(*chosen, kernel=kernel)

    stacks = [None if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    return jax.lax.map(step, stacks)


mlir.register_lowering(call_p, _lower, cacheable=False)
batching.primitive_batchers[call_p] = _map
