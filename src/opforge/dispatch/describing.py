"""Makes dispatch's choice among compiled kernels in advance, for a host that has no Python."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from opforge.binding.binder import Binder
from opforge.data.libraries import CPU, NUMPY
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.selection import Demand, Selection
from opforge.dispatch.table import KernelTable
from opforge.native import descriptor
from opforge.native.descriptor import Described, Instance
from opforge.native.signature import ELEMENTS


def described(op_def: OpDef, table: KernelTable, name: str, label: str = "") -> Described:
    """An op, or a derived op, with an instance for each kind of call that compiled code serves.

    There may be none. Nothing is compiled yet. A tie is an error, as it is in a call.
    """
    compiled = [kernel for kernel in table.compiled_kernels if kernel.options.label == label]
    demand, instances = Demand(NUMPY, CPU.name, label), []
    for attrs, when in _cases(op_def, compiled):
        if kernel := Selection(op_def, compiled, demand, attrs).winner():
            instances.append(Instance(when, kernel.implementation.entry(attrs)))
    return Described(name, instances)


def obstacle(binder: Binder, kernel: Kernel) -> str:
    """Why a library could not check the calls of this compiled kernel, or nothing.

    For the kernel of a derived op, the binder is that of its parent.
    """
    if binder.rules:
        return f"{binder.rules[0].source} is in Python"
    return descriptor.obstacle(kernel.implementation.signature)


def gaps(op_def: OpDef, table: KernelTable) -> list[str]:
    """The calls on the CPU that other kernels serve and compiled ones do not, as `T=float16`."""
    demand, found = Demand(NUMPY, CPU.name), []
    for attrs, when in _cases(op_def, table.kernels, compilable=False):
        fitting = [kernel for kernel in table.kernels if not demand.miss(kernel, attrs)]
        if fitting and not any(kernel.is_compiled for kernel in fitting):
            facts = [f"{name}={value}" for name, value in when.items()]
            found.append(" and ".join([*facts, *(f"another {x}" for x in attrs if x not in when)]))
    return found


def _cases(
    op_def: OpDef, kernels: Sequence[Kernel], compilable: bool = True
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Values for the attrs that choose a kernel, and those of them that a call must have.

    The rest stand for all values that no kernel names. They come after the named ones.
    """
    columns = []
    for attr in op_def.attrs:
        named = [x for k in kernels for x in k.options.constraints.choices.get(attr.name, ())]
        if named or attr.kind == "type":
            values = [None] * (attr.name in op_def.nullable_attrs) + _listed(attr, named)
            if compilable and attr.kind == "type":
                values = [x for x in values if x is None or x in ELEMENTS]
            column = [(attr.name, value, True) for value in dict.fromkeys(values)]
            columns.append(column + [(attr.name, x, False) for x in _another(attr, named)])
    for row in itertools.product(*columns):
        yield {k: x for k, x, _ in row}, {k: x for k, x, is_exact in row if is_exact}


def _listed(attr: AttrDef, named: list[Any]) -> list[Any]:
    if attr.kind == "bool":
        return [False, True]
    return list(attr.allowed or (ELEMENTS if attr.kind == "type" else named))


def _another(attr: AttrDef, named: list[Any]) -> list[Any]:
    """A value that is not named, if the attr's values cannot be listed."""
    if attr.allowed or attr.kind not in ("int", "string"):
        return []
    candidates = map(int if attr.kind == "int" else str, itertools.count())
    return [next(x for x in candidates if x not in named)]
