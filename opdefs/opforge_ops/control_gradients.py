"""The gradient of a call or a branch is another, whose function runs the first one again."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import opforge as of
from opforge_ops import control
from opforge_ops.library import ops

_REPEATABLE = "Assert", "CheckNumerics"
"""The stateful ops that may run twice."""


@control.PartitionedCall.gradient
@control.StatefulPartitionedCall.gradient
def _(ctx: of.GradientContext, dys: list[Any], *, f: of.Function) -> list[Any]:
    return _gradients(ctx, dys, [f], lambda args, backward: control.call(backward, args))


@control.If.gradient
@control.StatelessIf.gradient
def _(ctx: of.GradientContext, dys: list[Any], *, then_branch: Any, else_branch: Any) -> Any:
    choose = functools.partial(control.branch, ctx.inputs[0])
    return None, _gradients(ctx, dys, [then_branch, else_branch], choose)


@control.Case.gradient
@control.StatelessCase.gradient
def _(ctx: of.GradientContext, dys: list[Any], *, branches: Sequence[of.Function]) -> Any:
    return None, _gradients(ctx, dys, branches, functools.partial(control.switch, ctx.inputs[0]))


@control.While.gradient
@control.StatelessWhile.gradient
def _(ctx: of.GradientContext, dys: list[Any]) -> NoReturn:
    raise of.ValidationError(
        "a loop has no gradient once it is traced: in a graph, by of.trace or for a compiler. "
        "Call of.while_loop eagerly, unroll the loop, or hold it constant with of.ops.stop_gradient"
    )


def _gradients(
    ctx: of.GradientContext,
    dys: list[Any],
    functions: Sequence[of.Function],
    run: Callable[..., Any],
) -> list[Any]:
    """`run` takes arguments and a function for each of the `functions`, and calls the right one."""
    args, needs = ctx.inputs[-1], ctx.needs_gradient[-1]
    seeded = [position for position, dy in enumerate(dys) if _is_seed(dy)]
    seeds = [
        (of.dtype_of(dys[i]), control.any_of([f.outputs[i].shape.dims for f in functions]))
        for i in seeded
    ]
    backward = [_backward(function, needs, seeded, seeds) for function in functions]
    found = iter(run([*args, *(dys[i] for i in seeded)], *backward))
    return [
        _shaped_like(next(found), x) if need else None for x, need in zip(args, needs, strict=True)
    ]


def _shaped_like(gradient: Any, value: Any) -> Any:
    """Inference loses sizes and their names on the way, which a compiler needs."""
    shape = of.shape_of(value)
    is_known = of.shape_of(gradient).named_dims == shape.named_dims
    return gradient if is_known else ops.ensure_shape(gradient, shape)


def _is_seed(dy: Any) -> bool:
    """The zeros for an unused output are left out, since zero times infinity would be NaN."""
    is_unused = isinstance(dy, of.Value) and dy.node.op is ops.zeros_like
    return of.dtype_of(dy).kind in ("float", "complex") and not is_unused


def _backward(
    function: of.Function, needs: Sequence[bool], seeded: Sequence[int], seeds: Sequence[Any]
) -> of.Function:
    for node in _stateful_nodes(function):
        raise of.ValidationError(
            f"its gradient would run {function} again, and with it the stateful op "
            f"{node.op.name} (node {node.name!r}). Move that op out of the function"
        )

    def gradient(*args: Any) -> Any:
        xs, dys = args[: len(needs)], args[len(needs) :]
        ys, sources = control.results(function.inline, xs), tuple(itertools.compress(xs, needs))
        if not seeded:
            return tuple(map(ops.zeros_like, sources))
        found = of.gradients([ys[position] for position in seeded], sources, dys)
        return tuple(map(_shaped_like, found, sources))

    return of.trace(gradient, *[(x.dtype, x.shape) for x in function.inputs], *seeds)


def _stateful_nodes(function: of.Function) -> Iterator[of.Node]:
    for node in function.graph if function.is_stateful else ():
        values = [
            x
            for value in node.attrs.values()
            for x in (value if isinstance(value, tuple) else [value])
        ]
        inner = [value for value in values if isinstance(value, of.Function)]
        yield from itertools.chain.from_iterable(map(_stateful_nodes, inner))
        is_repeatable = node.op in control.STATEFUL or node.op.name in _REPEATABLE
        if node.op.op_def.is_stateful and not is_repeatable:
            yield node
