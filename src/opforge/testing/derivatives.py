"""Checks each mode and order of derivative that an op has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opforge.errors import DispatchError
from opforge.testing.derived_kernels import check_derived_kernels
from opforge.testing.forward import check_forward_mode
from opforge.testing.gradients import check_against_wider, check_gradient
from opforge.testing.point import Point, has_derivatives, is_lacking
from opforge.testing.rule_pairs import check_rule_pairs
from opforge.testing.second_order import check_second_order
from opforge.testing.trial import Trial


def check_derivatives(trial: Trial) -> None:
    """The first fault ends it, since the later checks rely on a right gradient."""
    case, derivative = trial.case, trial.case.op.derivative
    if not has_derivatives(case):
        return
    if not derivative.exists:
        trial.note("there is no gradient, and the op is not declared .not_differentiable()")
        if not (derivative.jvp_op or case.op.op_def.linear):
            return
    if not trial.is_repeatable:
        trial.note("the gradient's values were not checked, since the op is stateful")
    elif case.op.op_def.has_surrogate_gradient:
        trial.note("the gradient is a surrogate, so it was not compared with finite differences")
    point = Point(case, trial.route, trial.seed)
    with _noting(trial, "gradients"):
        check_derived_kernels(trial, point)
        if derivative.exists:
            check_gradient(trial, point)
    with _noting(trial, "forward-mode derivatives", may_lack=not derivative.jvp_op):
        check_forward_mode(trial, point)
    with _noting(trial, "second derivatives"):
        check_second_order(trial, point)


def check_derivatives_agree(trial: Trial) -> None:
    """Only the comparisons between kernels, which need no finite differences."""
    derivative = trial.case.op.derivative
    derived = [op for op in (derivative.kernel_op, derivative.jvp_op) if op]
    if any(len(op.kernels) > 1 for op in derived) and has_derivatives(trial.case):
        point = Point(trial.case, trial.route, trial.seed)
        with _noting(trial, "gradients"):
            check_derived_kernels(trial, point)
            if derivative.exists and trial.is_repeatable:
                check_against_wider(point)


def check_rules_agree(trial: Trial) -> None:
    """For a rescaled case, on which the gradient is not held to finite differences."""
    if has_derivatives(trial.case):
        with _noting(trial, "gradients at large or tiny values", may_lack=True):
            check_rule_pairs(trial)


@contextmanager
def _noting(trial: Trial, subject: str, may_lack: bool = False) -> Iterator[None]:
    try:
        yield
    except DispatchError as error:
        if not (may_lack and is_lacking(error)):
            trial.note(f"some {subject} were not checked, since {str(error).splitlines()[0]}")
