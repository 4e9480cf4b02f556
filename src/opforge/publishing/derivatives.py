"""Describes what an op declares about its derivatives, and which modes it has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from opforge.core import forward_mode
from opforge.core.op import Op
from opforge.defs.op_def import OpDef


def is_constant(op_def: OpDef) -> bool:
    """Whether it is declared not differentiable in any input, or in any output."""
    constants = set(op_def.not_differentiable)
    sides = op_def.inputs, op_def.outputs
    return any(args and all(arg.name in constants for arg in args) for args in sides)


def derivative_facts(op: Op, quote: Callable[[str], str] = str) -> Iterator[str]:
    """Clauses about the op, in which each name has been through `quote`."""

    def names(items: Iterable[str]) -> str:
        return ", ".join(map(quote, dict.fromkeys(items)))

    op_def = op.op_def
    if is_constant(op_def):
        return
    modes = ["reverse mode"] * op.derivative.exists
    is_linear = bool(op_def.linear) and forward_mode.is_linear(op)
    if forward_mode.has_source_for_all(op) or (
        is_linear and all(x.name in op_def.linear for x in op_def.inputs if op_def.may_vary(x))
    ):
        modes.append("forward mode")
    elif is_linear:
        modes.append(f"forward mode in {names(op_def.linear)}")
    if modes:
        yield " and ".join(modes)
    if op_def.linear:
        yield f"linear in {'each of ' * (len(set(op_def.linear)) > 1)}{names(op_def.linear)}"
    if op_def.has_surrogate_gradient:
        yield "a surrogate gradient, which is not the derivative"
    if modes or op_def.saves is not None:
        saved = "every input and output" if op_def.saves is None else names(op_def.saves)
        yield f"saves {saved or 'no input or output'}"
    if op_def.residuals:
        yield f"keeps {names(arg.name for arg in op_def.residuals)} from its kernel"
