"""Python's operators on Tensors and graph values, and the table of ops that they call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opforge.errors import OpLookupError, RegistrationError
from opforge.messages import brief, listing
from opforge.plugins import load_plugins

_ROLES = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg", "abs"),
    *("lt", "le", "gt", "ge", "and", "or", "invert", "getitem"),
    # Reverse mode needs these, and "add", whatever ops it differentiates.
    *("zeros_like", "ones_like", "sum_like"),
)
_table: dict[str, Callable[..., Any]] = {}
_load_libraries = functools.cache(load_plugins)


def register_operator(role: str, function: Callable[..., Any]) -> None:
    """Say which op, or function of ops, stands behind an operator such as `"add"` for `+`.

    This is for op libraries. The framework itself knows no arithmetic.
    """
    if role not in _ROLES:
        raise RegistrationError(f"unknown operator {brief(role)}. There are: {listing(_ROLES)}")
    _table[role] = function


def apply(role: str, *operands: Any) -> Any:
    _load_libraries()
    if role not in _table:
        raise OpLookupError(f"no installed op library provides the operator {role!r}")
    return _table[role](*operands)


def _forward(role: str) -> Callable[..., Any]:
    return lambda self, *other: apply(role, self, *other)


def _binary(role: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(role), lambda self, other: apply(role, other, self)


class Operators:
    """Gives a class the operators in the table."""

    __slots__ = ()
    __array_priority__ = 100  # so that `ndarray + self` comes here too

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("truediv")
    __floordiv__, __rfloordiv__ = _binary("floordiv")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("and")
    __or__, __ror__ = _binary("or")
    __lt__ = _forward("lt")
    __le__ = _forward("le")
    __gt__ = _forward("gt")
    __ge__ = _forward("ge")
    __neg__ = _forward("neg")
    __abs__ = _forward("abs")
    __invert__ = _forward("invert")
    __getitem__ = _forward("getitem")
