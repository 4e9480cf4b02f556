"""The bridge to JAX: one primitive for a call of any op, and one for its derivative."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from attrs import field, frozen
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

from opforge.binding.binder import Dims
from opforge.bridges.batching import element_dims, fold, maps_in_one_call
from opforge.bridges.handler import FrameworkHandler, refuse_tickets, tie_tickets, unknown_shape
from opforge.core import linear, unsaved
from opforge.core.call import BoundCall
from opforge.core.handlers import Blank, constant_value, outlined
from opforge.core.op import Op
from opforge.data import dtypes
from opforge.data.arrays import Array, convert_values
from opforge.data.dtypes import DType
from opforge.data.symbols import is_jaxs
from opforge.defs.values import fingerprint
from opforge.errors import ValidationError
from opforge.support.caching import remember


def _identity(call: BoundCall) -> object:
    # JAX caches derivatives under this too, so it must change when the gradient does.
    return call.op.derivative.version, call.binding, call.label, fingerprint(call.constants)


@frozen(repr=False)
class _Kernel:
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


def _primitive(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    return primitive


_call = _primitive("opforge")


@_call.def_impl
def _run_now(*inputs: Any, kernel: _Kernel) -> list[Any]:
    arrays = kernel(*inputs)
    outputs = list(map(jax.device_put, arrays))
    tie_tickets(kernel.call, outputs, arrays)
    return outputs


@_call.def_effectful_abstract_eval
def _infer(*inputs: Any, kernel: _Kernel) -> tuple[list[Any], Any]:
    effects = _ordered_effects() if kernel.call.has_effects else frozenset()
    types = kernel.result_types([x.shape for x in inputs])
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.manual_axes:  # inside shard_map
        sharding = NamedSharding(mesh, PartitionSpec())
        varying = ManualAxisType(varying=_varying_axes(kernel.call, inputs, mesh))
        types = [y.update(sharding=sharding, manual_axis_type=varying) for y in types]
    return types, effects


def _varying_axes(call: BoundCall, inputs: Sequence[Any], mesh: Any) -> frozenset[Any]:
    """The axes of the mesh along which the outputs may differ from one device to the next."""
    for name, x in zip(call.binding.inputs.names, inputs, strict=True):
        if x.manual_axis_type.unreduced:
            raise ValidationError(
                f"input {name} is unreduced, so each device has only a term of it. "
                "Add the terms up with jax.lax.psum first"
            ).blame(call.op.name)
    if call.has_effects:
        # Each device makes a call of its own. Only a trace tells whether check_vma is on.
        inputs = jax.make_jaxpr(lambda: _vary(0, mesh.manual_axes))().out_avals
    states = [x.manual_axis_type for x in inputs]
    return frozenset(axis for state in states for axis in state.varying | state.reduced)


def _vary(value: Any, axes: Iterable[Any]) -> Any:
    """The value, typed as varying along these axes too. JAX sums its gradient over new ones."""
    for axis in sorted(axes, key=str):  # every process must compile the same program
        if axis not in jax.typeof(value).manual_axis_type.varying:
            value = jax.lax.pcast(value, (axis,), to="varying")
    return value


def _vary_like(model: Any, values: Iterable[Any]) -> list[Any]:
    axes = jax.typeof(model).manual_axis_type.varying
    return [_vary(value, axes) for value in values]


@functools.cache
def _ordered_effects() -> Any:
    return jax.make_jaxpr(lambda: io_callback(lambda: None, None, ordered=True))().effects


def _lower(context: Any, *inputs: Any, kernel: _Kernel) -> Any:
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


def _call_back(*inputs: Any, kernel: _Kernel) -> Any:
    types = kernel.result_types([x.shape for x in inputs])
    if kernel.call.has_effects:
        return io_callback(kernel, types, *inputs, ordered=True)
    return jax.pure_callback(kernel, types, *inputs)


def _map(inputs: Sequence[Any], axes: Sequence[int | None], *, kernel: _Kernel) -> Any:
    if maps_in_one_call(kernel.call, axes):
        folded, out_axes = fold(kernel.call, inputs, axes, jax.numpy.moveaxis)
        return _call.bind(*folded, kernel=kernel), out_axes
    kernel.result_types(element_dims(inputs, axes))
    outputs = _compiled_loop(kernel, tuple(axes))(*inputs)
    return outputs, [0] * len(outputs)


def _compiled_loop(kernel: _Kernel, axes: tuple[int | None, ...]) -> Any:
    """Not one jitted function for all, since JAX would hold on to its static arguments."""
    op, key = kernel.call.op, (kernel, axes)
    loops = _loops_by_op(op.name)(op)
    return loops.get(key) or remember(loops, key, jax.jit(functools.partial(_loop, *key)))


@functools.lru_cache(maxsize=512)
def _loops_by_op(name: str) -> Callable[[Op], dict[object, Any]]:
    """For the last two ops of a name. Kept on the op, a loop would tie it to JAX's own caches."""
    return functools.lru_cache(maxsize=2)(lambda op: {})


def _loop(kernel: _Kernel, axes: Sequence[int | None], *inputs: Any) -> Any:
    pairs = list(zip(inputs, axes, strict=True))

    def step(rows: list[Any]) -> Any:
        chosen = (x if row is None else row for x, row in zip(inputs, rows, strict=True))
        return _call.bind(*chosen, kernel=kernel)

    stacks = [None if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    return jax.lax.map(step, stacks)


def _differentiate(inputs: Sequence[Any], tangents: Sequence[Any], *, kernel: _Kernel) -> Any:
    outputs, call = _call.bind(*inputs, kernel=kernel), kernel.call
    binding, derivative = call.binding, call.op.derivative
    flows = zip(tangents, binding.differentiable_inputs, strict=True)
    needs = tuple(flow and type(tangent) is not ad.Zero for tangent, flow in flows)
    varies = [any(needs) and flow for flow in binding.differentiable_outputs]
    results: Any = iter(())
    if any(varies):
        derivative.require(binding, None)
        saved_inputs, saved_outputs = unsaved.kept(binding, _arrays(inputs), outputs)
        whole = derivative.reruns_on(binding, needs)
        saved_inputs = [
            x if i in whole else y
            for i, (x, y) in enumerate(zip(inputs, saved_inputs, strict=True))
        ]
        given = [tangent for tangent, need in zip(tangents, needs, strict=True) if need]
        values = _vary_like(
            outputs[0], unsaved.as_outlines([*saved_inputs, *saved_outputs, *given])
        )
        results = iter(_tangent.bind(*values, kernel=kernel, needs=needs, whole=whole))
    return outputs, [
        next(results) if is_varying else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_varying in zip(outputs, varies, strict=True)
    ]


def _transpose(seeds: Sequence[Any], *inputs: Any, kernel: _Kernel) -> list[Any]:
    needs = list(map(ad.is_undefined_primal, inputs))
    at = _arrays(_zeros(x.aval) if need else x for x, need in zip(inputs, needs, strict=True))
    zeros = [_zeros(y) for y in _infer(*map(jax.typeof, at), kernel=kernel)[0]]
    found = linear.transposed(kernel.call, at, zeros, _seeds(seeds), needs)
    return _gradients(found, zeros[0])


mlir.register_lowering(_call, _lower, cacheable=False)
batching.primitive_batchers[_call] = _map
ad.primitive_jvps[_call] = _differentiate
ad.primitive_transposes[_call] = _transpose

# From a call's inputs, its outputs and the tangents that it `needs`, to those of its differentiable
# outputs. A value that is not saved comes as its outline, unless it is among the `whole` inputs.
# Reverse mode only ever transposes it, which gives the op's own gradient. Inside shard_map, all
# that goes in or out varies along the same axes.
_tangent = _primitive("opforge_tangent")


def _point(values: Sequence[Any], kernel: _Kernel, whole: Sequence[int]) -> tuple[Any, Any, Any]:
    binding = kernel.call.binding
    count, end = binding.inputs.count, binding.inputs.count + binding.outputs.count
    given = _arrays(values[:count])
    inputs, outputs = unsaved.from_outlines(binding, given, _arrays(values[count:end]))
    return [given[i] if i in whole else x for i, x in enumerate(inputs)], outputs, values[end:]


def _zeros(type_: Any, change: int = 0) -> Any:
    zeros = jax.numpy.zeros(outlined(type_.shape, change), type_.dtype)
    return _vary(zeros, type_.manual_axis_type.varying)


def _result(value: Any, model: Any) -> Any:
    """What a rule made from constants alone is an ndarray or a Tensor, and does not vary."""
    array = value if isinstance(value, jax.Array) else jax.numpy.asarray(constant_value(value))
    return _vary_like(model, [array])[0]


def _arrays(values: Iterable[Any]) -> list[Any]:
    return list(map(jax.numpy.asarray, values))  # a constant comes as a Python or NumPy value


def _seeds(seeds: Iterable[Any]) -> list[Any]:
    """JAX's gradient of a complex value is the conjugate of ours."""
    return [None if type(x) is ad.Zero else _conjugate(jax.numpy.asarray(x)) for x in seeds]


def _gradients(found: Iterable[Any], model: Any) -> list[Any]:
    return [None if x is None else _conjugate(_result(x, model)) for x in found]


def _conjugate(value: Any) -> Any:
    return value.conj() if jax.numpy.iscomplexobj(value) else value


@_tangent.def_abstract_eval
def _tangent_types(*values: Any, kernel: _Kernel, needs: Any, whole: Any) -> list[Any]:
    binding = kernel.call.binding
    rows = zip(
        values[binding.inputs.count :],
        binding.outputs.slots,
        binding.differentiable_outputs,
        strict=False,
    )
    return [
        y
        if unsaved.is_saved(binding.op_def, arg.name)
        else y.update(shape=y.shape[:-1], sharding=_trimmed(y))
        for y, (_, arg), varies in rows
        if varies
    ]


def _trimmed(outline: Any) -> Any:
    return outline.sharding.update(spec=PartitionSpec(*outline.sharding.spec[:-1]))


@_tangent.def_impl
def _push_forward(*values: Any, kernel: _Kernel, needs: Any, whole: Any) -> list[Any]:
    inputs, outputs, given = _point(values, kernel, whole)
    remaining = iter(_arrays(given))
    tangents = [next(remaining) if need else None for need in needs]
    found = kernel.call.op.derivative.jvp(kernel.call, inputs, outputs, tangents)
    return [_result(x, values[0]) for x in found if x is not None]


def _pull_back(seeds: Sequence[Any], *values: Any, kernel: _Kernel, needs: Any, whole: Any) -> Any:
    inputs, outputs, tangents = _point(values, kernel, whole)
    call, remaining = kernel.call, iter(_seeds(seeds))
    seeds = [next(remaining) if varies else None for varies in call.binding.differentiable_outputs]
    found = call.op.derivative.vjp(call, inputs, outputs, seeds, needs)
    pairs = zip(_gradients(itertools.compress(found, needs), values[0]), tangents, strict=True)
    gradients = [dx if ad.is_undefined_primal(t) else None for dx, t in pairs]
    return [None] * (len(inputs) + len(outputs)) + gradients


def _map_tangent(values: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    results = jax.vmap(functools.partial(_push_forward, **params), tuple(axes))(*values)
    return results, [0] * len(results)


def _differentiate_tangent(values: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    function: Callable[..., Any] = functools.partial(_push_forward, **params)
    return jax.jvp(function, list(values), list(map(ad.instantiate_zeros, tangents)))


mlir.register_lowering(_tangent, mlir.lower_fun(_push_forward), cacheable=False)
batching.primitive_batchers[_tangent] = _map_tangent
ad.primitive_jvps[_tangent] = _differentiate_tangent
ad.primitive_transposes[_tangent] = _pull_back


class _JaxHandler(FrameworkHandler):
    title = "JAX's arrays"

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        for position in call.binding.value_inputs:
            if type(inputs[position]) is np.ndarray and inputs[position].dtype == np.int64:
                # JAX may narrow it, and the kernel gets it widened again. Nothing may be lost.
                dtype = dtypes.as_dtype(jax.dtypes.canonicalize_dtype(np.int64))
                inputs[position] = convert_values(inputs[position], "int", dtype)
        outputs: Sequence[Any] = _call.bind(*inputs, kernel=_Kernel(call))
        return outputs

    def dtype_of(self, tensor: Any) -> DType:
        dtype = dtypes.from_numpy(tensor.dtype) if isinstance(tensor.dtype, np.dtype) else None
        if dtype is None:
            raise ValidationError(f"arrays of dtype {tensor.dtype} are not supported")
        return dtype

    def dims_of(self, tensor: Any) -> Dims:
        return tuple(tensor.shape)

    def blank(self, tensor: Any) -> Blank:
        type_ = jax.typeof(tensor)
        return lambda change: _zeros(type_, change)

    def constant_value(self, tensor: Any) -> Array | None:
        return None if isinstance(tensor, jax.core.Tracer) else np.asarray(tensor)

    def plain_value(self, value: Any) -> Any:
        if is_jaxs(value):
            raise ValidationError(f"the symbolic size {value} has no value to pass here")
        is_scalar_type = isinstance(value, type) and isinstance(value, type(jax.numpy.float32))
        return np.dtype(value) if is_scalar_type else value

    def check_type(self, dtype: DType) -> None:
        if dtype.kind in ("string", "quantized", "opaque"):
            raise ValidationError(f"JAX has no arrays of type {dtype}")
        if jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise ValidationError(
                f"the call takes or gives {dtype}, which JAX would narrow to 32 bits. "
                'Allow it with jax.config.update("jax_enable_x64", True)'
            )


HANDLER = _JaxHandler()


class _JaxBridge:
    """Cloudpickles of release 0.1 hold one, and never use it."""
