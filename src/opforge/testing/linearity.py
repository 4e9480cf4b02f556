"""Checks a claim of `.linear(...)`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from opforge.data.arrays import Array
from opforge.errors import ValidationError
from opforge.testing.case import Case
from opforge.testing.comparing import Compute, disagreement, is_finite, is_inexact, widened
from opforge.testing.point import random_like
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

CHECK = "linear"

_FACTORS = (-2.0, 2.0**20, 2.0**-20)
"""Powers of two add no rounding. Derivatives need only real factors, so a conjugate passes."""


def check_linear(trial: Trial) -> None:
    case, binding = trial.case, trial.case.binding
    if not binding.op_def.linear or binding.ref_inputs:
        return
    if not trial.is_repeatable:
        trial.note("the claim of .linear(...) was not checked, since the op is stateful")
        return
    for name in dict.fromkeys(binding.op_def.linear):
        slots = zip(binding.inputs.slots, case.inputs, strict=True)
        group = [arg.name == name and is_inexact(x) for (_, arg), x in slots]
        claim = f"the op is declared .linear({name!r}), but"
        try:
            detail = any(group) and _Linearity(trial, name, group).violation()
        except (Fault, ValidationError) as error:
            raise Fault(CHECK, f"{claim} fails for another {name}: {error}") from error
        if detail:
            raise Fault(CHECK, f"{claim} {detail}")


class _Linearity:
    """The differentiable outputs, as a function of the inputs that `group` marks."""

    def __init__(self, trial: Trial, name: str, group: list[bool]) -> None:
        self._trial, self._name = trial, name
        binding = trial.case.binding
        self._varying = np.flatnonzero(binding.differentiable_outputs[: binding.visible.count])
        self._others = random_like(trial.case.inputs, group, trial.random())

    def violation(self) -> str | None:
        case, x = self._trial.case, self._name
        outputs = [self._trial.expected[i] for i in self._varying]
        if not is_finite(outputs):
            return None
        for factor in _FACTORS[:1] if case.is_half_precision else _FACTORS:
            scaled = functools.partial(self._scaled, factor=factor)
            if detail := self._unlike(outputs, scaled):
                return f"f({factor:g} * {x}) / {factor:g} is not f({x}): {detail}"
        detail = self._unlike(outputs, self._added)
        return detail and f"f({x} + v) - f(v) is not f({x}): {detail}"

    def _unlike(self, outputs: list[Array], rival: Compute) -> str | None:
        case = self._trial.case
        found, names = rival(case), [case.result_names[i] for i in self._varying]
        if any(np.isinf(x).any() for x in found):  # it overflowed
            return None
        return disagreement(found, outputs, case, self._outputs, rival=rival, names=names)

    def _scaled(self, case: Case, factor: float) -> list[Array]:
        return [np.asarray(y / factor) for y in self._at(case, lambda x, _: factor * x)]

    def _added(self, case: Case) -> list[Array]:
        pairs = zip(self._at(case, np.add), self._at(case, lambda _, v: v), strict=True)
        return [np.asarray(total - part) for total, part in pairs]

    def _at(self, case: Case, change: Callable[[Array, Array], Array]) -> list[Array]:
        inputs = [
            x if v is None else np.asarray(change(widened(x), widened(v))).astype(x.dtype)
            for x, v in zip(case.inputs, self._others, strict=True)
        ]
        return list(map(widened, self._outputs(case.with_inputs(inputs))))

    def _outputs(self, case: Case) -> list[Array]:
        outputs = self._trial.route.run(case)
        return [outputs[i] for i in self._varying]
