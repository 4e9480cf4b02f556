"""The derivative of an op, which graphs, tapes and every framework ask for in the same way."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from opforge.binding.binder import Binding
from opforge.core import derived_ops, handlers, higher_orders, linear, unsaved
from opforge.core.call import BoundCall
from opforge.core.decomposition import Decomposition
from opforge.core.derived_ops import DerivedKernel, Mode, Unpacked
from opforge.core.gradient_rules import GradientRule
from opforge.core.handlers import filled
from opforge.core.reverse import beside
from opforge.core.tape import Row, Tracer, pull_back, push_forward
from opforge.data.libraries import library_of
from opforge.data.tensor import wrap
from opforge.errors import DispatchError, OpForgeError, ValidationError
from opforge.support.caching import remember
from opforge.support.location import Origin

if TYPE_CHECKING:
    from opforge.core.op import Op


@frozen(eq=False)
class Derivative:
    """Each mode uses the op's own rule for it, or else derives one from what else the op has.

    It never changes. Registering a rule gives the op a new one. In its rows, outputs go on to the
    residuals, and None stands for a gradient or a tangent of zeros.
    """

    op: Op
    rule: GradientRule | None = None
    gradient_op: Op | None = None
    """The op that runs the gradient kernels. A rule leaves it there, for graphs that hold it."""
    jvp_op: Op | None = None
    decomposition: Decomposition | None = None
    _packed: dict[Hashable, BoundCall] = field(factory=dict, init=False)

    @property
    def kernel_op(self) -> Op | None:
        """The `gradient_op`, if reverse mode comes from it."""
        return None if self.rule else self.gradient_op

    @property
    def exists(self) -> bool:
        """Whether the op has reverse mode of its own. A derived op may still inherit some."""
        return bool(self.rule or self.gradient_op or self.decomposition)

    @property
    def origin(self) -> Origin | None:
        """Where a gradient was registered, if one was."""
        source = self.rule or self.gradient_op
        return source.origin if source else None

    @property
    def version(self) -> Hashable:
        """It changes whenever a derivative of any order does."""
        root = self.op.parent.derivative.version if self.op.parent else None
        return root or self._tree()

    def require(self, binding: Binding, mode: Mode | None = Mode.REVERSE) -> None:
        """Raise if a call plainly cannot be differentiated in reverse mode, or with None at all."""
        error: OpForgeError
        if binding.ref_inputs:
            error = ValidationError("an op that writes to a Ref input cannot be differentiated")
        elif self.exists or self.op.parent or (not mode and (self.jvp_op or binding.op_def.linear)):
            return
        else:
            error = DispatchError(
                "has no gradient. Register one with @op.gradient or @op.gradient_kernel, "
                "or declare the op .not_differentiable()"
            )
        raise error.blame(self.op.name)

    def require_no_handles(self, binding: Binding) -> None:
        """For a call with no differentiable output, whose rule would be passed over in silence."""
        if self.origin and any(dtype.kind == "opaque" for dtype in binding.output_types):
            raise ValidationError(
                "it has a gradient, but none can pass through the Handle that it gives. "
                "If that is to count as a constant, declare the op .not_differentiable()"
            ).blame(self.op.name)

    def vjp(
        self,
        call: BoundCall,
        inputs: Row,
        outputs: Row,
        seeds: Row,
        needs: Row,
        *,
        fuse: bool = False,
    ) -> list[Any]:
        """Reverse mode: the gradient of each input that `needs` it, and None for the rest.

        With `fuse`, it is one op, whose kernel works on real arrays. A rule may then use sizes and
        values that a compiler holds only as symbols, and a compiled program does not go stale when
        the rule is replaced.
        """
        self.require(call.binding)
        return beside(outputs[0], self._vjp, call, inputs, outputs, seeds, needs, fuse)

    def jvp(
        self, call: BoundCall, inputs: Row, outputs: Row, tangents: Row, *, of_ops: bool = False
    ) -> list[Any]:
        """Forward mode: the tangent of each differentiable output, and None for the rest.

        With `of_ops`, it uses no jvp kernel, so that it can be differentiated in turn.
        """
        binding = call.binding
        self.require(binding, None)
        found = beside(outputs[0], self._jvp, call, inputs, outputs, tangents, of_ops)
        # A residual's zeros mark it as varying. Only derived ops read it, and they know better.
        found = [*found[: binding.visible.count], *[None] * (len(outputs) - binding.visible.count)]
        pairs = zip(
            filled(found, outputs, binding.differentiable_outputs),
            binding.differentiable_outputs,
            strict=True,
        )
        return [tangent if varies else None for tangent, varies in pairs]

    def source_of_jvp(self, binding: Binding, needs: Row, of_ops: bool = False) -> str | None:
        """What forward mode comes from, when these inputs have tangents."""
        op_def = binding.op_def
        # Running the op again would not do for one with state, nor beside a surrogate gradient.
        may_rerun = not (op_def.has_surrogate_gradient and self.origin)
        sources = {
            "kernel": self.jvp_op and not of_ops,
            "linear": may_rerun
            and linear.is_repeatable(self.op)
            and linear.groups(self.op, binding, needs),
            "rule": self.rule and not _has_live_residuals(binding),
            "fused rule": self.rule and not of_ops,
            "decomposition": self.decomposition
            and may_rerun
            and not (op_def.is_stateful and self.origin),
            "transposition": (self.op.parent and not self.exists)
            or (self.kernel_op and self.kernel_op.derivative.exists),
        }
        return next((source for source, is_there in sources.items() if is_there), None)

    def reruns_on(self, binding: Binding, needs: Row) -> tuple[int, ...]:
        """The positions of the inputs that forward mode reads, whether the op saves them or not."""
        source = binding.op_def.saves is not None and self.source_of_jvp(binding, needs)
        groups = linear.groups(self.op, binding, needs) if source == "linear" else []
        replaced = groups[0] if len(groups) == 1 else ()
        read = range(len(needs)) if source in ("linear", "decomposition") else ()
        return tuple(position for position in read if position not in replaced)

    def _vjp(
        self, call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row, fuse: bool
    ) -> list[Any]:
        binding = call.binding
        if binding.op_def.not_differentiable or binding.op_def.residuals:
            flows = binding.differentiable_outputs[: binding.visible.count]
            seeds = [dy if varies else None for dy, varies in zip(seeds, flows, strict=False)]
        if all(seed is None for seed in seeds):
            return [None] * len(needs)
        inputs, outputs = unsaved.kept(binding, _with_constants(call, inputs), outputs)
        if self.kernel_op or fuse or (self.rule and _has_live_residuals(binding)):
            derived = self.kernel_op or fused_op(self.op, Mode.REVERSE)
            found = self._through(derived, binding, inputs, outputs, seeds, needs)
            return [gradient if need else None for gradient, need in zip(found, needs, strict=True)]
        return self._vjp_of_ops(call, inputs, outputs, seeds, needs)

    def _vjp_of_ops(
        self, call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row
    ) -> list[Any]:
        binding = call.binding
        if self.rule:
            return self.rule.apply(binding, inputs, outputs, filled(seeds, outputs), needs)
        if self.decomposition:
            _, found = pull_back(functools.partial(self._decomposed, binding), inputs, needs, seeds)
            return filled(found, inputs, needs)
        return higher_orders.inherited_vjp(call, inputs, seeds, needs)

    def _jvp(self, call: BoundCall, inputs: Row, outputs: Row, tangents: Row, of_ops: bool) -> Row:
        binding, needs = call.binding, [tangent is not None for tangent in tangents]
        inputs, source = _with_constants(call, inputs), self.source_of_jvp(binding, needs, of_ops)
        if source == "linear":
            return linear.jvp(call, inputs, tangents)
        if source == "decomposition":
            return push_forward(functools.partial(self._decomposed, binding), inputs, tangents)[1]
        inputs, outputs = unsaved.kept(binding, inputs, outputs)
        if source in ("kernel", "fused rule"):
            derived = self.jvp_op or fused_op(self.op, Mode.FORWARD)
            return self._through(derived, binding, inputs, outputs, tangents, needs)
        if source:
            return self._transposed(call, inputs, outputs, tangents)
        raise self._no_forward_mode()

    def _transposed(self, call: BoundCall, inputs: Row, outputs: Row, tangents: Row) -> Row:
        """A gradient is linear in its seeds, so its own gradient gives forward mode."""
        binding, needs = call.binding, [tangent is not None for tangent in tangents]
        flows = binding.differentiable_outputs[: binding.visible.count]

        def gradients(seeds: Row) -> Row:
            if not self.rule:
                return self._vjp(call, inputs, outputs, seeds, needs, fuse=False)
            found = self._vjp_of_ops(call, inputs, outputs, seeds, needs)
            if not any(isinstance(gradient, Tracer) for gradient in found):
                raise self._no_forward_mode()
            return found

        return pull_back(gradients, filled([None] * len(flows), outputs), flows, tangents)[1]

    def _decomposed(self, binding: Binding, inputs: Row) -> Row:
        assert self.decomposition
        return self.decomposition.apply(binding, inputs)[: binding.visible.count]

    def _through(
        self, derived: Op, binding: Binding, inputs: Row, outputs: Row, given: Row, needs: Row
    ) -> list[Any]:
        is_reverse, flags = Mode.of(derived.name) is Mode.REVERSE, tuple(needs)
        if is_reverse and not self.origin and any(seed is None for seed in given):
            flags += tuple([seed is not None for seed in given])  # zeros could turn into NaN
        packed = self._packed.get(key := (derived, binding.family, flags))
        if packed is None:
            packed = derived_ops.pack(derived, binding, flags)
            if not binding.is_symbolic:
                remember(self._packed, key, packed)
        elif binding.numbers:
            packed = packed.with_numbers([binding.attrs[name] for name in derived.binder.numbers])
        values = [*inputs, *outputs, *filled(given, outputs if is_reverse else inputs)]
        if binding.op_def.saves is not None:
            values = unsaved.as_outlines(values)
        return packed.binding.outputs.unpack(handlers.repeat(packed, values))

    def _fused(self, mode: Mode, unpacked: Unpacked) -> Row:
        binding, inputs, outputs, given, needs = unpacked
        # As Tensors, so that the rule's operators are ops, as they are everywhere else.
        inputs, outputs, given = map(
            _as_tensors, (inputs, derived_ops.redeemed(binding, outputs), given)
        )
        call = BoundCall(self.op, binding)
        if mode is Mode.REVERSE:
            return beside(None, self._vjp_of_ops, call, inputs, outputs, given, needs)
        tangents = [x if need else None for x, need in zip(given, needs, strict=True)]
        return beside(None, self._transposed, call, inputs, outputs, tangents)

    def _tree(self) -> Hashable:
        return self, *[op.derivative._tree() for op in (self.gradient_op, self.jvp_op) if op]

    def _no_forward_mode(self) -> OpForgeError:
        return DispatchError(
            "has no forward-mode derivative (jvp, jacfwd). Give it an @op.jvp_kernel, declare it "
            ".linear(...), or write its gradient with differentiable ops and register it with "
            "@op.gradient"
        ).blame(self.op.name)


def derived_op(op: Op, mode: Mode) -> Op | None:
    """The one that graphs hold for this mode, if they hold any."""
    derivative = op.derivative
    with_kernels = derivative.gradient_op if mode is Mode.REVERSE else derivative.jvp_op
    is_fused = derivative.rule and op.op_def.residuals
    return with_kernels or (fused_op(op, mode) if is_fused else None)


def fused_op(op: Op, mode: Mode) -> Op:
    """A derived op whose kernel applies the rules made of ops that `op` has at the time."""
    if (fused_op, mode) not in op.memo:
        fused = op._derive(op.origin, mode)
        fused.kernel(DerivedKernel(op.binder, mode, lambda x: op.derivative._fused(mode, x)))
        op.memo.setdefault((fused_op, mode), fused)
    return op.memo[fused_op, mode]  # type: ignore[no-any-return]


def _has_live_residuals(binding: Binding) -> bool:
    """Such a residual depends on the inputs in a way that no rule tells.

    A rule that reads one must not be differentiated op by op, which would take it for a constant.
    """
    op_def = binding.op_def
    varying = binding.differentiable_outputs[binding.visible.count :]
    return bool(op_def.residuals) and (any(varying) or bool(op_def.ticketed))


def _with_constants(call: BoundCall, inputs: Row) -> Row:
    """A rule gets to see the axes and sizes that a framework knows."""
    if not call.constants:
        return inputs
    inputs = list(inputs)
    for position, constant in zip(call.binding.value_inputs, call.constants, strict=True):
        if constant is not None and call.binding.input_types[position].kind == "int":
            inputs[position] = constant
    return inputs


def _as_tensors(values: Sequence[Any]) -> list[Any]:
    return [wrap(value) if library_of(value) else value for value in values]
