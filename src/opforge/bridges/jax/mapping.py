"""The rule by which JAX maps that primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad, batching

from opforge.bridges.batching import element_dims, fold, maps_in_one_call
from opforge.bridges.jax.library import library_of
from opforge.bridges.jax.primitive import Kernel, call_p
from opforge.bridges.routes import Route
from opforge.core.op import Op
from opforge.support.caching import remember


def _map(inputs: Sequence[Any], axes: Sequence[int | None], *, kernel: Kernel) -> Any:
    if maps_in_one_call(kernel.call, axes):
        folded, out_axes = fold(kernel.call, inputs, axes, jax.numpy.moveaxis)
        return call_p.bind(*folded, kernel=kernel), out_axes
    kernel.result_types(element_dims(inputs, axes))
    loop = _compiled_loop(kernel, tuple(axes))
    if Route.of(kernel.call, library_of(inputs), is_tracing=True).obstacle:
        outputs = loop(*inputs)
    else:
        outputs = _vectorised(kernel, tuple(axes), loop)(*inputs)
    return outputs, [0] * len(outputs)


def _vectorised(kernel: Kernel, axes: tuple[int | None, ...], loop: Any) -> Any:
    """JAX maps a kernel that it can trace. The op's derivative, which it cannot, needs the loop."""

    @jax.custom_jvp
    def function(*inputs: Any) -> Any:
        return jax.vmap(lambda *x: kernel(*x), axes)(*inputs) or loop(*inputs)

    function.defjvp(functools.partial(jvp_of_varying, loop), symbolic_zeros=True)
    return function


def jvp_of_varying(function: Any, values: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Only by what varies, since an op may have no derivative by the rest."""
    varying = {i: dx for i, dx in enumerate(tangents) if not isinstance(dx, ad.Zero | SymbolicZero)}

    def of_varying(chosen: dict[int, Any]) -> Any:
        return function(*[chosen.get(i, x) for i, x in enumerate(values)])

    return jax.jvp(of_varying, [{i: values[i] for i in varying}], [varying])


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


batching.primitive_batchers[call_p] = _map
