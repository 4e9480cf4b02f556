"""Checks an op's gradient: against finite differences, between dtypes, and in a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opforge.core import derived_ops
from opforge.core.call import BoundCall
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.tensor import unwrap
from opforge.errors import DispatchError
from opforge.testing import kernels
from opforge.testing.case import Case, Route, routes_for
from opforge.testing.comparing import disagreement, is_inexact, largest, widened
from opforge.testing.differences import Estimate, Objective
from opforge.testing.graphs import KNOWN_SHAPES, UNKNOWN_SIZES, Staged
from opforge.testing.handles import is_boxed, to_device
from opforge.testing.precision import has_delicate_attrs, widen
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

_MAX_ELEMENTS = 12
"""How many elements of each input are varied in one case."""


class Point:
    """A case with its outputs, and the gradient of a randomly weighted sum of those."""

    def __init__(self, case: Case, route: Route, seed: int) -> None:
        self.case, self.route, self.seed = case, route, seed
        self.needs = case.binding.differentiable_inputs
        self.positions = [i for i, need in enumerate(self.needs) if need]
        self.names = [f"the gradient of {case.input_names[i]}" for i in self.positions]
        self.outputs = route.run(case)
        random = np.random.default_rng(seed)
        self.weights = [_weights(output, random) for output in self.outputs]

    def gradients(self, needs: Sequence[bool] | None = None) -> list[Array]:
        """For the inputs that `needs` marks, or else for all that have one."""
        case, device = self.case, self.route.device

        def place(array: Array) -> Any:
            value = to_device(device, array.copy())
            return value if is_boxed(array) else device.read_only(value)

        inputs, outputs, weights = (
            [None if x is None else place(x) for x in row]
            for row in (case.inputs, self.outputs, self.weights)
        )
        with _blaming("the gradient"):
            found = self.vjp(inputs, outputs, weights, needs or self.needs)
            return [np.array(device.to_numpy(unwrap(x))) for x in found if x is not None]

    def vjp(self, *rows: Sequence[Any]) -> list[Any]:
        case = self.case
        return case.op.derivative.vjp(BoundCall(case.op, case.binding), *rows)

    def gradients_at(self, case: Case) -> list[Array]:
        return Point(case, self.route, self.seed).gradients()

    def expect(
        self, found: Sequence[Array], ours: list[Array], claim: str, check: str = "gradient"
    ) -> None:
        if detail := disagreement(found, ours, self.case, self.gradients_at, names=self.names):
            raise Fault(check, f"{claim}: {detail}")


def check_gradient(trial: Trial) -> None:
    case, binding = trial.case, trial.case.binding
    flows = any(binding.differentiable_inputs) and any(binding.differentiable_outputs)
    if (
        any(t.kind == "complex" for t in binding.input_types + binding.output_types)
        or binding.ref_inputs
        or not flows
    ):
        return
    if not case.op.derivative.exists:
        trial.note("there is no gradient, and the op is not declared .not_differentiable()")
        return
    point = Point(case, trial.route, trial.seed)
    try:
        found = point.gradients()
        if trial.is_repeatable:
            _check_gradient_kernels(trial, point)
            _check_values(point, found)
            _check_each_alone(point, found)
            _check_in_graph(trial, point, found)
        else:
            trial.note("the gradient's values were not checked, since the op is stateful")
    except DispatchError as error:
        trial.note(f"some gradients were not checked, since {str(error).splitlines()[0]}")


def _weights(output: Array, random: np.random.Generator) -> Array | None:
    """Exact in every float type, so that each gets the same. Zero where the op is undefined."""
    if arrays.dtype_of(output).kind != "float":
        return None
    weights = random.choice([-1.5, -1.25, -0.75, -0.5, 0.5, 0.75, 1.25, 1.5], output.shape)
    return np.where(np.isfinite(widened(output)), weights, 0).astype(output.dtype)


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except DispatchError:
        raise
    except Exception as error:  # a gradient rule is the user's code, and may raise anything
        raise Fault("gradient", f"{subject} raised {type(error).__name__}: {error}") from error


def _check_gradient_kernels(trial: Trial, point: Point) -> None:
    """They are kernels of an op of their own, and owe what any kernel does."""
    case, derived = point.case, point.case.op.derivative.kernel_op
    if derived is None:
        return
    pairs = zip(point.weights, point.outputs, strict=True)
    weights = [output if weight is None else weight for weight, output in pairs]
    binding = derived_ops.pack(derived, case.binding, point.needs).binding
    call = Case(derived, binding, (*case.inputs, *point.outputs, *weights))
    try:
        if routes := routes_for(call):
            inner = kernels.start_trial(call, routes, trial.seed, trial.note)
            kernels.check_layouts(inner)
            kernels.check_kernels_agree(inner)
    except Fault as fault:
        raise Fault("gradient", str(fault), fault.kernel) from fault


def _check_values(point: Point, found: list[Array]) -> None:
    """Finite differences are taken in the widest float, and narrower ones are held to that."""
    case = point.case
    partner = widen(case, "float")
    if partner is None or has_delicate_attrs(case):
        _check_differences(point, found)
        return
    try:
        wide = Point(*partner, point.seed)
        expected = wide.gradients()
    except (Fault, DispatchError):  # the cases of that dtype report it
        _check_differences(point, found)
        return
    _check_differences(wide, expected)
    # A half-precision gradient may overflow on the way, where the forward pass does not.
    results = [*point.outputs, *wide.outputs, *(found if case.is_half_precision else ())]
    if not all(np.isfinite(widened(x)).all() for x in results if is_inexact(x)):
        return
    detail = disagreement(
        found,
        expected,
        case,
        lambda near: wide.gradients_at(wide.case.with_values_of(near)),
        rival=point.gradients_at,
        names=point.names,
    )
    if detail:
        raise Fault("gradient", f"the gradient disagrees with that in a wider dtype: {detail}")


def _check_differences(point: Point, found: list[Array]) -> None:
    random = np.random.default_rng(point.seed)
    objective = Objective(point.case, point.route, point.outputs, point.weights)
    for index, (position, gradient) in enumerate(zip(point.positions, found, strict=True)):
        ends = [0, gradient.size - 1][: gradient.size]
        offsets = dict.fromkeys(
            [*ends, *random.permutation(gradient.size)[:_MAX_ELEMENTS].tolist()]
        )
        for offset in offsets:
            estimate = _refute(point, objective, position, offset, gradient)
            if estimate and all(_fails_nearby(point, index, offset, random) for _ in range(2)):
                claimed = float(gradient.flat[offset])
                where = [int(i) for i in np.unravel_index(offset, gradient.shape)]
                ratio = f" (a ratio of {claimed / estimate.slope:.4g})" if estimate.slope else ""
                raise Fault(
                    "gradient",
                    f"{point.names[index]}{where or ''} is {claimed:.6g}, but finite differences "
                    f"in {gradient.dtype} give {estimate.slope:.6g}{ratio}",
                )


def _refute(
    point: Point, objective: Objective, position: int, offset: int, gradient: Array
) -> Estimate | None:
    claimed = float(gradient.flat[offset])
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
    inputs = list(point.case.inputs)
    for i in point.positions:
        shift = random.uniform(-0.02, 0.02, inputs[i].shape) * (largest(inputs[i]) or 1)
        # Small values keep their sign and their order of magnitude, and so their domain.
        size = np.abs(widened(inputs[i]))
        shift = np.where(size > 0, np.clip(shift, -size / 4, size / 4), shift)
        inputs[i] = np.asarray(widened(inputs[i]) + shift).astype(inputs[i].dtype)
    try:
        near = Point(point.case.with_inputs(inputs), point.route, point.seed)
        gradient = near.gradients()[index]
    except (Fault, ValueError):  # the shift left the op's domain, so the first verdict stands
        return True
    objective = Objective(near.case, near.route, near.outputs, near.weights)
    return _refute(near, objective, point.positions[index], offset, gradient) is not None


def _check_each_alone(point: Point, found: list[Array]) -> None:
    """A rule that reads `ctx.needs_gradient` must give the same when less is asked of it."""
    if len(point.positions) < 2:
        return
    alone = [
        point.gradients([i == position for i in range(len(point.needs))])[0]
        for position in point.positions
    ]
    point.expect(alone, found, "the gradient changes when it is needed for one input alone")


def _check_in_graph(trial: Trial, point: Point, eager: list[Array]) -> None:
    case = point.case
    for knowledge in (KNOWN_SHAPES, UNKNOWN_SIZES):
        setting = f"in a graph whose inputs have {knowledge}, the gradient"
        try:
            with _blaming(setting):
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
        with _blaming(setting):
            found = staged.run([built[position] for position in point.positions])
        point.expect(found, eager, f"{setting} disagrees with the eager one")
