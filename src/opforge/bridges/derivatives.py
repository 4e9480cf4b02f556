"""What follows from an op's gradient: its forward mode, and the whole gradient as one op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opforge.autodiff.reverse import backpropagate, between
from opforge.autodiff.rules import input_gradients, require_gradient
from opforge.autodiff.tape import Tape, Tracer
from opforge.bridges.bound import BoundCall
from opforge.core import handlers as frontends
from opforge.core.call import Call
from opforge.core.gradient_rules import GradientContext
from opforge.core.handlers import dtype_of
from opforge.core.op import Op
from opforge.data import operators
from opforge.data.tensor import wrap
from opforge.defs.op_def import Layout
from opforge.errors import DispatchError, OpForgeError
from opforge.support import trees


def output_tangents(
    call: BoundCall, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]
) -> list[Any]:
    """Forward mode. None stands for no tangent, in `tangents` and in the result.

    A gradient is linear in the outputs' gradients, so differentiating it by them transposes it.
    """
    require_forward_mode(call)
    needs = [tangent is not None for tangent in tangents]

    def gradients(cotangents: list[Any]) -> list[Any]:
        found = call.gradients(inputs, outputs, cotangents, needs)
        if not any(isinstance(gradient, Tracer) for gradient in found):
            raise _no_forward_mode(call.op)
        return found

    zeros = [operators.apply("zeros_like", output) for output in outputs]
    return _pull_back(gradients, zeros, [dtype_of(y).kind == "float" for y in outputs], tangents)


def require_forward_mode(call: BoundCall) -> None:
    require_gradient(call.op, call.binding)
    if call.op.gradient_op and not call.op.gradient_rule:
        raise _no_forward_mode(call.op)


def guarded_gradients(
    call: BoundCall,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    output_gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    """As `call.gradients`, but the rule sees Tracers, which refuse to go anywhere but to ops."""
    tape = Tape()

    def guard(values: Sequence[Any]) -> list[Any]:
        return [Tracer(x, tape) if dtype_of(x).kind == "float" else x for x in values]

    inputs = [Tracer(x, tape) if need else x for x, need in zip(inputs, needs, strict=True)]
    try:
        found = call.gradients(inputs, guard(outputs), guard(output_gradients), needs)
    finally:
        tape.close()
    return list(map(tape.primal, found))


def _no_forward_mode(op: Op) -> OpForgeError:
    return DispatchError(
        "has no forward-mode derivative (jvp, jacfwd). For that, write its gradient with "
        "differentiable ops and register it with @op.gradient"
    ).blame(op.name)


def _pull_back(
    function: Callable[[list[Any]], Sequence[Any]],
    values: Sequence[Any],
    needs: Sequence[bool],
    seeds: Sequence[Any],
) -> list[Any]:
    """The gradient of each value that `needs` it, given a seed or None for each result."""
    tape = Tape()
    traced = [Tracer(x, tape) if need else x for x, need in zip(values, needs, strict=True)]
    try:
        results = function(traced)
    finally:
        records = tape.close()
    sources = list(filter(tape.owns, traced))
    pairs = [(y, dy) for y, dy in zip(results, seeds, strict=True) if dy is not None]
    path = between(records, sources, [y for y, _ in pairs])
    gradients = iter(backpropagate(path, pairs, sources, tape.primal))
    return [next(gradients) if need else None for need in needs]


def fused_gradients(
    call: BoundCall,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    output_gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    """As `call.gradients`, but in one op whose kernel applies the rule to real arrays.

    The rule may then use sizes and values that a compiler holds only as symbols, and a compiled
    program does not go stale when the rule is replaced.
    """
    binding, memo = call.binding, call.op.memo
    fused = memo.get(_fused_op) or memo.setdefault(_fused_op, _fused_op(call.op))
    attrs = {**binding.attrs, fused.op_def.attrs[-1].name: tuple(needs)}
    lengths = binding.inputs.lengths + 2 * binding.outputs.lengths
    outcome = frontends.run(Call(fused, [*inputs, *outputs, *output_gradients], lengths, attrs))
    return [result if need else None for result, need in zip(outcome.outputs, needs, strict=True)]


def _fused_op(op: Op) -> Op:
    fused = op._derive(op.origin)

    def apply_rule(values: list[Any], attrs: Mapping[str, Any], layout: Layout) -> list[Any]:
        *own, needs = attrs.values()
        count = len(needs)
        end = (count + len(values)) // 2
        inputs = values[:count]
        binding = op.binder.bind(
            tuple(map(dtype_of, inputs)),
            layout.lengths,
            dict(zip(op.op_def.attrs_by_name, own, strict=True)),
        )
        return input_gradients(op, binding, inputs, values[count:end], values[end:], needs)

    def layout_of(args: Sequence[Any]) -> Layout:
        own = op.op_def.inputs
        return Layout(own, tuple(len(x) if type(x) is list else None for x in args[: len(own)]))

    def gradient(*args: Any, **attrs: Any) -> Any:
        # As Tensors, so that the rule's operators are ops, as they are everywhere else.
        values, layout = list(map(wrap, trees.leaves(args))), layout_of(args)
        found = apply_rule(values, attrs, layout)
        pairs = zip(found, values, strict=False)
        filled = [operators.apply("zeros_like", x) if dx is None else dx for dx, x in pairs]
        return _as_result(layout.group(filled))

    def second_gradient(ctx: GradientContext, *seeds: Any) -> Any:
        rule = functools.partial(apply_rule, attrs=ctx.attrs, layout=layout_of(ctx.inputs))
        values, needs = trees.leaves(ctx.inputs), trees.leaves(ctx.needs_gradient)
        found = iter(_pull_back(rule, values, needs, trees.leaves(seeds)))
        return _as_result(trees.map_leaves(lambda _: next(found), ctx.inputs))

    fused.kernel(gradient)
    fused.gradient(second_gradient)
    return fused


def _as_result(groups: Sequence[Any]) -> Any:
    return groups[0] if len(groups) == 1 else tuple(groups)
