"""The rule by which JAX maps that primitive."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax

from opforge.bridges.batching import element_dims, fold, maps_in_one_call
from opforge.bridges.jax import private
from opforge.bridges.jax.explicit_axes import automatically, result_shardings
from opforge.bridges.jax.kernel import Kernel
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.loops import Axes, compiled_loop, jvp_of_varying, loop_p
from opforge.bridges.jax.primitive import call_p
from opforge.bridges.routes import Route
from opforge.bridges.sharding import mapped_splits


def _map(inputs: Sequence[Any], axes: Sequence[int | None], *, kernel: Kernel) -> Any:
    if maps_in_one_call(kernel.call, axes):
        folded, out_axes = fold(kernel.call, inputs, axes, jax.numpy.moveaxis)
        return call_p.bind(*folded, kernel=kernel), out_axes
    kernel.result_types(element_dims(inputs, axes))
    if kernel.call.has_effects:
        function = compiled_loop(kernel, tuple(axes))
    elif Route.of(kernel.call, library_of(inputs), is_tracing=True).obstacle:
        function = functools.partial(loop_p.bind, kernel=kernel, axes=tuple(axes))
    else:
        function = _vectorised(kernel, tuple(axes))
    outputs = automatically(function, inputs, functools.partial(_shardings, kernel, inputs, axes))
    return outputs, [0] * len(outputs)


def _shardings(
    kernel: Kernel, inputs: Sequence[Any], axes: Sequence[int | None], mesh: Any
) -> list[Any]:
    call, types = kernel.call, list(map(jax.typeof, inputs))
    splits = mapped_splits(call, element_dims(inputs, axes), axes)
    return result_shardings(splits, types, len(call.binding.output_types), mesh)


def _vectorised(kernel: Kernel, axes: Axes) -> Any:
    """JAX maps a kernel that it can trace. The op's derivative, which it cannot, needs the loop."""
    loop = compiled_loop(kernel, axes)

    @jax.custom_jvp
    def function(*inputs: Any) -> Any:
        return jax.vmap(lambda *x: kernel(*x), axes)(*inputs) or loop(*inputs)

    function.defjvp(functools.partial(jvp_of_varying, loop), symbolic_zeros=True)
    return function


private.primitive_batchers[call_p] = _map
