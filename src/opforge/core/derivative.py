"""The derivative of an op, which graphs, tapes and every framework ask for in the same way."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import field, frozen

from opforge.binding.binder import Binding
from opforge.core import gradient_rules, handlers
from opforge.core.call import BoundCall
from opforge.core.decomposition import Decomposition
from opforge.core.gradient_rules import GradientContext, GradientKernel, GradientRule
from opforge.core.handlers import dtype_of, handler_of, shape_of
from opforge.core.reverse import beside
from opforge.core.tape import Tracer, pull_back
from opforge.data import operators
from opforge.data.arrays import read_only
from opforge.data.libraries import library_of
from opforge.data.shapes import Shape
from opforge.data.tensor import Tensor, wrap, wrap_any
from opforge.defs.layout import Layout
from opforge.errors import DispatchError, OpForgeError, ValidationError
from opforge.plugins import is_standard
from opforge.support import trees
from opforge.support.caching import remember
from opforge.support.location import Origin

if TYPE_CHECKING:
    from opforge.core.op import Op

Row = Sequence[Any]
"""Flat, with values of any kind that ops take. None stands for a gradient or tangent of zeros."""


@frozen(eq=False)
class Derivative:
    """It comes from a rule, or else from gradient kernels, or else from the decomposition.

    It never changes. Registering any of the three gives the op a new one.
    """

    op: Op
    rule: GradientRule | None = None
    gradient_op: Op | None = None
    """The op that runs the gradient kernels. A rule leaves it there, for graphs that hold it."""
    decomposition: Decomposition | None = None
    _packed: dict[Hashable, BoundCall] = field(factory=dict, init=False)

    @property
    def kernel_op(self) -> Op | None:
        """The `gradient_op`, if the derivative comes from it."""
        return None if self.rule else self.gradient_op

    @property
    def exists(self) -> bool:
        return bool(self.rule or self.gradient_op or self.decomposition)

    @property
    def origin(self) -> Origin | None:
        """Where a gradient was registered, if one was."""
        source = self.rule or self.gradient_op
        return source.origin if source else None

    def require(self, binding: Binding) -> None:
        """Raise if a call cannot be differentiated."""
        error: OpForgeError
        if binding.is_complex:
            error = ValidationError("gradients through complex values are not supported")
        elif binding.ref_inputs:
            error = ValidationError("an op that writes to a Ref input cannot be differentiated")
        elif self.exists:
            return
        elif self.op.parent:
            error = DispatchError(
                f"has no gradient. To differentiate {self.op.parent.name} twice, "
                "write its gradient with ops and register it with @op.gradient"
            )
        else:
            error = DispatchError(
                "has no gradient. Register one with @op.gradient or @op.gradient_kernel, "
                "or declare the op .not_differentiable()"
            )
        raise error.blame(self.op.name)

    def require_forward_mode(self, binding: Binding) -> None:
        self.require(binding)
        if self.kernel_op:
            raise self._no_forward_mode()

    def vjp(self, call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row) -> list[Any]:
        """Reverse mode: the gradient of each input that `needs` it, and None for the rest."""
        self.require(call.binding)
        return beside(outputs[0], self._vjp, call, inputs, outputs, seeds, needs)

    def vjp_in_one_op(
        self, call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row
    ) -> list[Any]:
        """As `vjp`, but by one op, whose kernel works on real arrays.

        A rule may then use sizes and values that a compiler holds only as symbols, and a compiled
        program does not go stale when the rule is replaced.
        """
        self.require(call.binding)
        values = [*inputs, *outputs, *_filled(seeds, outputs)]
        return self._through(self.kernel_op or _fused_op(self.op), call, values, needs)

    def jvp(self, call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> list[Any]:
        """Forward mode. A gradient is linear in its seeds, so its own gradient transposes it."""
        self.require_forward_mode(call.binding)
        needs = [tangent is not None for tangent in tangents]

        def gradients(seeds: Row) -> Row:
            found = self.vjp(call, inputs, outputs, seeds, needs)
            if not any(isinstance(gradient, Tracer) for gradient in found):
                raise self._no_forward_mode()
            return found

        zeros = _filled([None] * len(outputs), outputs)
        return pull_back(gradients, zeros, call.binding.differentiable_outputs, tangents)

    def _vjp(self, call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row) -> list[Any]:
        binding, seeds = call.binding, _filled(seeds, outputs)
        if call.constants:
            inputs = _with_constants(call, inputs)
        if self.rule:
            return _from_rule(self.rule, binding, inputs, outputs, seeds, needs)
        if self.gradient_op:
            return self._through(self.gradient_op, call, [*inputs, *outputs, *seeds], needs)
        assert self.decomposition
        return pull_back(functools.partial(self.decomposition.apply, binding), inputs, needs, seeds)

    def _through(self, gradient_op: Op, call: BoundCall, values: Row, needs: Row) -> list[Any]:
        binding, key = call.binding, (gradient_op, call.binding.family, tuple(needs))
        packed = self._packed.get(key)
        if packed is None:
            packed = gradient_rules.pack(gradient_op, binding, tuple(needs))
            if not binding.is_symbolic:
                remember(self._packed, key, packed)
        elif binding.numbers:
            packed = packed.with_numbers([binding.attrs[x] for x in gradient_op.binder.numbers])
        found = packed.binding.outputs.unpack(handlers.repeat(packed, values))
        return [gradient if need else None for gradient, need in zip(found, needs, strict=True)]

    def _no_forward_mode(self) -> OpForgeError:
        return DispatchError(
            "has no forward-mode derivative (jvp, jacfwd). For that, write its gradient with "
            "differentiable ops and register it with @op.gradient"
        ).blame(self.op.name)


def _filled(seeds: Row, outputs: Row) -> list[Any]:
    filled = list(seeds)
    for position, seed in enumerate(seeds):
        if seed is None:
            output = outputs[position]  # a Handle has no zero, and stands for its own gradient
            is_handle = dtype_of(output).kind == "opaque"
            filled[position] = output if is_handle else operators.apply("zeros_like", output)
    return filled


def _with_constants(call: BoundCall, inputs: Row) -> Row:
    """A rule gets to see the axes and sizes that a framework knows."""
    inputs = list(inputs)
    for position, constant in zip(call.binding.value_inputs, call.constants, strict=True):
        if constant is not None and call.binding.input_types[position].kind == "int":
            inputs[position] = constant
    return inputs


def _from_rule(
    rule: GradientRule, binding: Binding, inputs: Row, outputs: Row, seeds: Row, needs: Row
) -> list[Any]:
    name, layout = binding.op_def.name, binding.inputs
    ctx = GradientContext(
        _protected(layout, inputs),
        _protected(binding.outputs, outputs),
        binding.attrs,
        tuple(layout.group(needs, absent=False)),
    )
    try:
        found = rule.apply(ctx, _protected(binding.outputs, seeds), layout)
        for position, value in enumerate(inputs):
            gradient = found[position]
            if not needs[position]:
                found[position] = None
            elif not _plainly_fits(gradient, value):
                found[position] = _fitted(gradient, value, rule, binding, position)
        return found
    except Exception as error:
        if isinstance(error, OpForgeError) and error.op is None:
            error.blame(name)
        else:
            error.add_note(f"This happened in {name}'s {rule}")
        raise


def _protected(layout: Layout, values: Row) -> tuple[Any, ...]:
    """In groups. Other rules get the same arrays, so `dy *= 2` must not change them."""
    views = list(values)
    for position, value in enumerate(values):
        views[position] = read_only(value) if type(value) is np.ndarray else _read_only(value)
    return tuple(views if layout.is_flat else layout.group(views))


def _read_only(value: Any) -> Any:
    if isinstance(value, Tensor):
        return wrap(_read_only(value.data))
    library = library_of(value)
    return library.read_only(value) if library else value


def _plainly_fits(gradient: Any, value: Any) -> bool:
    is_array = type(gradient) is type(value) is np.ndarray
    return is_array and gradient.dtype is value.dtype and gradient.shape == value.shape


def _fitted(gradient: Any, value: Any, rule: GradientRule, binding: Binding, position: int) -> Any:
    layout: Layout = binding.inputs
    dtype, shape, found = dtype_of(value), shape_of(value), shape_of(gradient)
    if dtype_of(gradient) is dtype:
        may_differ = not (shape.is_known and shape == found)
        if may_differ and gradient_rules.may_be_broadcast(layout, position):
            gradient = _summed_like(gradient, value)
        if shape_of(gradient).is_compatible_with(shape):
            if is_standard(rule.origin):  # these are tested with unknown sizes, and need not pay
                return gradient
            return handler_of(gradient).checked_gradient(gradient, value, binding.op_def.name)
    name = layout.names[position]
    raise ValidationError(
        f"{rule} returned {dtype_of(gradient)}{found} for input {name}, which is {dtype}{shape}"
    )


def _summed_like(gradient: Any, value: Any) -> Any:
    """Or the gradient as it is, if `value` does not stretch to its shape."""
    wide: Shape = shape_of(gradient)
    try:
        stretches = shape_of(value).broadcast(wide).is_compatible_with(wide)
    except ValidationError:
        stretches = False
    return operators.apply("sum_like", gradient, value) if stretches else gradient


def _fused_op(op: Op) -> Op:
    """A gradient op whose kernel applies the derivative that `op` has at the time."""
    if _fused_op in op.memo:
        return op.memo[_fused_op]  # type: ignore[no-any-return]

    def apply(ctx: GradientContext, seeds: Row, layout: Layout) -> Row:
        inputs = layout.spread(ctx.inputs)
        binding = op.binder.bind(tuple(map(dtype_of, inputs)), layout.lengths, ctx.attrs)
        outputs, seeds = map(binding.outputs.spread, (ctx.outputs, seeds))
        needs = layout.spread(ctx.needs_gradient)
        return op.derivative.vjp(BoundCall(op, binding), inputs, outputs, seeds, needs)

    def gradient(ctx: GradientContext, *seeds: Any) -> Any:
        # As Tensors, so that the rule's operators are ops, as they are everywhere else.
        inputs, outputs, seeds = trees.map_leaves(wrap_any, (ctx.inputs, ctx.outputs, seeds))
        layout = op.op_def.input_layout(inputs)
        return layout.pack(apply(ctx._replace(inputs=inputs, outputs=outputs), seeds, layout))

    def second_gradient(ctx: GradientContext, *seeds: Any) -> Any:
        layout = fused.op_def.input_layout(ctx.inputs)

        def first(values: Row) -> Row:
            return apply(*gradient_rules.unpack(op.op_def, layout.group(values), ctx.attrs))

        values, needs = map(layout.spread, (ctx.inputs, ctx.needs_gradient))
        return layout.pack(
            pull_back(first, values, needs, [x for x in trees.leaves(seeds) if x is not None])
        )

    fused = op._derive(op.origin)
    fused.kernel(GradientKernel(op.op_def, GradientRule(gradient, (), op.origin)))
    fused.gradient(second_gradient)
    return op.memo.setdefault(_fused_op, fused)  # type: ignore[no-any-return]
