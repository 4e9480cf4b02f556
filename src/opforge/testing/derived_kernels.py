"""Gradient kernels and jvp kernels belong to ops of their own, and owe what any kernel does."""

from __future__ import annotations

from collections.abc import Iterator

from opforge.core import derived_ops, unsaved
from opforge.testing import kernels
from opforge.testing.case import Case, routes_for
from opforge.testing.point import Point, has_derivatives
from opforge.testing.report import GRADIENT, Fault
from opforge.testing.trial import Trial


def check_derived_kernels(trial: Trial, point: Point) -> None:
    """Those of every order."""
    for call in derived_cases(point) if trial.is_repeatable else ():
        try:
            if not (routes := routes_for(call)):
                continue
            inner = kernels.start_trial(call, routes, trial.seed, trial.note)
            if not call.is_brief:
                kernels.check_layouts(inner)
            kernels.check_kernels_agree(inner)
        except Fault as fault:
            raise Fault(GRADIENT, str(fault), fault.kernel) from fault
        derivative = call.op.derivative
        if (derivative.kernel_op or derivative.jvp_op) and has_derivatives(call):
            check_derived_kernels(inner, Point(call, inner.route, trial.seed))


def derived_cases(point: Point) -> Iterator[Case]:
    """The calls of those ops that the derivatives at a point make."""
    case, derivative = point.case, point.case.op.derivative
    for derived, given, like in (
        (derivative.kernel_op, point.weights, point.outputs),
        (derivative.jvp_op, point.direction() if derivative.jvp_op else (), case.inputs),
    ):
        if derived:
            inputs, results = unsaved.kept(case.binding, case.inputs, point.results)
            filled = [x if dx is None else dx for dx, x in zip(given, like, strict=True)]
            values = tuple(unsaved.as_outlines([*inputs, *results, *filled]))
            binding = derived_ops.pack(derived, case.binding, point.needs).binding
            yield case._replace(op=derived, binding=binding, inputs=values)
