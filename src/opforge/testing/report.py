"""What checking an op found."""

from __future__ import annotations

import linecache
import os
import textwrap
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from opforge.dispatch.kernel import Kernel
from opforge.errors import OpForgeError
from opforge.support.messages import plural, printable, shorten

CRASH, OUTPUTS, WRITES, GRADIENT = "crash", "outputs", "writes", "gradient"


class Fault(Exception):
    """Raised by a function in `CHECKS`. The report shows `message` under the name `check`."""

    is_direct = False
    """Whether a plain call of the op raises too."""

    def __init__(self, check: str, message: str, kernel: Kernel | None = None) -> None:
        super().__init__(message)
        self.check, self.kernel = check, kernel


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def raised_at(error: BaseException) -> str:
    """A line to append that names where the user's code raised, and not a library it called."""
    *_, error = causes(error)
    lines = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("opforge.")
    ]
    if not lines:
        return ""
    file, number = [line for line in lines if line[0] == lines[0][0]][-1]
    source = shorten(linecache.getline(file, number).strip(), 200)
    return f"\nRaised at {os.path.basename(file)}:{number}" + (f": {source}" if source else "")


class Failure(NamedTuple):
    check: str
    message: str
    reproduction: str
    """A Python expression that fails in the same way. It uses `of` and `np`."""

    def __str__(self) -> str:
        message = f"{self.check}: {self.message}".replace("\n", "\n    ")
        return f"{message}\n  To reproduce:\n    {self.reproduction}"


class Report(NamedTuple):
    """What `check_op` found for the op named `op`. Print it for a summary."""

    op: str
    cases: int
    """How many calls were checked."""
    dtypes: tuple[str, ...]
    """The dtypes of the inputs and outputs of those calls."""
    failures: tuple[Failure, ...]
    """Each has the name of its `check`, a `message` and a `reproduction`."""
    notes: tuple[str, ...]
    """What could not be checked, such as declared dtypes that have no kernel."""

    @property
    def ok(self) -> bool:
        """Whether there are no failures."""
        return not self.failures

    def __str__(self) -> str:
        verdict = "passed" if self.ok else f"has {plural(len(self.failures), 'fault')} in"
        dtypes = f" ({', '.join(self.dtypes)})" if self.dtypes else ""
        parts = [*map(str, self.failures), *(f"note: {note}" for note in self.notes)]
        details = textwrap.indent("".join(f"\n{part}" for part in parts), "  ")
        return printable(f"{self.op} {verdict} {plural(self.cases, 'case')}{dtypes}{details}")

    def __repr__(self) -> str:
        return str(self)


class CheckError(OpForgeError, AssertionError):
    """An op failed `check_op`, as its `report` says. Test runners see an AssertionError."""

    __module__ = "opforge.testing"

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckError, (self.report,)
