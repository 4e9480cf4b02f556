"""Python's operators on Tensors and graph values, and the table of ops that they call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opforge.errors import OpLookupError, RegistrationError, ValidationError
from opforge.plugins import load_plugins
from opforge.support.messages import brief, listing

_ROLES = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg", "abs"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "invert", "getitem"),
    # Reverse mode needs these, and "add", whatever ops it differentiates.
    *("zeros_like", "ones_like", "sum_like", "shaped_like", "blank"),
    *("shape", "rank", "size"),
    *("identity", "scalar", "call", "cond", "while"),  # for traced functions
    "array_api",  # takes nothing, and gives the namespace in which each function is made of ops
)
MEASURING = ("shape", "rank", "size")
READING_NO_DATA = (*MEASURING, "zeros_like", "ones_like")
_BY_UFUNC = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "truediv",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.power: "pow",
    np.matmul: "matmul",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
}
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


def filling(roles: Iterable[str]) -> list[Callable[..., Any]]:
    """The ops that have these roles."""
    return [_table[role] for role in roles if role in _table]


def _forward(role: str) -> Callable[..., Any]:
    return lambda self, *other: apply(role, self, *other)


def _binary(role: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(role), lambda self, other: apply(role, other, self)


class Operators:
    """Gives a class the operators in the table."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `ndarray + self`, and for functions such as `np.cos(self)`."""
        is_reflected = method == "__call__" and not options and inputs[0] is not self
        if is_reflected and ufunc in _BY_UFUNC:
            return self._reflected(_BY_UFUNC[ufunc], inputs[0])
        return self._in_numpy(ufunc, method, inputs, options)

    def _reflected(self, role: str, left: Any) -> Any:
        return apply(role, left, self)

    def _in_numpy(self, ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
        raise ValidationError(
            f"np.{ufunc.__name__} cannot take {brief(self)}. Use an op from of.ops, or declare one"
        )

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
