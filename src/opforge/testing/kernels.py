"""Checks that hold kernels to themselves and to each other."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opforge.data.arrays import Array
from opforge.data.libraries import CPU
from opforge.errors import KernelError
from opforge.testing.case import Case, Route
from opforge.testing.comparing import difference
from opforge.testing.memory import LAYOUTS, in_dirty_memory
from opforge.testing.report import CRASH, OUTPUTS, Fault
from opforge.testing.trial import Trial

_DIRT = (0xFF, 0x00, 0x55)
"""As floats, these bytes are NaN, zero and a large number."""


def start_trial(case: Case, routes: list[Route], seed: int, note: Callable[[str], None]) -> Trial:
    """Run a case on each kernel.

    A Fault here ends the case, since nothing can be compared with a result that is missing or
    that changes from run to run.
    """
    results = {}
    for route in routes:
        try:
            results[route] = route.run(case)
        except Fault as fault:
            fault.is_direct = route.is_default and isinstance(fault.__cause__, KernelError)
            if not (route.is_overridden and fault.check in (CRASH, OUTPUTS)):
                raise
    if not (case.is_brief or case.op.op_def.is_stateful):
        for route, first in results.items():
            _check_repeats(case, route, first)
            _check_residuals_last(case, route)
    return Trial(case, results, seed, note)


def _check_repeats(case: Case, route: Route, first: list[Array]) -> None:
    def run(byte: int) -> list[Array]:
        copies = [array.copy() for array in case.inputs]
        library = route.kernel.options.library
        return in_dirty_memory(byte, first, lambda: route.run_on(case, copies), library)

    names = case.result_names
    for byte in _DIRT:
        again = run(byte)
        for name, old, new in zip(names, first, again, strict=True):
            if np.may_share_memory(old, new):
                message = f"{route} returns the same memory for {name} in each call. Return a copy"
                raise Fault("determinism", message, route.kernel)
        if detail := difference(again, first, names):
            if any(difference(run(byte), again, names) for _ in range(3)):
                advice = "If that is meant, declare the op .stateful()"
            else:
                advice = "It seems to return uninitialised memory, or to keep state"
            message = f"{route} gives different results for equal calls: {detail}. {advice}"
            raise Fault("determinism", message, route.kernel)


def _check_residuals_last(case: Case, route: Route) -> None:
    """Other calls come between a call and its gradient, and must leave its residuals alone."""
    if case.op.op_def.residuals:
        runs = route.run(case, residuals=True), route.run(case, residuals=True)
        for name, old, new in zip(case.binding.outputs.names, *runs, strict=False):
            if np.may_share_memory(old, new):
                message = f"{route} returns the same memory for {name} in each call. Return a copy"
                raise Fault("determinism", message, route.kernel)


def check_layouts(trial: Trial) -> None:
    case = trial.case
    for description, lay_out in LAYOUTS.items():
        for route in trial.results:
            copies = [lay_out(array, position) for position, array in enumerate(case.inputs)]
            if all(array.flags.c_contiguous for array in copies):
                break
            claim = f"the result depends on memory layout. For inputs {description}"
            try:
                found = route.run_on(case, copies)
            except Fault as fault:
                raise Fault("layout", f"{claim}, {fault}", route.kernel) from fault
            except (TypeError, ValueError, RuntimeError):
                if route.device is CPU:
                    raise
                continue  # the device's library cannot take this layout
            trial.expect(found, "layout", f"{claim}, {route} gives another", route)


def check_kernels_agree(trial: Trial) -> None:
    for route, found in trial.results.items():
        trial.expect(found, "kernels", f"{route} disagrees with {trial.route}")
