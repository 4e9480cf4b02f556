"""A loop of calls along a mapped axis, which each device can run on its own elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from opforge.bridges.batching import element_dims
from opforge.bridges.jax import private
from opforge.bridges.jax.callbacks import Callback
from opforge.bridges.jax.kernel import Kernel
from opforge.bridges.jax.manual_axes import zeros_of
from opforge.bridges.jax.native import custom_call, is_native
from opforge.bridges.jax.partitioning import can_partition, lower_on_shards, lower_partitioned
from opforge.bridges.jax.primitive import call_p
from opforge.bridges.sharding import mapped_splits
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.support.caching import remember

Axes: TypeAlias = tuple[int | None, ...]


def compiled_loop(kernel: Kernel, axes: Axes) -> Any:
    """Not one jitted function for all, since JAX would hold on to its static arguments."""
    op, key = kernel.call.op, (kernel, axes)
    loops = _loops_by_op(op.name)(op)
    loop = functools.partial(_loop, functools.partial(call_p.bind, kernel=kernel), axes)
    return loops.get(key) or remember(loops, key, jax.jit(loop))


@functools.lru_cache(maxsize=512)
def _loops_by_op(name: str) -> Callable[[Op], dict[object, Any]]:
    """For the last two ops of a name. Kept on the op, a loop would tie it to JAX's own caches."""
    return functools.lru_cache(maxsize=2)(lambda op: {})


def _loop(call: Callable[..., Any], axes: Axes, *inputs: Any) -> Any:
    pairs = list(zip(inputs, axes, strict=True))

    def step(rows: list[Any]) -> Any:
        chosen = (x if row is None else row for x, row in zip(inputs, rows, strict=True))
        return call(*chosen)

    stacks = [None if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    return jax.lax.map(step, stacks)


def jvp_of_varying(function: Any, values: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Only by what varies, since an op may have no derivative by the rest."""
    zeros = private.Zero, private.SymbolicZero
    varying = {i: dx for i, dx in enumerate(tangents) if not isinstance(dx, zeros)}

    def of_varying(chosen: dict[int, Any]) -> Any:
        return function(*[chosen.get(i, x) for i, x in enumerate(values)])

    return jax.jvp(of_varying, [{i: values[i] for i in varying}], [varying])


# That loop over a kernel which is not traced and has no state. XLA would give every device all
# the steps of the loop itself, so on several devices it is lowered as a loop over each shard.
loop_p = private.new_primitive("opforge_loop")


@loop_p.def_impl
def _run(*inputs: Any, kernel: Kernel, axes: Axes) -> Any:
    return compiled_loop(kernel, axes)(*inputs)


@loop_p.def_abstract_eval
def _infer(*inputs: Any, kernel: Kernel, axes: Axes) -> Any:
    return jax.make_jaxpr(compiled_loop(kernel, axes))(*inputs).out_avals


def _lower(context: Any, *inputs: Any, kernel: Kernel, axes: Axes) -> Any:
    if not can_partition(context):
        return private.lower_fun(compiled_loop(kernel, axes))(context, *inputs)
    splits = mapped_splits(kernel.call, element_dims(context.avals_in, axes), axes)
    if is_native(kernel, context):
        on_shard = functools.partial(_loop, functools.partial(custom_call, kernel), axes)
        return lower_on_shards(context, inputs, splits, on_shard)
    callback = Callback.for_compiler(kernel, context)
    on_host = functools.partial(_loop_on_host, callback, axes)
    types = functools.partial(_stacked_types, kernel, axes)
    return lower_partitioned(context, inputs, splits, on_host, types)


def _stacked_types(kernel: Kernel, axes: Axes, inputs: Sequence[Any]) -> list[Any]:
    count = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    types = kernel.result_types(element_dims(inputs, axes))
    return [private.ShapedArray((count, *y.shape), y.dtype) for y in types]


def _loop_on_host(callback: Callback, axes: Axes, *inputs: Array) -> list[Array]:
    stacks = [np.empty(y.shape, y.dtype) for y in _stacked_types(callback.kernel, axes, inputs)]
    pairs = list(zip(inputs, axes, strict=True))
    for index in range(len(stacks[0])):
        rows = (x if axis is None else np.moveaxis(x, axis, 0)[index, ...] for x, axis in pairs)
        for stack, y in zip(stacks, callback(*rows), strict=True):
            stack[index] = y
    return stacks


def _differentiate(inputs: Any, tangents: Any, *, kernel: Kernel, axes: Axes) -> Any:
    return jvp_of_varying(compiled_loop(kernel, axes), inputs, tangents)


def _transpose(seeds: Any, *inputs: Any, kernel: Kernel, axes: Axes) -> list[Any]:
    unknown = {i: zeros_of(x.aval) for i, x in enumerate(inputs) if private.is_undefined_primal(x)}

    def of_unknown(chosen: dict[int, Any]) -> Any:
        return compiled_loop(kernel, axes)(*[chosen.get(i, x) for i, x in enumerate(inputs)])

    _, pull_back = jax.vjp(of_unknown, unknown)  # not every release can transpose a scan
    (found,) = pull_back(list(map(private.instantiate_zeros, seeds)))
    return list(map(found.get, range(len(inputs))))


def _map(inputs: Any, outer: Any, *, kernel: Kernel, axes: Axes) -> Any:
    outputs = jax.vmap(compiled_loop(kernel, axes), tuple(outer))(*inputs)
    return outputs, [0] * len(outputs)


private.set_lowering(loop_p, _lower)
private.primitive_jvps[loop_p] = _differentiate
private.primitive_transposes[loop_p] = _transpose
private.primitive_batchers[loop_p] = _map
