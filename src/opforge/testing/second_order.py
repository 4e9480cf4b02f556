"""Checks the derivatives of an op's gradient, wherever it has them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opforge.core import handlers, linear
from opforge.core.tape import Row, pull_back, push_forward
from opforge.data.arrays import Array
from opforge.errors import DispatchError
from opforge.testing.case import Case
from opforge.testing.forward import adjoint_gap
from opforge.testing.point import Point, blaming, is_lacking
from opforge.testing.report import GRADIENT, Fault
from opforge.testing.slopes import all_around, refutation
from opforge.testing.trial import Trial


def check_second_order(trial: Trial, point: Point) -> None:
    case, derived = point.case, point.case.op.derivative.kernel_op
    if not (case.op.derivative.exists and trial.is_repeatable):
        return
    is_written = bool(derived and (derived.derivative.exists or derived.derivative.jvp_op))
    if not (is_written or trial.is_first("second order")):
        return
    point = point.wider or point
    # Unless the gradient has a jvp kernel, forward mode over it uses the same rules.
    modes = {_reverse: derived and derived.derivative.exists}
    if derived and derived.derivative.jvp_op:
        modes[_forward] = True
    for mode, has_rule in modes.items():
        if has_rule:
            _check(trial, point, mode, is_derived=False)
        elif not _check_derived(trial, point):
            # There may still be some by the inputs that the op is linear in.
            for group in linear.sets_of(case.op, case.binding):
                needs = [need and i in group for i, need in enumerate(point.needs)]
                if any(needs):
                    _check_derived(trial, Point(point.case, point.route, point.seed, needs))


def _check_derived(trial: Trial, point: Point) -> bool:
    """For second derivatives with no rule of their own. False if nothing gives them."""
    try:
        _check(trial, point, _reverse, is_derived=True)
    except DispatchError as error:
        if not is_lacking(error):
            raise
        return False
    except Fault as fault:
        if ".saves(" not in str(fault):
            raise
        trial.note("there are no second derivatives, since they need what the op does not save")
    return True


def _check(trial: Trial, point: Point, mode: Callable[[Point], Row], is_derived: bool) -> None:
    case = point.case
    if case.op.op_def.has_surrogate_gradient or case.is_half_precision:
        mode(point)
        if case.is_half_precision:
            trial.note("half precision is too coarse for finite differences of second order")
        return
    fault_at = functools.partial(_fault, mode=mode)
    detail = all_around(point, fault_at)
    if detail and is_derived:  # what is merely derived is held only to its finite values
        fault_at = functools.partial(fault_at, only_finite=True)
        if not (detail := all_around(point, fault_at)):
            trial.note(
                "second derivatives are derived, and give NaN or infinity where the slope is "
                "finite. To use them there, give the op a gradient kernel, and its gradient_op a "
                "gradient or a jvp kernel"
            )
    if detail:
        if all_around(point, functools.partial(fault_at, holds_constants=True)):
            raise Fault(GRADIENT, f"the second derivative is wrong: {detail}")
        trial.note(
            "second derivatives differ from finite differences, since the gradient reads a "
            "result that is declared .not_differentiable(...)"
        )


def _fault(
    point: Point,
    mode: Callable[[Point], Row],
    holds_constants: bool = False,
    only_finite: bool = False,
) -> str | None:
    """A Hessian is symmetric, so either mode gives the gradient's slope along the direction."""
    case, direction = point.case, point.direction()
    found, count, gradients = list(mode(point)), len(point.positions), point.gradients()

    def gradients_at(near: Case) -> list[Array]:
        if near is case:
            return gradients
        other = point.at(near)
        other.weights = point.weights
        if holds_constants:
            rows = zip(case.binding.differentiable_outputs, other.results, point.results)  # noqa: B905
            other.results = [moved if varies else held for varies, moved, held in rows]
        return other.gradients()

    names = [f"the slope of {name}" for name in point.names]
    detail = refutation(case, gradients_at, direction, found[:count], names, only_finite)
    if not detail and found[count:]:  # a gradient is linear in dy, and its adjoint is the jvp
        gap = adjoint_gap(point, direction, found[count:], gradients)
        return gap and f"by dy, it must be the jvp. {gap}"
    return detail


def _reverse(point: Point) -> list[Array]:
    """The gradient of the gradient times the direction: by the inputs, and then by the weights."""
    values, needs = point.placed([*point.case.inputs, *point.weights]), point.needs + point.flows
    with blaming("the second derivative"):
        seeds = point.placed(point.direction())
        _, found = pull_back(functools.partial(_gradient, point), values, needs, seeds)
        return point.fetched(handlers.filled(found, values, needs))


def _forward(point: Point) -> list[Array]:
    values = point.placed([*point.case.inputs, *point.weights])
    with blaming("forward mode over the gradient"):
        tangents = point.placed([*point.direction(), *[None] * len(point.weights)])
        _, found = push_forward(functools.partial(_gradient, point), values, tangents)
        return point.fetched(handlers.filled(found, values, point.needs))


def _gradient(point: Point, values: list[Any]) -> Row:
    inputs, weights = values[: len(point.needs)], values[len(point.needs) :]
    results = point.case.binding.outputs.unpack(handlers.repeat(point.call, inputs))
    return point.vjp(inputs, results, weights, point.needs)
