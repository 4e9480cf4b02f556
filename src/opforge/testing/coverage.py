"""Keeps track of what was run, to say what was not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from opforge.core.op import Op
from opforge.data.dtypes import DType
from opforge.defs.attr_def import AttrDef
from opforge.defs.printing import format_value
from opforge.dispatch.kernel import Kernel
from opforge.support.messages import listing
from opforge.testing.attr_values import declared_types, serves
from opforge.testing.case import Case, Route


class Coverage:
    def __init__(self, op: Op) -> None:
        self._op = op
        self.cases = 0
        self.dtypes: dict[DType, None] = {}
        self._kernels: set[Kernel] = set()
        self._choices: defaultdict[str, set[Any]] = defaultdict(set)

    def add(self, case: Case, routes: list[Route]) -> None:
        binding = case.binding
        self.cases += 1
        self.dtypes |= dict.fromkeys((*binding.input_types, *binding.output_types))
        self._kernels.update(route.kernel for route in routes)
        for attr in binding.op_def.attrs:
            if attr.allowed:
                value = binding.attrs[attr.name]
                self._choices[attr.name].update(value if attr.is_list else [value])

    def gaps(self) -> Iterator[str]:
        for attr in self._op.op_def.attrs:
            declared = attr.allowed or (declared_types(attr) if attr.kind == "type" else ())
            unserved = [x for x in declared if not self._has_kernel(attr, x)]
            if unserved:
                yield f"no kernel for {_describe(attr, unserved)}"
            done = self._choices[attr.name].union(unserved)
            if self.cases and (untried := [x for x in attr.allowed or () if x not in done]):
                yield f"no case had {_describe(attr, untried)}"
        for kernel in self._op.kernels:
            if kernel not in self._kernels:
                yield f"{kernel}, for device {kernel.options.device}, was not run"

    def _has_kernel(self, attr: AttrDef, value: Any) -> bool:
        if self._op.decomposed:
            return True
        return any(serves(kernel, {attr.name: value}) for kernel in self._op.kernels)


def _describe(attr: AttrDef, values: list[Any]) -> str:
    spelt = values if attr.kind == "type" else map(format_value, values)
    return f"{attr.name} = {listing(spelt)}"
