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
from opforge.testing.handles import handle_inputs
from opforge.testing.omissions import Omission, omitted_in, optional_names


class Coverage:
    def __init__(self, op: Op) -> None:
        self._op = op
        self.cases = 0
        self.dtypes: dict[DType, None] = {}
        self._kernels: set[Kernel] = set()
        self._choices: defaultdict[str, set[Any]] = defaultdict(set)
        self._omissions: set[Omission] = set()
        self._inputs: set[str] = set()
        self._handle_outputs: dict[str, None] = {}

    def add(self, case: Case, routes: list[Route]) -> None:
        binding = case.binding
        self.cases += not case.is_rescaled
        outputs = binding.output_types[: binding.visible.count]
        self.dtypes |= dict.fromkeys((*binding.input_types, *outputs))
        self._kernels.update(route.kernel for route in routes)
        self._omissions.add(frozenset(omitted_in(binding)))
        self._inputs.update(arg.name for _, arg in binding.inputs.slots)
        for (_, arg), dtype in zip(binding.visible.slots, outputs, strict=True):
            if dtype.kind == "opaque":
                self._handle_outputs[arg.name] = None
        for attr in binding.op_def.attrs:
            if attr.allowed and (value := binding.attrs[attr.name]) is not None:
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
                device, library = kernel.options.device, kernel.options.library
                place = f"device {device}" if device else f"library {library}"
                yield f"{kernel}, for {place}, was not run"
        if self.cases:
            yield from self._omission_gaps()
        if self._handle_outputs:
            names = listing(self._handle_outputs)
            yield f"Handles are not compared by value, so what {names} holds was not checked"

    def _omission_gaps(self) -> Iterator[str]:
        op_def, tried = self._op.op_def, self._omissions
        if lacking := [name for name in handle_inputs(op_def) if name not in self._inputs]:
            yield f"no case had a Handle for {listing(lacking)}. Give one in a sample"
        names = [name for name in optional_names(op_def) if name not in lacking]
        tried = {omitted.intersection(names) for omitted in tried}
        never_given = [name for name in names if all(name in omitted for omitted in tried)]
        never_left = [name for name in names if not any(name in omitted for omitted in tried)]
        if never_given:
            yield f"no case had a value for {listing(never_given)}"
        if never_left:
            yield f"no case left out {listing(never_left)}"
        if not (never_given or never_left) and len(tried) < 2 ** len(names):
            ways = f"{2 ** len(names)} ways to give or leave out {listing(names)}"
            note = f"only {len(tried)} of the {ways} were tried"
            note += ". No case gave them all" * (frozenset() not in tried)
            yield note + ". No case left them all out" * (frozenset(names) not in tried)

    def _has_kernel(self, attr: AttrDef, value: Any) -> bool:
        if self._op.decomposed:
            return True
        return any(serves(kernel, {attr.name: value}) for kernel in self._op.kernels)


def _describe(attr: AttrDef, values: list[Any]) -> str:
    spelt = values if attr.kind == "type" else map(format_value, values)
    return f"{attr.name} = {listing(spelt)}"
