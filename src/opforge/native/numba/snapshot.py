"""Copies a loop with all that it refers to, and digests the copy.

numba takes a global for a constant, and a jitted helper keeps the values that it was first compiled
with. So code that is compiled from the originals may differ from what their digest says, and from
one dtype to the next. Code that is compiled from the copy cannot.
"""

from __future__ import annotations

import contextlib
import dis
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from opforge.support.caching import cached_property
from opforge.support.classes import derives_from

_BUILT_IN = ("builtins", "cmath", "math", "numba", "numpy", "operator", "random")
"""The packages whose meaning in a loop is settled by the versions of Python, NumPy and numba."""
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_CODE_FIELDS = (
    *("co_name", "co_code", "co_exceptiontable", "co_flags", "co_argcount", "co_kwonlyargcount"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)


def is_jitted(value: Any) -> bool:
    return derives_from(type(value), "numba.core.registry.CPUDispatcher")


class Snapshot:
    def __init__(self, function: Any) -> None:
        self._facts: list[Any] = []
        self._copies: dict[Any, Any] = {}
        self.is_complete = True
        """Whether the digest covers all that the code depends on. If not, it is random."""
        self._root = self._function(function)
        if sys.modules.get("numba"):
            from opforge.native.numba import private

            self.is_complete &= not private.is_extended()
        facts = ascii(self._facts).encode() if self.is_complete else os.urandom(32)
        self.digest = hashlib.sha256(facts).hexdigest()

    @cached_property
    def function(self) -> Any:
        """The copy, jitted."""
        from opforge.native.numba import private

        return self._root if is_jitted(self._root) else private.jit(self._root, {})

    def _copy(self, value: Any, names: Sequence[str]) -> Any:
        """`names` are all that the code which holds the value might ask a module for."""
        kind = type(value)
        if kind in _SCALARS or isinstance(value, np.dtype):
            self._facts.append(value)
        elif (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            value = value.copy("K")
            content = hashlib.sha256(value.tobytes()).digest()
            self._facts.append((kind, value.dtype, value.shape, value.strides, content))
        elif kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            self._facts.append((kind, getattr(kind, "_fields", ()), len(value)))
            return getattr(kind, "_make", tuple)(self._copy(x, names) for x in value)
        elif name := _built_in_name(value):
            self._facts.append(["built in", name])
        elif kind is ModuleType:
            return self._module(value, names)
        elif is_jitted(value) and _is_open(value):
            return self._function(value)
        else:
            self.is_complete = False
        return value

    def _module(self, module: ModuleType, names: Sequence[str]) -> Any:
        if self._has_seen(key := (id(module), *names)):
            return self._copies[key]
        copy = self._copies[key] = ModuleType(module.__name__)
        vars(copy).update(
            self._members({x: getattr(module, x) for x in names if hasattr(module, x)}, names)
        )
        return copy

    def _function(self, original: Any) -> Any:
        if self._has_seen(id(original)):
            return self._copies[id(original)]
        plain = original.py_func if is_jitted(original) else original
        code, scope = plain.__code__, {"__name__": plain.__module__}
        codes = list(_nested(code))
        names = sorted({name for x in codes for name in x.co_names})
        self._facts.append(list(map(_code_facts, codes)))

        cells = {name: CellType() for name in code.co_freevars}
        defaults = self._copy(plain.__defaults__, names)
        copy: Any = FunctionType(code, scope, plain.__name__, defaults, tuple(cells.values()))
        copy.__kwdefaults__ = self._members(plain.__kwdefaults__ or {}, names)
        if is_jitted(original):
            from opforge.native.numba import private

            self._facts.append(options := private.options_of(original))
            copy = private.jit(copy, options)
        self._copies[id(original)] = copy  # before what it refers to, which may be itself

        used = sorted({name for x in codes for name in _globals(x)} & plain.__globals__.keys())
        scope |= self._members({name: plain.__globals__[name] for name in used}, names)
        for name, value in self._members(_closure(plain), names).items():
            cells[name].cell_contents = value
        return copy

    def _members(self, members: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        self._facts.append(list(members))
        return {name: self._copy(value, names) for name, value in members.items()}

    def _has_seen(self, key: Any) -> bool:
        if key in self._copies:
            self._facts.append(["again", list(self._copies).index(key)])
        return key in self._copies


def _is_open(jitted: Any) -> bool:
    from opforge.native.numba import private

    return private.takes_any_types(jitted)


def _built_in_name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__.partition(".")[0] in _BUILT_IN else ""
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    for home in (*_BUILT_IN, str(getattr(value, "__module__", ""))):
        members = getattr(sys.modules.get(home), "__dict__", {})
        if home.partition(".")[0] in _BUILT_IN and members.get(str(name)) is value:
            return f"{home}.{name}"
    return ""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code_facts(code: CodeType) -> list[Any]:
    constants = [... if isinstance(x, CodeType) else x for x in code.co_consts]
    return [*(getattr(code, field) for field in _CODE_FIELDS), constants]


def _globals(code: CodeType) -> list[str]:
    return [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet, as numba will say
            values[name] = cell.cell_contents
    return values
