"""What checking an op found."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from opforge.dispatch.kernel import Kernel
from opforge.errors import OpForgeError
from opforge.messages import plural, printable

CRASH, OUTPUTS, WRITES = "crash", "outputs", "writes"


class Fault(Exception):
    """Raised by a check to say what is wrong with one case."""

    is_direct = False
    """Whether a plain call of the op raises too."""

    def __init__(self, check: str, message: str, kernel: Kernel | None = None) -> None:
        super().__init__(message)
        self.check, self.kernel = check, kernel


class Failure(NamedTuple):
    check: str
    message: str
    reproduction: str
    """A Python expression that fails in the same way. It uses `of` and `np`."""

    def __str__(self) -> str:
        message = f"{self.check}: {self.message}".replace("\n", "\n    ")
        return f"{message}\n  To reproduce:\n    {self.reproduction}"


class Report(NamedTuple):
    op: str
    cases: int
    """How many calls were checked."""
    dtypes: tuple[str, ...]
    """Those that went in or came out."""
    failures: tuple[Failure, ...]
    notes: tuple[str, ...]
    """What could not be checked, such as declared dtypes that have no kernel."""

    @property
    def ok(self) -> bool:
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
    """An op failed `check_op`. It is an AssertionError so that test runners count a failure."""

    __module__ = "opforge.testing"

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckError, (self.report,)
