"""Checks an op's gradient: against finite differences, between dtypes, and in a graph."""

from __future__ import annotations

import numpy as np

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.libraries import CPU
from opforge.data.tensor import wrap_any
from opforge.testing.case import Route
from opforge.testing.comparing import disagreement, is_finite, largest
from opforge.testing.differences import Estimate, Objective, parts
from opforge.testing.graphs import KNOWN_SHAPES, UNKNOWN_SIZES, Staged
from opforge.testing.point import Point, blaming
from opforge.testing.report import GRADIENT, Fault
from opforge.testing.trial import Trial

_MAX_ELEMENTS = 12
"""How many elements of each input are varied in one case."""


def check_gradient(trial: Trial, point: Point) -> None:
    found = point.gradients()
    if trial.is_repeatable:
        _check_values(point, found)
        _check_each_alone(point, found)
        _check_in_graph(trial, point, found)
        _check_other_residuals(trial, point, found)


def _check_values(point: Point, found: list[Array]) -> None:
    if (wide := point.wider) is None:
        _check_differences(point, found)
        return
    _check_differences(wide, wide.gradients())
    check_against_wider(point)


def check_against_wider(point: Point) -> None:
    if (wide := point.wider) is None:
        return
    case, found = point.case, point.gradients()
    # A half-precision gradient may overflow on the way, where the forward pass does not.
    if not is_finite([*point.outputs, *wide.outputs, *(found if case.is_half_precision else ())]):
        return
    detail = disagreement(
        found,
        wide.gradients(),
        case,
        lambda near: wide.gradients_at(wide.case.with_values_of(near)),
        rival=point.gradients_at,
        names=point.names,
    )
    if detail:
        raise Fault(GRADIENT, f"the gradient disagrees with that in a wider dtype: {detail}")


def _check_differences(point: Point, found: list[Array]) -> None:
    if point.case.op.op_def.has_surrogate_gradient:
        return
    random = np.random.default_rng(point.seed)
    objective = Objective(point.case, point.route, point.outputs, point.weights)
    for index, (position, gradient) in enumerate(zip(point.positions, found, strict=True)):
        size = parts(gradient).size
        ends = [0, size - 1][:size]
        for offset in dict.fromkeys([*ends, *random.permutation(size)[:_MAX_ELEMENTS].tolist()]):
            estimate = _refute(point, objective, position, offset, gradient)
            if estimate and all(_fails_nearby(point, index, offset, random) for _ in range(2)):
                raise Fault(GRADIENT, _describe(point.names[index], gradient, offset, estimate))


def _describe(name: str, gradient: Array, offset: int, estimate: Estimate) -> str:
    claimed, advice = float(parts(gradient)[offset]), ""
    if gradient.dtype.kind == "c":
        offset, part = divmod(offset, 2)
        name = f"the {('real', 'imaginary')[part]} part of {name}"
        advice = ". A complex gradient is dy * conj(f'(x))"
    where = [int(i) for i in np.unravel_index(offset, gradient.shape)]
    ratio = f" (a ratio of {claimed / estimate.slope:.4g})" if estimate.slope else ""
    return (
        f"{name}{where or ''} is {claimed:.6g}, but finite differences "
        f"in {gradient.dtype} give {estimate.slope:.6g}{ratio}{advice}"
    )


def _refute(
    point: Point, objective: Objective, position: int, offset: int, gradient: Array
) -> Estimate | None:
    claimed = float(parts(gradient)[offset])
    # One undefined output makes NaN of every gradient that is summed over it.
    if not np.isfinite(claimed) and not all(
        weight is None or weight.all() for weight in point.weights
    ):
        return None
    estimate = objective.refute(position, offset, claimed)
    if estimate is None or estimate.admits(claimed, 16 * point.case.eps * largest(gradient)):
        return None
    if abs(estimate.slope) > float(arrays.dtype_of(gradient).limits.max):
        return None
    # Steps in half precision are so long that they pass over whole waves and stairs, and then
    # give a slope of another order. A wrong sign or factor can still be told from that.
    is_of_one_order = abs(estimate.slope) / 4 < abs(claimed) < abs(estimate.slope) * 4
    return estimate if is_of_one_order or not point.case.is_half_precision else None


def _fails_nearby(point: Point, index: int, offset: int, random: np.random.Generator) -> bool:
    """A wrong gradient is wrong all around. Where kinks meet, any value is a convention."""
    try:
        near = point.nearby(random)
        gradient = near.gradients()[index]
    except (Fault, ValueError):  # the shift left the op's domain, so the first verdict stands
        return True
    objective = Objective(near.case, near.route, near.outputs, near.weights)
    return _refute(near, objective, point.positions[index], offset, gradient) is not None


def _check_each_alone(point: Point, found: list[Array]) -> None:
    """A rule that reads `ctx.needs_gradient` must give the same when less is asked of it."""
    if alone := [point.gradients(needs)[0] for needs in point.alone()]:
        point.expect(alone, found, "the gradient changes when it is needed for one input alone")


def _check_other_residuals(trial: Trial, point: Point, found: list[Array]) -> None:
    """Kernels may leave different residuals, but the same rules must serve them all."""
    case = point.case
    if not case.op.op_def.residuals:
        return
    routes = list(trial.results)[1:]
    if (decomposed := case.op.decomposed) and _gives_residuals(point):
        stand_in = decomposed.kernel
        routes.append(Route(stand_in, CPU, stand_in))
    for route in routes:
        claim = f"the gradient from the residuals of {route} disagrees with that from {point.route}"
        point.expect(Point(case, route, point.seed).gradients(), found, claim)


def _gives_residuals(point: Point) -> bool:
    """A decomposition need not."""
    case, decomposed = point.case, point.case.op.decomposed
    assert decomposed
    with blaming(str(decomposed)):
        results = decomposed.apply(case.binding, wrap_any(point.placed(case.inputs)))
    return len(results) > len(point.outputs)


def _check_in_graph(trial: Trial, point: Point, eager: list[Array]) -> None:
    case = point.case
    for knowledge in (KNOWN_SHAPES, UNKNOWN_SIZES):
        setting = f"in a graph whose inputs have {knowledge}, the gradient"
        try:
            with blaming(setting):
                staged = Staged(case, point.route, knowledge)
                weights = [w if w is None else staged.source(w, knowledge) for w in point.weights]
                inputs, outputs = staged.inputs, staged.node.outputs
                with staged.graph:
                    built = point.vjp(inputs, outputs, weights, point.needs)
        except Fault:
            if knowledge == KNOWN_SHAPES:
                raise
            trial.note(f"some gradients cannot be built for inputs with {knowledge}")
            return
        with blaming(setting):
            found = staged.run([built[position] for position in point.positions])
        point.expect(found, eager, f"{setting} disagrees with the eager one")
