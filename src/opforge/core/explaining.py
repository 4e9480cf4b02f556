"""Says which kernel a call would run, and why each other would not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opforge.binding.signature import MISSING, signature_of
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.calling import Caller
from opforge.core.handlers import Handler
from opforge.data.frameworks import TITLES
from opforge.dispatch.options import OPS
from opforge.dispatch.selection import Demand
from opforge.errors import DispatchError, ValidationError, blaming
from opforge.support.messages import printable

if TYPE_CHECKING:
    from opforge.core.op import Op


def explain(
    op: Op, label: str, args: Sequence[Any], keywords: Mapping[str, Any], handler: Handler | None
) -> str:
    signature, count = signature_of(op.op_def), len(op.op_def.inputs)
    with blaming(op.name):
        try:
            given = signature.bind_partial(*args, **keywords).arguments
        except TypeError as error:
            raise ValidationError(f"{error}\n    {op.name}{signature}") from None
        *values, _ = (
            given.get(name, None if parameter.default is None else MISSING)
            for name, parameter in signature.parameters.items()
        )
        call = Caller(op, label).make_call(values[:count], values[count:], None)
        handler = handler or handlers.choose(call.inputs)
        bound = handler.bind(call)
        return printable(_describe(bound, *handler.foresee(bound, call.inputs)))


def _describe(call: BoundCall, demand: Demand, manner: str) -> str:
    op = call.op
    try:
        winner = op.choose(call.binding, demand)
    except DispatchError as error:
        return str(error)
    selection = op.kernel_table.selection(call.binding, demand)
    remarks = dict(selection.remarks)
    if op.decomposed:
        remarks[op.decomposed.kernel] = "another label" if call.label else "a kernel fits"
    remarks = {
        kernel: f"{kernel.name}: {'runs' if kernel is winner else remark or 'comes later'}"
        for kernel, remark in remarks.items()
    }
    role = "the decomposition" if winner.options.library == OPS else "the kernel"
    caller = f", called from {TITLES[demand.framework]}," if demand.framework in TITLES else ""
    heading = f"{op.name} for {selection.call}{caller} runs {role} {winner.name}{manner}"
    return heading + selection.table(remarks)
