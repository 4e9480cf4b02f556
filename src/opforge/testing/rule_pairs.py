"""Compares one kind of derivative rule with another, on large and tiny values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opforge.core import forward_mode, handlers, linear
from opforge.core.tape import pull_back
from opforge.data.arrays import Array
from opforge.data.libraries import CPU
from opforge.testing.case import Case
from opforge.testing.comparing import disagreement, is_finite, largest, widened
from opforge.testing.forward import adjoint_gap_at, products
from opforge.testing.point import Point, blaming
from opforge.testing.precision import widest
from opforge.testing.report import GRADIENT, Fault
from opforge.testing.slopes import Direction, all_around, refutation
from opforge.testing.trial import Trial


def check_rule_pairs(trial: Trial) -> None:
    """The gradient against each other account of the derivative that the author gave."""
    case = trial.case
    if not (trial.is_repeatable and (comparisons := list(_comparisons(trial)))):
        return
    if case.is_half_precision:  # a right rule may lose every digit
        if trial.is_first("half precision") and (widest(case) or [case])[0].is_half_precision:
            trial.note("half precision is too coarse to check gradients at large or tiny values")
        return
    point = Point(case, trial.route, trial.seed)
    for claim, fault_at in comparisons:
        try:
            detail = all_around(point, fault_at)
        except Fault:
            trial.note("some gradients at large or tiny values were not checked: a rule raised")
            continue
        if detail:
            raise Fault(GRADIENT, f"on large or tiny values, {claim}: {detail}")


def _comparisons(trial: Trial) -> Iterator[tuple[str, Callable[[Point], str | None]]]:
    op, binding = trial.case.op, trial.case.binding
    derivative, needs = op.derivative, binding.differentiable_inputs
    if derivative.exists and derivative.jvp_op:
        claim = "forward mode, from its jvp kernel, is not the adjoint of the gradient"
        yield claim, functools.partial(_adjoint_gap, needs=needs)
    elif derivative.origin and forward_mode.is_linear(op):
        marked = {position for group in linear.sets_of(op, binding) for position in group}
        along = [need and position in marked for position, need in enumerate(needs)]
        if any(along):
            claim = "forward mode, from its .linear(...), is not the adjoint of the gradient"
            yield claim, functools.partial(_adjoint_gap, needs=along)
    is_comparable = trial.route.device is CPU and not op.op_def.has_surrogate_gradient
    if derivative.origin and derivative.decomposition and is_comparable:
        yield "the gradient disagrees with that of its decomposition", _unlike_decomposition


def _adjoint_gap(point: Point, needs: Sequence[bool]) -> str | None:
    """Only a gross one that rounding does not explain."""
    direction = point.direction(needs)

    def forward(case: Case) -> list[Array]:
        return [_inner(point.weights, point.at(case).tangents(direction))]

    def reverse(case: Case) -> list[Array]:
        return [_inner(direction, point.at(case).gradients(needs))]

    case, detail = point.case, adjoint_gap_at(point, needs)
    return (
        detail
        and disagreement(forward(case), reverse(case), case, reverse, rival=forward, names=[""])
        and detail
    )


def _unlike_decomposition(point: Point) -> str | None:
    case = point.case
    outputs, expected = _decomposed(point, case)
    detail = disagreement(
        point.gradients(),
        expected,
        case,
        lambda near: _decomposed(point, near)[1],
        rival=point.gradients_at,
        names=point.names,
    )
    # Other values mean an overflow, or a fault that the check of the decomposition reports.
    if not detail or disagreement(outputs, point.outputs, case, point.route.run):
        return None
    # A decomposition with the right values may still have other slopes.
    return None if _is_refuted(point, case) or _is_refuted(point, _ordinary(point)) else detail


def _ordinary(point: Point) -> Case:
    """The case scaled back to where finite differences are sharp."""
    inputs = list(point.case.inputs)
    for i in point.positions:
        scaled = widened(inputs[i]) * 2 / (largest(inputs[i]) or 1)
        inputs[i] = np.asarray(scaled).astype(inputs[i].dtype)
    return point.case.with_inputs(inputs)


def _decomposed(point: Point, case: Case) -> tuple[list[Array], list[Array]]:
    """The decomposition's outputs and gradients for a case, with the point's weights."""
    decomposition = case.op.derivative.decomposition
    assert decomposition
    function = functools.partial(decomposition.visible_outputs, case.binding)
    inputs, seeds = point.placed(case.inputs), point.placed(point.weights)
    with blaming(str(decomposition)):
        outputs, found = pull_back(function, inputs, point.needs, seeds)
        return point.fetched(outputs), point.fetched(handlers.filled(found, inputs, point.needs))


def _is_refuted(point: Point, case: Case) -> bool:
    """Whether finite differences show the decomposition's gradient to be wrong for a case."""

    def objective(near: Case) -> list[Array]:
        outputs = point.route.run(near)
        return [_inner(point.weights, [outputs[i] for i in point.varying])]

    direction = point.direction()
    slope = [_inner(direction, _decomposed(point, case)[1])]
    return is_finite(slope) and bool(refutation(case, objective, direction, slope, [""]))


def _inner(given: Direction, found: list[Array]) -> Array:
    return np.asarray(products(given, found).sum())
