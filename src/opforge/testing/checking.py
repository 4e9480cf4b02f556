"""Runs every check on every case of an op."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from opforge.core.op import Op
from opforge.core.registry import get_op
from opforge.data.shapes import is_integer
from opforge.defs.printing import format_value
from opforge.errors import ValidationError
from opforge.native.calling import allocator
from opforge.plugins import load_plugins
from opforge.support.messages import brief, listing
from opforge.support.scope import active_scope, contained
from opforge.testing import reproduction
from opforge.testing.case import Case, Route, routes_for
from opforge.testing.coverage import Coverage
from opforge.testing.decompositions import check_decomposition
from opforge.testing.derivatives import (
    check_derivatives,
    check_derivatives_agree,
    check_rules_agree,
)
from opforge.testing.frameworks import check_frameworks
from opforge.testing.generation import Generator, smaller_cases
from opforge.testing.graphs import check_graph
from opforge.testing.handles import handle_inputs
from opforge.testing.kernels import check_kernels_agree, check_layouts, start_trial
from opforge.testing.laws import check_batched, check_commutative
from opforge.testing.linearity import check_linear
from opforge.testing.magnitudes import check_rescaled, with_rescaled
from opforge.testing.memory import padded
from opforge.testing.omissions import omitted_in
from opforge.testing.precision import check_dtypes_agree
from opforge.testing.reference import Reference
from opforge.testing.report import CRASH, CheckError, Failure, Fault, Report, raised_at
from opforge.testing.samples import cases_from, read_samples
from opforge.testing.saving import Saving
from opforge.testing.trial import Check
from opforge.testing.wear import Wear

CHECKS: list[Check] = [
    check_layouts,
    check_kernels_agree,
    check_decomposition,
    check_dtypes_agree,
    check_graph,
    check_batched,
    check_commutative,
    check_linear,
    check_derivatives,
    check_frameworks,
]
"""The functions that `check_op` calls with each Trial. Append your own, which may raise Fault."""

_NARROWING = (
    "If the op is not meant to take these inputs, say so with a pattern or a .check(), "
    "or give samples"
)
_OMITTING = (
    "If the op needs what is left out, say so with a .check(), or give a sample that does without"
)
_OWN_RESULTS = "If the result is meant to depend on the dtype, give check_op a reference"


def check_op(
    op: Op | str,
    *,
    samples: Any = None,
    reference: Callable[..., Any] | None = None,
    seed: int = 0,
    all_frameworks: bool = False,
) -> Report:
    """Test an op against its declaration. Raises CheckError, or else returns the report.

    `samples` are valid calls, for an op whose inputs cannot be made up from its patterns: each a
    tuple of arguments, a dict of keywords or a bare array. `reference` is a function in the form
    of a kernel, which gives the right outputs. The op is also run in those of PyTorch, JAX and
    TensorFlow that have been imported, or with `all_frameworks` in all that are installed.

    >>> check_op("Softplus", reference=lambda x: np.logaddexp(x, 0)).ok
    True
    """
    __tracebackhide__ = True  # pytest then shows the report, and not this function
    if not isinstance(op, Op | str):
        raise ValidationError(f"check_op takes an op or its name, not {brief(op)}")
    if not (is_integer(seed) and seed >= 0):
        raise ValidationError(f"seed is {brief(seed)}, but must be an int >= 0")
    op = get_op(op) if isinstance(op, str) else op
    if not op.kernels:
        load_plugins()  # the handle may have been imported without its kernels
    try:
        report = _Examination(op, reference, int(seed), all_frameworks).run(samples)
    except ValidationError as error:
        error.blame(op.name)
        raise
    if not report.ok:
        raise CheckError(report)
    return report


class _Examination:
    def __init__(
        self, op: Op, reference: Callable[..., Any] | None, seed: int, all_frameworks: bool
    ) -> None:
        self._op, self._seed, self._all_frameworks = op, seed, all_frameworks
        self._reference = None if reference is None else Reference(op.op_def, reference)
        # A reference settles what each dtype should give, even if that is not the same.
        values: Check = self._reference or check_dtypes_agree
        self._saving = Saving(op)
        self._checks: list[Check] = [values if x is check_dtypes_agree else x for x in CHECKS]
        self._checks.append(self._saving)
        self._rescaled_checks: list[Check] = [
            functools.partial(check_rescaled, check)
            for check in (
                check_kernels_agree,
                check_decomposition,
                values,
                check_derivatives_agree,
                check_rules_agree,
            )
        ]
        self._seen: set[Hashable] | None = set()
        self._coverage = Coverage(op)
        self._wear = Wear()
        self._notes: dict[str, None] = {}
        self._faults: dict[object, tuple[Fault, Case | None]] = {}

    @contained
    def run(self, samples: Any) -> Report:
        allocator.set(padded)
        active_scope.set(None)
        # Edge cases make NumPy warn, and a test suite may turn warnings into errors.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            try:
                return self._check_all(samples)
            except SystemExit as error:  # a test run that ended here would seem to have passed
                message = f"the op's code raised {error!r}{raised_at(error)}"
                call = reproduction.recheck(self._op, None, self._seed, CRASH)
                return Report(self._op.name, 0, (), (Failure(CRASH, message, call),), ())

    def _check_all(self, samples: Any) -> Report:
        op, coverage = self._op, self._coverage
        generator = Generator(op, self._seed, self._record)
        cases: Iterable[Case] = with_rescaled(generator)
        if given := [] if samples is None else read_samples(op.op_def, samples):
            cases = cases_from(op, given, "samples", self._seed, self._record)
        elif op.samples:
            source = f"{reproduction.handle(op)}.samples"
            cases = cases_from(op, list(op.samples), source, self._seed, self._record)
        for case in cases:
            for fault in self._check(case, coverage):
                if self._wear.explains(fault, case):
                    self._note("some cases were not checked, since earlier calls used up a Handle")
                else:
                    self._record(fault, case)
        if not (coverage.cases or self._faults):
            self._record(Fault("coverage", f"nothing could be run: {self._why_not(generator)}"))
        elif self._reference and self._reference.first_error and not self._reference.has_answered:
            self._record(Fault("reference", f"in every case, {self._reference.first_error}"))
        self._seen = None  # smaller cases are like ones that have been checked
        failures = tuple(self._failure(*self._shrunk(*found)) for found in self._faults.values())
        dtypes = tuple(dtype.name for dtype in coverage.dtypes)
        notes = (*coverage.gaps(), *self._notes, *self._saving.notes())
        return Report(op.name, coverage.cases, dtypes, failures, notes)

    def _check(self, case: Case, coverage: Coverage) -> Iterator[Fault]:
        routes: list[Route] = []
        try:
            routes = routes_for(case)
            if not routes:
                return
            coverage.add(case, routes)
            trial = start_trial(case, routes, self._seed, self._note)
        except Fault as fault:
            if routes and fault.kernel is not routes[0].kernel:
                self._wear.watch(case, routes[0])
            if case.guessed and fault.check == CRASH:
                self._note(f"{_guesses(case)} was not checked, since {fault}")
            elif case.is_rescaled and fault.check == CRASH:
                if (CRASH, fault.kernel) not in self._faults:  # or the values are not the cause
                    self._note("some large or tiny values were not checked, since a kernel raised")
            else:
                yield fault
            return
        self._wear.watch(case, routes[0])
        checks = [] if case.is_brief else self._checks
        for check in self._rescaled_checks if case.is_rescaled else checks:
            try:
                check(trial._replace(all_frameworks=self._all_frameworks, seen=self._seen))
            except Fault as fault:
                yield fault

    def _shrunk(self, fault: Fault, case: Case | None) -> tuple[Fault, Case | None]:
        """The same fault on smaller inputs. A sample stays whole, as a part may not be valid."""
        for smaller in smaller_cases(case) if case and not case.sample else ():
            for other in self._check(smaller, Coverage(self._op)):
                if (other.check, other.kernel) == (fault.check, fault.kernel):
                    return self._shrunk(other, smaller)
        return fault, case

    def _note(self, note: str) -> None:
        self._notes[note] = None

    def _record(self, fault: Fault, case: Case | None = None) -> None:
        """Of the cases that show one kind of fault in one kernel, the simplest is kept."""
        key = fault.check, fault.kernel
        _, rival = self._faults.get(key, (None, None))
        if rival is None or (case and case.complexity < rival.complexity):
            self._faults[key] = fault, case

    def _failure(self, fault: Fault, case: Case | None) -> Failure:
        message = f"{fault}{raised_at(fault)}"
        if case and case.inputs:
            inputs = zip(case.input_names, case.binding.input_types, case.inputs, strict=True)
            shown = [f"{name}: {dtype}{list(array.shape)}" for name, dtype, array in inputs]
            message += f"\nInputs: {listing(shown)}"
        if omitted := omitted_in(case.binding) if case else []:
            message += f"\nLeft out: {listing(omitted)}"
        if fault.check == CRASH and case and case.sample and omitted:
            message += f"\n{_OMITTING}"
        if fault.check == CRASH and case and not case.sample:
            message += f"\n{_NARROWING}"
        if fault.check == "dtypes":
            message += f"\n{_OWN_RESULTS}"
        call = reproduction.direct_call(case) if case and fault.is_direct else None
        call = call or reproduction.recheck(self._op, case, self._seed, fault.check)
        return Failure(fault.check, message, call)

    def _why_not(self, generator: Generator) -> str:
        if not (self._op.kernels or self._op.decomposed):
            return "the op has no kernel"
        op_def = self._op.op_def
        required = [arg.name for arg in op_def.inputs if not arg.is_optional]
        if generator.refusal and (names := [x for x in handle_inputs(op_def) if x in required]):
            return (
                f"input {listing(names)} takes a Handle, which cannot be made up. "
                "Give a valid call with .sample(of.Handle(...), ...)"
            )
        if generator.refusal:
            return f"the op refused each call that was made up. Give samples.\n{generator.refusal}"
        return "no kernel fits a call that could be made, on a device that is registered"


def _guesses(case: Case) -> str:
    attrs = case.binding.attrs
    return " with ".join(
        f"{name} = {format_value(attrs[name])}" if name in attrs else f"a made-up {name}"
        for name in case.guessed
    )
