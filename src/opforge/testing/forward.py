"""Checks forward mode: against finite differences, between dtypes, and against reverse mode."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from opforge.core import forward_mode, linear
from opforge.core.derivative import Derivative
from opforge.data.arrays import Array
from opforge.testing.case import Case
from opforge.testing.comparing import disagreement, is_finite, is_inexact, largest, widened
from opforge.testing.point import Point
from opforge.testing.report import GRADIENT, Fault
from opforge.testing.slopes import Direction, all_around, refutation
from opforge.testing.trial import Trial


def check_forward_mode(trial: Trial, point: Point) -> None:
    """With tangents for all inputs and for each alone, whose sources may differ."""
    case, derivative = point.case, point.case.op.derivative
    # Where it is derived, every dtype takes the same way, and the widest shows the most.
    if not (derivative.jvp_op or trial.is_first("forward mode")):
        return
    wide = point.wider if trial.is_repeatable else None
    for needs in (point.needs, *point.alone()):
        if not (source := forward_mode.source(case.op, case.binding, needs)):
            continue
        subject = f"forward mode, from its {_name_of(source, derivative)},"
        if needs is not point.needs:
            subject += f" with a tangent for {case.input_names[needs.index(True)]} alone,"
        if not trial.is_repeatable:
            point.tangents(point.direction(needs))
        elif case.op.op_def.has_surrogate_gradient:
            pass
        elif (wide or point).case.is_half_precision:
            trial.note("half precision is too coarse for finite differences of forward mode")
        elif detail := all_around(wide or point, functools.partial(_wrong_tangent, needs=needs)):
            if not derivative.jvp_op:  # what is merely derived is held only to its finite values
                wrong = functools.partial(_wrong_tangent, needs=needs, only_finite=True)
                detail = all_around(wide or point, wrong)
            if detail:
                raise Fault(GRADIENT, f"{subject} is wrong: {detail}")
            trial.note(
                f"forward mode, from its {_name_of(source, derivative)}, gives NaN or infinity "
                "where the slope is finite. To use it there, add an @op.jvp_kernel"
            )
        if wide and derivative.jvp_op and (detail := _unlike_wider(point, wide, needs)):
            raise Fault(GRADIENT, f"{subject} disagrees with that in a wider dtype: {detail}")
        # With residuals, the two modes of a stateful op see the same draw.
        if derivative.exists and (trial.is_repeatable or case.op.op_def.residuals):
            gap = functools.partial(adjoint_gap_at, needs=needs)
            if detail := all_around(wide or point, gap):
                raise Fault(GRADIENT, f"{subject} is not the adjoint of the gradient: {detail}")


def adjoint_gap(
    point: Point, direction: Direction, tangents: list[Array], gradients: list[Array]
) -> str | None:
    """In words, how the tangents along `direction` fail to fit the point's gradients."""
    case = point.case
    if not is_finite([*point.outputs, *tangents, *gradients]):
        return None
    forward, reverse = products(point.weights, tangents), products(direction, gradients)
    terms = np.abs(np.concatenate([forward, reverse]))
    # What cancels within a derivative leaves an error as large as the values'.
    scale = max([1.0, *(largest(x) for x in (*case.inputs, *point.outputs) if is_inexact(x))])
    allowed = max(8 * case.eps, 1e-4) * terms.sum() + 32 * case.eps * scale * math.sqrt(terms.size)
    if abs(forward.sum() - reverse.sum()) <= allowed:
        return None
    return f"<dy, jvp(dx)> is {forward.sum():.6g}, but <gradient(dy), dx> is {reverse.sum():.6g}"


def _name_of(source: forward_mode.Source, derivative: Derivative) -> str:
    if derivative.jvp_op:
        return "jvp kernel"
    if source is linear.jvp:
        return ".linear(...)"
    is_transposed = derivative.rule or source is forward_mode.by_transposing
    return "gradient" if is_transposed else "decomposition"


def products(given: Direction, found: list[Array]) -> Array:
    """The terms of the real inner product."""
    pairs = zip([x for x in given if x is not None], found, strict=True)
    return np.concatenate([np.ravel(np.conj(widened(a)) * widened(b)).real for a, b in pairs])


def adjoint_gap_at(point: Point, needs: Sequence[bool]) -> str | None:
    direction = point.direction(needs)
    return adjoint_gap(point, direction, point.tangents(direction), point.gradients(needs))


def _wrong_tangent(point: Point, needs: Sequence[bool], only_finite: bool = False) -> str | None:
    def outputs(case: Case) -> list[Array]:
        found = point.outputs if case is point.case else point.route.run(case)
        return [found[i] for i in point.varying]

    direction = point.direction(needs)
    tangents = point.tangents(direction)
    return refutation(point.case, outputs, direction, tangents, _names(point), only_finite)


def _unlike_wider(point: Point, wide: Point, needs: Sequence[bool]) -> str | None:
    def tangents(at: Point) -> list[Array]:
        return at.tangents(at.direction(needs))

    found = tangents(point)
    if not is_finite([*point.outputs, *(found if point.case.is_half_precision else ())]):
        return None
    return disagreement(
        found,
        tangents(wide),
        point.case,
        lambda near: tangents(wide.at(wide.case.with_values_of(near))),
        rival=lambda near: tangents(point.at(near)),
        names=_names(point),
    )


def _names(point: Point) -> list[str]:
    return [f"the tangent of {point.case.binding.outputs.names[i]}" for i in point.varying]
