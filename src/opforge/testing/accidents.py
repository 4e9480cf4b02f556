"""Tells a shape function or a check that breaks down from one that refuses a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from opforge.errors import ValidationError
from opforge.testing.case import Case
from opforge.testing.report import CRASH, Fault

Recorder: TypeAlias = Callable[[Fault, Case | None], None]
"""It takes a fault that was met while cases were being made."""

_ACCIDENTS = (ArithmeticError, AttributeError, NameError)
"""No shape function or check raises one of these in order to refuse a call."""


def is_accident(error: ValidationError) -> bool:
    return isinstance(error.__cause__, _ACCIDENTS)


def tripped_on_none(error: ValidationError) -> bool:
    """As `bias[0]` and `window < 5` do. The error alone may not say that a value was left out."""
    cause = error.__cause__
    return isinstance(cause, TypeError | AttributeError) and "NoneType" in str(cause)


def as_fault(error: ValidationError, *, is_direct: bool) -> Fault:
    fault = Fault(CRASH, str(error))
    fault.__cause__, fault.is_direct = error, is_direct
    return fault
