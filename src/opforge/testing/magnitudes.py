"""Compares an op's implementations on large and tiny values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from opforge.testing import kernels
from opforge.testing.attr_values import serves
from opforge.testing.case import Case, routes_for
from opforge.testing.comparing import is_finite, is_inexact, widened
from opforge.testing.inputs import Recipe
from opforge.testing.precision import widest
from opforge.testing.report import Fault
from opforge.testing.trial import Check, Trial

_FACTORS = (2.0**4, -(2.0**7), 2.0**15, -(2.0**15), 2.0**-15)
"""Powers of two keep the values exact. The first stays short of where `exp` overflows."""


def with_rescaled(cases: Iterable[Case]) -> Iterator[Case]:
    """Each made-up case of ordinary shapes and values is followed by its large and tiny forms."""
    for case in cases:
        yield case
        if case.recipe == Recipe() and not (case.is_brief or case.guessed):
            yield from _rescaled(case)


def _rescaled(case: Case) -> Iterator[Case]:
    """The case with its floats large or tiny, but for those that decide a shape."""
    scaled = [
        is_inexact(x) and i not in case.binding.value_inputs for i, x in enumerate(case.inputs)
    ]
    for factor in _FACTORS if any(scaled) else ():
        inputs = [
            np.asarray(widened(x) * factor).astype(x.dtype) if is_scaled else x
            for x, is_scaled in zip(case.inputs, scaled, strict=True)
        ]
        if is_finite(inputs):
            yield case.with_inputs(inputs)._replace(is_brief=True, is_rescaled=True)


def check_rescaled(check: Check, trial: Trial) -> None:
    """Run a check, and let pass what comes only from the limits of the dtype."""
    errors: list[str] = []
    try:
        with np.errstate(over="call", under="call", call=lambda kind, _: errors.append(kind)):
            check(trial)
    except Fault as fault:
        if _passes_when_wider(check, trial):
            return
        # Stable code underflows on purpose, but dtypes do so at different values.
        if "overflow" not in errors and not (errors and fault.check == "dtypes"):
            raise
        trial.note("some large or tiny values were not compared, since they overflow or underflow")


def _passes_when_wider(check: Check, trial: Trial) -> bool:
    """With the same kernels, so that only rounding can have made the difference."""
    if not (partner := widest(trial.case)):
        return False
    wide = partner[0]._replace(is_brief=True, is_rescaled=True)
    try:
        routes = routes_for(wide)
        if routes != list(trial.results) or not _has_same_derived_kernels(trial.case, wide):
            return False
        check_rescaled(check, kernels.start_trial(wide, routes, trial.seed, trial.note))
    except Fault:
        return False
    return True


def _has_same_derived_kernels(case: Case, other: Case) -> bool:
    derivative = case.op.derivative
    derived = [k for op in (derivative.kernel_op, derivative.jvp_op) if op for k in op.kernels]
    return all(serves(k, case.binding.attrs) == serves(k, other.binding.attrs) for k in derived)
