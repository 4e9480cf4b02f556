"""Finds the values that an op keeps for its derivative rules, and that none of them reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opforge.core import unsaved
from opforge.core.derivative_kernels import GradientKernel
from opforge.core.derived_ops import Unpacked
from opforge.core.handlers import filled
from opforge.core.op import Op
from opforge.core.unsaved import Source, Unsaved
from opforge.data.frameworks import Framework
from opforge.data.libraries import library_of
from opforge.support import trees
from opforge.support.messages import listing
from opforge.testing.case import Route, routes_for
from opforge.testing.derived_kernels import derived_cases
from opforge.testing.point import Point, has_derivatives
from opforge.testing.trial import Trial


class Saving:
    """A check that only notes. It runs the rules without each value, until one misses it."""

    def __init__(self, op: Op) -> None:
        op_def, derivative = op.op_def, op.derivative
        self._suspects = [*(op_def.saves or ()), *(arg.name for arg in op_def.residuals)]
        self._tried: set[str] = set()
        derived = [x.derivative for x in (derivative.kernel_op, derivative.jvp_op) if x]
        if not (derivative.rule or derived) or any(x.exists or x.jvp_op for x in derived):
            self._suspects = []  # the rules of a higher order may read anything
        elif derivative.is_in_ops:  # higher orders come from it, and it reads the inputs
            inputs = {arg.name for arg in op_def.inputs}
            self._suspects = [name for name in self._suspects if name not in inputs]

    def __call__(self, trial: Trial) -> None:
        if self._suspects and has_derivatives(trial.case):
            point = Point(trial.case, trial.route, trial.seed)
            self._suspects = [name for name in self._suspects if not self._is_read(point, name)]

    def notes(self) -> Iterator[str]:
        if unread := [name for name in dict.fromkeys(self._suspects) if name in self._tried]:
            yield f"saved for the derivative rules, but never read: {listing(unread)}"

    def _is_read(self, point: Point, name: str) -> bool:
        binding = point.case.binding
        values = point.placed([*point.case.inputs, *point.results])
        slots = (*binding.inputs.slots, *binding.outputs.slots)
        types = (*binding.input_types, *binding.output_types)
        for position, ((_, arg), dtype) in enumerate(zip(slots, types, strict=True)):
            if arg.name == name and dtype.kind != "opaque":
                values[position] = Unsaved(
                    values[position], Source(binding.op_def.name, name, dtype)
                )
        if Unsaved not in map(type, values):
            return False
        self._tried.add(name)
        count = binding.inputs.count
        try:
            _run_rules(point, *unsaved.kept(binding, values[:count], values[count:]))
        except Exception:  # a library may wrap the refusal in an error of its own
            return True
        return False


def _run_rules(point: Point, inputs: list[Any], results: list[Any]) -> None:
    """Directly, since a call of a derived op would want the data of all that is saved."""
    binding, derivative = point.case.binding, point.case.op.derivative
    seeds = filled(point.placed(point.weights), point.placed(point.outputs))
    tangents = filled(point.placed(point.direction()), point.placed(point.case.inputs))
    if derivative.rule:
        derivative.rule.apply(binding, inputs, results, seeds, point.needs)
    for call in derived_cases(point):
        given = tangents if call.op is derivative.jvp_op else seeds
        for route in routes_for(call):
            _run_kernel(route, Unpacked(binding, inputs, results, given, point.needs))


def _run_kernel(route: Route, unpacked: Unpacked) -> None:
    kernel, library = route.kernel.implementation, route.kernel.library_on(route.device)
    assert isinstance(kernel, GradientKernel)
    if not isinstance(library, Framework):
        kernel.apply_rule(unpacked, route.kernel.dialect(library))
        return
    binding = unpacked.binding
    with library.for_guests(binding.input_types + binding.output_types):
        lent = trees.map_leaves(
            lambda x: library.borrow(x, route.device) if library_of(x) else x, unpacked
        )
        kernel.apply_rule(lent, route.kernel.dialect(library))
