"""Calls of an op that has attrs such as a learning rate, whose value may be new each time.

Those are no part of a call's key. Its prepared function takes them after the inputs.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.binding.signature import MISSING
from opforge.core import handlers
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import NO_KEY, Handler, Prepared
from opforge.data.symbols import is_symbol
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.defs.values import fingerprint
from opforge.errors import ValidationError
from opforge.support.caching import remember
from opforge.support.codegen import Function


def prepare(call: Call, key: Hashable, handler: Handler | None) -> Prepared:
    """As `handlers.prepare`. The function that it returns serves only this call."""
    op, handler = call.op, handler or handlers.choose(call.inputs)
    table, bound, count = op.kernel_table, handler.bind(call), len(call.lengths)
    prepared = handler.prepare(bound, call.inputs)
    if key is not None and bound.is_repeatable:
        general = _by_value(call, bound, key, handler)
        if table.passes_on(attr.name for attr in op.binder.varying):
            readers = {a.name: _reader(op.op_def, a, handler) for a in op.binder.varying}
            general = handler.prepare_varying(bound, call.inputs, readers, general)
        remember(table.prepared, key, general)
    return lambda *args: prepared(*args[:count])


def _by_value(call: Call, bound: BoundCall, key: Hashable, handler: Handler) -> Prepared:
    """It prepares a function for each value, as for any other attr."""
    op, label, layout = call.op, call.label, bound.binding.inputs
    names, count = [attr.name for attr in op.binder.varying], len(layout.args)
    fixed = {name: bound.binding.attrs[name] for name in call.attrs if name not in names}
    known = op.kernel_table.prepared

    def by_value(*args: Any) -> Any:
        inputs, values = args[:count], args[count:]
        try:
            full_key: Any = key, *[x is MISSING or fingerprint(x, MAX_KEY_BYTES) for x in values]
            prepared = known.get(full_key)
        except NO_KEY:
            full_key = prepared = None
        if prepared is None:
            attrs = fixed | {k: x for k, x in zip(names, values, strict=True) if x is not MISSING}
            again = Call(op, layout.spread(inputs), layout.lengths, attrs, None, label)
            prepared = handlers.prepare(again, full_key, handler)
        return prepared(*inputs)

    return by_value


def _reader(op_def: OpDef, attr: AttrDef, handler: Handler) -> Function:
    """From what a caller passes to what a kernel gets, just as binding would have it."""
    number = int if attr.kind == "int" else float
    limits = [attr.bounds, attr.int_range] if number is int else [attr.bounds]
    least, greatest = max(x.least for x in limits), min(x.greatest for x in limits)
    has_default, default = attr.has_default, attr.default

    def read(value: Any) -> Any:
        if type(value) is number and least <= value <= greatest:
            return value
        if value is MISSING:
            return default if has_default else op_def.require([attr.name])
        if is_symbol(value := attr.convert(handler.plain_attr(op_def, attr.name, value))):
            raise ValidationError(f"attr {attr.name} is a symbol, but a kernel needs its value")
        return value

    return read
