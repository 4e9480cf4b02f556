"""Compares an op with a function that the user trusts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opforge.binding import functions
from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.handles import Handle
from opforge.data.libraries import CPU
from opforge.defs.op_def import OpDef
from opforge.dispatch.outputs import flatten
from opforge.errors import RegistrationError, ValidationError
from opforge.support.messages import shorten
from opforge.testing.case import Case, Route
from opforge.testing.comparing import difference, disagreement
from opforge.testing.handles import boxed, to_device
from opforge.testing.report import Fault
from opforge.testing.trial import Trial


class Reference:
    """A check. The function is called as a kernel is, but may return any dtype."""

    def __init__(self, op_def: OpDef, function: Callable[..., Any]) -> None:
        self._function = function
        inputs = [arg.name for arg in op_def.inputs]
        try:
            self._keywords = functions.keywords_taken(
                function, inputs, functions.attr_keywords(op_def)
            )
        except RegistrationError as error:
            raise ValidationError(f"the reference does not fit: {error}") from None
        self.has_answered = False
        self.first_error: str | None = None

    def __call__(self, trial: Trial) -> None:
        case = trial.case
        try:
            expected = self._compute(case)
        except Fault as fault:
            if self.first_error is None:
                self.first_error = str(fault)
                trial.note(f"some cases were not compared, since {fault}")
            return
        self.has_answered = True
        for route, found in trial.results.items():
            try:
                self._compare(case, route, found, expected)
            except Fault:
                if trial.is_repeatable or not _has_moved_on(case, route, found):
                    raise
                trial.note("some cases were not compared, since each call changes a Handle")

    def _compare(self, case: Case, route: Route, found: list[Array], expected: list[Array]) -> None:
        outputs = slice(len(expected))  # what Ref inputs hold afterwards is left out
        detail = disagreement(
            found[outputs],
            expected,
            case,
            self._compute,
            rival=lambda near: route.run(near)[outputs],
            names=case.result_names[outputs],
        )
        if detail:
            message = f"{route} disagrees with the reference: {detail}"
            raise Fault("reference", message, route.kernel)

    def _compute(self, case: Case) -> list[Array]:
        binding = case.binding
        inputs = binding.inputs.group([to_device(CPU, array.copy()) for array in case.inputs])
        try:
            result = self._function(*inputs, **functions.as_keywords(binding.attrs, self._keywords))
            if binding.visible.is_single and not isinstance(result, tuple):
                result = (_as_array(result, binding.output_types[0]),)
            if isinstance(result, tuple) and len(result) == len(binding.outputs.args):
                result = result[: len(binding.visible.args)]  # like a kernel, it gave residuals
            return list(map(_as_array, flatten(result, binding.visible), binding.output_types))
        except Exception as error:
            raise Fault("reference", f"the reference raised {shorten(repr(error), 300)}") from error


def _as_array(value: Any, dtype: DType) -> Array:
    """Anything will do for a Handle, since it is not compared."""
    return boxed(Handle(value)) if dtype.kind == "opaque" else arrays.plain(np.asarray(value))


def _has_moved_on(case: Case, route: Route, found: list[Array]) -> bool:
    """The reference runs after the kernel, and so may have found a Handle in another state."""
    return bool(case.handles and difference(route.run(case), found, case.result_names))
