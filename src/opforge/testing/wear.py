"""Tells a fault in a stateful op from a Handle that the op's own calls have used up."""

from __future__ import annotations

from typing import Any

from opforge.data.handles import Handle
from opforge.errors import KernelError
from opforge.testing.case import Case, Route
from opforge.testing.report import Fault, causes


class Wear:
    """An op may empty a queue or close a file, and rightly raise when it is called again."""

    def __init__(self) -> None:
        self._first_calls: dict[Handle[Any], tuple[Case, Route]] = {}

    def watch(self, case: Case, route: Route) -> None:
        """Remember a call that has worked."""
        if case.op.op_def.is_stateful:
            for handle in case.handles:
                self._first_calls.setdefault(handle, (case, route))

    def explains(self, fault: Fault, case: Case) -> bool:
        """Whether a kernel raised, and a call that once worked on the same Handle now fails too."""
        calls = [self._first_calls[x] for x in case.handles if x in self._first_calls]
        if not any(isinstance(error, KernelError) and error.__cause__ for error in causes(fault)):
            return False
        try:
            for first, route in calls:
                route.run(first)
        except Fault:
            return True
        return False
