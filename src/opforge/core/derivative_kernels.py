"""A user's gradient kernel or jvp kernel, as a kernel of the derived op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from opforge.binding import functions
from opforge.binding.binder import Binder
from opforge.core import gradient_rules
from opforge.core.derived_ops import DerivedKernel, Mode, Unpacked, redeemed
from opforge.core.gradient_rules import GradientContext, GradientRule, may_be_broadcast
from opforge.core.handlers import filled, handler_of, is_data, shape_of
from opforge.core.tape import Row
from opforge.core.unsaved import Unsaved, is_saved
from opforge.data.libraries import CPU, library_of
from opforge.defs.arg_def import ArgDef
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef
from opforge.dispatch.adapters import require_filled
from opforge.dispatch.dialects import PLAIN, Dialect
from opforge.dispatch.options import ARRAY_API, Form
from opforge.native.signature import Origins
from opforge.support import trees
from opforge.support.codegen import Function
from opforge.support.location import Origin

if TYPE_CHECKING:
    from opforge.core.op import Op


_PLAIN_FORM = Form()


def rule_for(
    op: Op,
    function: Any,
    origin: Origin,
    mode: Mode = Mode.REVERSE,
    form: Form = _PLAIN_FORM,
) -> GradientRule:
    """A derived op's own rule has a place for each of the parent's values, needed or not."""
    op_def = op.op_def
    given, found = mode.given_and_found(op_def.inputs, op_def.outputs)
    if form.fills_outputs:
        given += tuple(filter(op_def.may_vary, found))
    rule = GradientRule.of(op_def, function, origin, given, form.library == ARRAY_API)
    if op.parent is None:
        return rule
    parent = op.parent.op_def
    names = [arg.name for arg in op_def.inputs[: len(parent.inputs) + len(parent.results)]]
    residuals = names[len(names) - len(parent.residuals) :]
    takes_none = (*op_def.not_differentiable, *residuals)
    return evolve(rule, may_omit=(*names[len(parent.inputs) :], *takes_none), must_omit=takes_none)


def origins_of(parent: OpDef, mode: Mode) -> Origins:
    saved = tuple(is_saved(parent, arg.name) for arg in (*parent.inputs, *parent.results))
    return Origins(parent, mode is Mode.FORWARD, saved)


class GradientKernel(DerivedKernel):
    def __init__(
        self, parent: OpDef, rule: GradientRule, mode: Mode = Mode.REVERSE, fills: bool = False
    ) -> None:
        """If it `fills`, the rule writes into an array for each arg that may have a derivative."""
        super().__init__(Binder(parent, ()), mode, self.apply_rule)
        self._rule, self._fills, self.__name__ = rule, fills, functions.name_of(rule.function)

    def speaking(self, dialect: Dialect) -> Function:
        return functools.partial(self._run, lambda unpacked: self.apply_rule(unpacked, dialect))

    def apply_rule(self, unpacked: Unpacked, dialect: Dialect = PLAIN) -> Row:
        binding, inputs, outputs, given, needs = unpacked
        mode, rows = self._mode, (inputs, redeemed(binding, outputs), filled(given, outputs))
        given_layout, layout = mode.given_and_found(binding.inputs, binding.visible)
        _, role = mode.given_and_found("input", "output")
        _, wanted = mode.given_and_found(needs, binding.differentiable_outputs[: layout.count])
        if wraps := dialect.wraps:
            rows = tuple([_wrapped(dialect.xp, x) for x in row] for row in rows)  # type: ignore[assignment]
        ctx, args = GradientContext._of(binding, *rows[:2], needs), given_layout.group(rows[2])
        if self._fills:
            buffers = self._buffers(layout, mode.given_and_found(inputs, outputs)[1])
            require_filled(self._rule.call(ctx, [*args, *buffers.values()], dialect), buffers)
            groups = [buffers.get(arg) for arg in layout.args]
            result = groups[0] if len(groups) == 1 else tuple(groups)
        else:
            result = self._rule.call(ctx, args, dialect)
        if wraps:
            result = trees.map_leaves(dialect.xp.unwrap, result)
        found = self._rule.checked(result, layout, wanted, role)
        for position, derivative in enumerate(found):
            if derivative is None or not wanted[position]:
                found[position] = None
            elif mode is Mode.REVERSE and may_be_broadcast(layout, position):
                found[position] = _summed_like(derivative, inputs[position])
        return found

    def _buffers(self, layout: Layout, values: Sequence[Any]) -> dict[ArgDef, Any]:
        groups = zip(layout.args, layout.group(values[: layout.count]), strict=True)
        may_vary = self._binder.op_def.may_vary
        return {arg: trees.map_leaves(_blank, group) for arg, group in groups if may_vary(arg)}

    def __getstate__(self) -> dict[str, Any]:
        parent = self._binder.op_def
        return {"_parent": parent, "_rule": self._rule, "_mode": self._mode, "_fills": self._fills}

    def __setstate__(self, state: dict[str, Any]) -> None:
        mode, fills = state.get("_mode", Mode.REVERSE), state.get("_fills", False)
        GradientKernel.__init__(self, state["_parent"], state["_rule"], mode, fills)


def _blank(value: Any) -> Any:
    return None if value is None else handler_of(value).blank(value)(0)


def _wrapped(xp: Any, value: Any) -> Any:
    return value if type(value) is Unsaved else xp.wrap(value)


def _summed_like(gradient: Any, value: Any) -> Any:
    """Or the gradient as it is, if it does not fit, which the check of the outputs reports."""
    if not is_data(gradient):
        is_same = shape_of(value).is_known and shape_of(value) == shape_of(gradient)
        return gradient if is_same else gradient_rules.summed_like(gradient, value)
    shape, device = getattr(gradient, "shape", value.shape), library_of(gradient) or CPU
    extra = len(shape) - value.ndim
    sizes = (1,) * extra + value.shape
    if (
        shape == value.shape
        or extra < 0
        or any(n not in (1, m) for n, m in zip(sizes, shape, strict=True))
    ):
        return gradient
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    xp = device.namespace
    # A sum of ones in bfloat16 would stop at 256.
    is_narrow = device.dtype_of(gradient).numpy.itemsize < 4
    total = xp.sum(gradient, axis=axes, dtype=xp.float32 if is_narrow else None)
    return xp.reshape(xp.astype(total, gradient.dtype), value.shape)
