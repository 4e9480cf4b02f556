"""Chooses a kernel, or explains why it cannot. Nothing here is cached."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opforge.defs.op_def import OpDef
from opforge.defs.printing import format_value
from opforge.dispatch.kernel import Kernel
from opforge.errors import DispatchError
from opforge.support.messages import shorten


def select(
    op_def: OpDef, kernels: Sequence[Kernel], device: str, label: str, attrs: Mapping[str, Any]
) -> Kernel:
    """The highest priority wins, and then the narrowest constraint."""
    misses = {kernel: miss(kernel, device, label, attrs) for kernel in kernels}
    fitting = [kernel for kernel in kernels if not misses[kernel]]
    if not fitting:
        call = _describe_call(op_def, kernels, device, label, attrs)
        rows = _table(op_def, misses) or "\n    None is registered. Add one with @op.kernel"
        raise DispatchError(f"has no kernel for {call}{rows}").blame(op_def.name)

    def is_narrower(a: Kernel, b: Kernel) -> bool:
        ours, theirs = a.options.constraints, b.options.constraints
        return a is not b and ours.within(theirs, op_def) and not theirs.within(ours, op_def)

    highest = max(kernel.options.priority for kernel in fitting)
    first = [kernel for kernel in fitting if kernel.options.priority == highest]
    best = [kernel for kernel in first if not any(is_narrower(other, kernel) for other in first)]
    if len(best) > 1 and not _differ_only_for_absent_inputs(op_def, best, attrs):
        call = _describe_call(op_def, kernels, device, label, attrs)
        raise DispatchError(
            f"has {len(best)} kernels that fit {call} equally well"
            f"{_table(op_def, {kernel: kernel.name for kernel in best})}\n"
            "Give one a higher priority or a narrower constraint"
        ).blame(op_def.name)
    return best[0]


def _differ_only_for_absent_inputs(
    op_def: OpDef, kernels: Sequence[Kernel], attrs: Mapping[str, Any]
) -> bool:
    """Kernels for each type of an input all serve a call that leaves the input out."""
    moot = {name for name in op_def.inferred_attrs if attrs[name] is None}
    choices = [kernel.options.constraints.choices for kernel in kernels]
    differing = {k for x in choices for k in x if any(y.get(k) != x[k] for y in choices)}
    return bool(differing) and differing <= moot


def miss(kernel: Kernel, device: str, label: str, attrs: Mapping[str, Any]) -> str:
    if kernel.options.device != device:
        return "another device"
    if kernel.options.label != label:
        return "another label"
    return ", ".join(f"{name} does not match" for name in kernel.options.constraints.unmet(attrs))


def _describe_call(
    op_def: OpDef, kernels: Sequence[Kernel], device: str, label: str, attrs: Mapping[str, Any]
) -> str:
    constrained = {name for kernel in kernels for name in kernel.options.constraints.choices}
    facts = [
        f"{attr.name}={shorten(format_value(attrs[attr.name]))}"
        for attr in op_def.attrs
        if attr.kind == "type" or attr.name in constrained
    ]
    facts += [f"label {label!r}"] if label else []
    return f"device {device} with {', '.join(facts)}" if facts else f"device {device}"


def _table(op_def: OpDef, remarks: Mapping[Kernel, str]) -> str:
    rows = [
        (kernel.options.device, kernel.options.describe(op_def), str(kernel.origin), remark)
        for kernel, remark in remarks.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("\n    " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
