"""The derivative of an op, which graphs, tapes and every framework ask for in the same way."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from attrs import frozen

from opforge.binding.binder import Binding
from opforge.core import derived_ops, formulas, forward_mode, reverse_mode
from opforge.core.call import BoundCall
from opforge.core.decomposition import Decomposition, InOps
from opforge.core.derived_ops import Mode, Unpacked
from opforge.core.gradient_rules import GradientRule
from opforge.core.handlers import filled
from opforge.core.reverse import beside
from opforge.core.tape import Row
from opforge.data.libraries import library_of
from opforge.data.tensor import wrap
from opforge.dispatch.kernel import Kernel
from opforge.errors import DispatchError, OpForgeError, ValidationError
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

    @property
    def kernel_op(self) -> Op | None:
        """The `gradient_op`, if reverse mode comes from it."""
        return None if self.rule else self.gradient_op

    @property
    def exists(self) -> bool:
        """Whether the op has reverse mode of its own. A derived op may still inherit some."""
        return bool(self.rule or self.gradient_op or self.is_in_ops)

    @property
    def is_in_ops(self) -> bool:
        """Whether `in_ops` gives something for at least some calls."""
        return bool(self.decomposition or formulas.kernels_of(self.op))

    def in_ops(self, binding: Binding) -> InOps | None:
        """What is differentiated for want of a rule: an array API kernel, or the decomposition."""
        kernel = formulas.kernel_for(self.op, binding)
        return formulas.Formula(kernel, self.decomposition) if kernel else self.decomposition

    def kernel_to_follow(self, binding: Binding) -> Kernel | None:
        """The one in which a framework would find this derivative, by following it as it runs."""
        if self.origin or self.jvp_op or not formulas.kernels_of(self.op):
            return None
        is_hidden = any(binding.differentiable_inputs[i] for i in binding.host_inputs)
        return None if is_hidden else formulas.kernel_for(self.op, binding)

    @property
    def origin(self) -> Origin | None:
        """Where a gradient was registered, if one was."""
        source = self.rule or self.gradient_op
        return source.origin if source else None

    @property
    def version(self) -> Hashable:
        """It changes whenever a derivative of any order does."""
        return self.op.parent.derivative.version if self.op.parent else self._tree()

    def require(self, binding: Binding, mode: Mode | None = Mode.REVERSE) -> None:
        """Raise if a call plainly cannot be differentiated in reverse mode, or with None at all."""
        error: OpForgeError
        if binding.ref_inputs:
            error = ValidationError("an op that writes to a Ref input cannot be differentiated")
        elif (
            self.origin
            or self.op.parent
            or self.in_ops(binding)
            or (not mode and (self.jvp_op or binding.op_def.linear))
        ):
            return
        else:
            error = DispatchError(
                "has no gradient. Register one with @op.gradient or @op.gradient_kernel, "
                "or declare the op .not_differentiable()"
            )
        raise error.blame(self.op.name)

    def require_no_handles(self, binding: Binding) -> None:
        """Refuse a call whose gradient would be lost in silence, as no Handle carries one.

        That is so if it has a rule but no differentiable output, or calls a function, which may
        put anything in a Handle.
        """
        is_lost = binding.functions or (self.origin and True not in binding.differentiable_outputs)
        if is_lost and any(dtype.kind == "opaque" for dtype in binding.output_types):
            raise ValidationError(
                "a gradient is wanted, but none can pass through the Handle that it gives. "
                "If that is to count as a constant, pass the inputs through of.ops.stop_gradient, "
                "or declare the op .not_differentiable()"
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
        values that a compiler holds only as symbols.
        """
        self.require(call.binding)
        inputs = _with_constants(call, inputs)
        return beside(outputs[0], reverse_mode.gradients, call, inputs, outputs, seeds, needs, fuse)

    def jvp(
        self, call: BoundCall, inputs: Row, outputs: Row, tangents: Row, *, of_ops: bool = False
    ) -> list[Any]:
        """Forward mode: the tangent of each differentiable output, and None for the rest.

        With `of_ops`, it uses no jvp kernel, so that it can be differentiated in turn.
        """
        binding, needs = call.binding, [tangent is not None for tangent in tangents]
        self.require(binding, None)
        source = forward_mode.source(self.op, binding, needs, of_ops)
        if source is None:
            raise forward_mode.missing(self.op)
        found = beside(outputs[0], source, call, _with_constants(call, inputs), outputs, tangents)
        flows, count = binding.differentiable_outputs, binding.visible.count
        # A residual gets zeros, which mark it as varying. Only derived ops read it.
        found = [found[i] if varies and i < count else None for i, varies in enumerate(flows)]
        return filled(found, outputs, flows)

    def has_jvp_of_ops(self, binding: Binding, needs: Row) -> bool:
        return forward_mode.source(self.op, binding, needs, of_ops=True) is not None

    def derived_op(self, mode: Mode) -> Op | None:
        """The one that graphs hold for this mode, if they hold any."""
        with_kernels = self.gradient_op if mode is Mode.REVERSE else self.jvp_op
        is_fused = self.rule and self.op.op_def.residuals
        return with_kernels or (derived_ops.fused(self.op, mode) if is_fused else None)

    def compute_fused(self, mode: Mode, unpacked: Unpacked) -> Row:
        """The kernel of `derived_ops.fused`."""
        binding, inputs, outputs, given, needs = unpacked
        # As Tensors, so that a rule's operators are ops, as they are everywhere else.
        rows = inputs, derived_ops.redeemed(binding, outputs), given
        inputs, outputs, given = ([wrap(x) if library_of(x) else x for x in row] for row in rows)
        call = BoundCall(self.op, binding)
        if mode is Mode.REVERSE:
            return beside(None, reverse_mode.by_ops, call, inputs, outputs, given, needs)
        tangents = [x if need else None for x, need in zip(given, needs, strict=True)]
        return beside(None, forward_mode.by_transposing, call, inputs, outputs, tangents)

    def _tree(self) -> Hashable:
        derived = [op.derivative._tree() for op in (self.gradient_op, self.jvp_op) if op]
        return self, self.op.kernel_table.array_api_kernels, *derived


def _with_constants(call: BoundCall, inputs: Row) -> Row:
    """A rule gets to see the axes and sizes that a framework knows."""
    if not call.constants:
        return inputs
    inputs = list(inputs)
    for position, constant in zip(call.binding.value_inputs, call.constants, strict=True):
        if constant is not None and call.binding.input_types[position].kind == "int":
            inputs[position] = constant
    return inputs
