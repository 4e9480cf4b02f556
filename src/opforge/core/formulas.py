"""An array API kernel as a definition in terms of ops, whose namespace an op library supplies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from attrs import frozen

from opforge.binding.binder import Binding
from opforge.core.decomposition import Decomposition, InOps
from opforge.core.handlers import constant_value
from opforge.data import operators
from opforge.data.libraries import CPU
from opforge.defs.op_def import OpDef
from opforge.dispatch.dialects import Dialect
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.options import ARRAY_API
from opforge.dispatch.selection import Demand, Selection
from opforge.errors import NotCoveredError
from opforge.plugins import is_standard
from opforge.support.caching import remember

if TYPE_CHECKING:
    from opforge.core.op import Op


@frozen(eq=False)
class Formula(InOps):
    kernel: Kernel
    otherwise: Decomposition | None = None
    """For a kernel that calls a function which the namespace lacks."""

    def compute(self, binding: Binding, inputs: Sequence[Any]) -> Any:
        xp, values = operators.apply("array_api"), list(inputs)
        try:
            for position in binding.host_inputs:
                values[position] = _on_host(inputs[position], binding.inputs.names[position])
            function = self.kernel.in_dialect(binding, Dialect(xp.dtype, xp))
            return function(*binding.inputs.group(values))
        except NotCoveredError:
            if self.otherwise is None:
                raise
        return self.otherwise.compute(binding, inputs)

    def __str__(self) -> str:
        return str(self.kernel)


def kernels_of(op: Op) -> tuple[Kernel, ...]:
    """Those that can be formulas. A standard op's would be made of that same op."""
    kernels = op.kernel_table.array_api_kernels
    return kernels if kernels and not is_standard(op.origin) and _is_pure(op) else ()


def kernel_for(op: Op, binding: Binding) -> Kernel | None:
    known, key = op.kernel_table.memo, (Formula, binding)
    if (found := known.get(key)) is None:
        found = (_best(op, binding),)
        if binding.is_shared:
            remember(known, key, found)
    return found[0]


def _best(op: Op, binding: Binding) -> Kernel | None:
    """All of an op's kernels compute the same, so one for any label or device will do."""
    kernels = kernels_of(op)
    places = {(x.options.label, x.options.device or "") for x in kernels}
    for label, device in sorted(places, key=lambda place: (place != ("", CPU.name), place)):
        demand = Demand(ARRAY_API, device, label)
        if kernel := Selection(op.op_def, kernels, demand, binding.attrs).winner():
            return kernel
    return None


def _is_pure(op: Op) -> bool:
    """Whether running a kernel again gives the same, as a function of all that it depends on."""
    op_def = op.op_def
    if op_def.has_effects or op_def.ticketed or op_def.has_refs:
        return False
    return not (op.parent and _may_have_live_residuals(op.parent.op_def))


def _may_have_live_residuals(op_def: OpDef) -> bool:
    return bool(op_def.ticketed) or any(map(op_def.may_vary, op_def.residuals))


def _on_host(value: Any, name: str) -> Any:
    if (array := constant_value(value)) is None:
        raise NotCoveredError(
            f"an array API kernel gets input {name} as an ndarray, since a shape rule reads it. "
            "But here its value is not a constant"
        )
    return array
