"""A numba kernel as Code. Neither registering one nor loading it from the cache imports numba."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge.binding import functions
from opforge.data.dtypes import DType
from opforge.data.frameworks import is_installed
from opforge.errors import CompileError, RegistrationError
from opforge.native import cache, llvm_guard, numba_release
from opforge.native.code import Code, Entry
from opforge.native.numba.snapshot import Snapshot, is_jitted
from opforge.native.signature import Signature
from opforge.support import progress
from opforge.support.messages import brief

if TYPE_CHECKING:
    from opforge.native.numba.compiler import Product

_LACKING = ("float16", "bfloat16")


def loop(function: Any, signature: Signature) -> Code:
    plain = function.py_func if is_jitted(function) else function
    if not isinstance(plain, FunctionType):
        raise RegistrationError(f"a numba kernel is a Python function, not {brief(function)}")
    if plain.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise RegistrationError(f"{plain.__name__}() must name each parameter, for numba's sake")
    tensors = [x.arg.name for x in signature.tensors]
    functions.keywords_taken(plain, tensors, functions.attr_keywords(signature.declared))
    for arg in (x.arg for x in signature.tensors):
        if isinstance(arg.type, DType) and arg.type.name in _LACKING:
            raise RegistrationError(f"a numba kernel takes no {arg.type}, as '{arg}' is")
    _require_writes(plain, signature)
    return Loop(function)


def _require_writes(function: FunctionType, signature: Signature) -> None:
    """`y = result` compiles, and would leave the output as it was allocated."""
    code, uses = function.__code__, list(dis.get_instructions(function))
    for name, parameter in zip(code.co_varnames, signature.tensors, strict=False):
        kinds = {use.opname for use in uses if use.argval == name}
        if parameter.is_written and kinds == {"STORE_FAST"} and not _is_paired(name, uses):
            raise RegistrationError(
                f"{function.__name__}() only assigns to the name {name}. "
                f"Write into the array, as in {name}[...] = result"
            )


def _is_paired(name: str, uses: Sequence[dis.Instruction]) -> bool:
    """From Python 3.13, one instruction may load two variables."""
    return any(
        type(use.argval) is tuple and "FAST" in use.opname and name in use.argval for use in uses
    )


class _NeedsPython(CompileError):
    pass


class Loop(Code):
    library = "numba"
    is_typed_by_rank = True

    def __init__(self, function: Any) -> None:
        self.function, self.__name__ = function, function.__name__
        self._snapshot: Snapshot | None = None
        self._has_worked = False

    @property
    def snapshot(self) -> Snapshot:
        """It is taken at first use, since a helper may be defined further down the file."""
        self._snapshot = self._snapshot or Snapshot(self.function)
        return self._snapshot

    @property
    def unit(self) -> Hashable:
        return self.snapshot.digest

    def obstacle(self, types: Sequence[DType]) -> str:
        lacking = [dtype for dtype in types if dtype.name in _LACKING]
        return f"numba has no {lacking[0]}" if lacking else _absence()

    def compile(self, entries: Sequence[Entry]) -> bytes:
        symbols = {entry.symbol: entry for entry in entries}
        return self._code(self._key(symbols), symbols, is_portable=True)

    def load(self, entry: Entry) -> int:
        llvm_guard.check()
        from opforge.native import target

        symbol = f"opforge_{self._key({'': entry}, target.FACTS)}"
        return target.link(self._code(symbol, {symbol: entry}, is_portable=False), symbol)

    def stands_alone(self, entry: Entry) -> bool:
        try:
            return bool(entry.object_file)
        except _NeedsPython:
            return False

    def digest(self, entry: Entry) -> bytes:
        return bytes.fromhex(self._key({entry.symbol: entry}))

    def _key(self, entries: Mapping[str, Entry], *more: Any) -> str:
        calls = [(symbol, x.signature, x.types, x.ranks) for symbol, x in entries.items()]
        settings = sorted(x for x in os.environ.items() if x[0].startswith("NUMBA_"))
        facts = _tools(), settings, self.unit, calls, more
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def _code(self, key: str, entries: Mapping[str, Entry], is_portable: bool) -> bytes:
        is_cached = self.snapshot.is_complete
        code = cache.read(key) if is_cached else None
        if code is None:
            with progress.task(f"Compiling {self.__name__}"):
                code, needs = self._compile(entries, is_portable)
            if needs and is_portable:
                raise _NeedsPython(
                    f"{self.__name__}() cannot run without Python, since it uses {needs}"
                )
            if is_cached and not needs:
                cache.write(key, code)
        self._has_worked = True
        return code

    def _compile(self, entries: Mapping[str, Entry], is_portable: bool) -> Product:
        llvm_guard.check()
        try:
            from opforge.native.numba import compiler
        except (ImportError, OSError) as error:
            raise CompileError(f"numba cannot be imported: {error}") from error
        try:
            return compiler.object_file(self.snapshot.function, entries, is_portable)
        except CompileError:
            if not self._has_worked:
                self._snapshot = None  # the cure may be to define a helper, or mend one
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return Loop, (self.function,)

    def __repr__(self) -> str:
        return f"<numba loop {self.__name__}>"


def _absence() -> str:
    if not is_installed("numba"):
        return "numba is not installed"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return "NUMBA_DISABLE_JIT is set"
    version = _version("numba")
    return version and numba_release.complaint(version)


@functools.cache
def _version(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


@functools.cache
def _tools() -> Hashable:
    """All that turns a function into machine code."""
    folder = Path(__file__).parent
    paths = sorted([*folder.glob("*.py"), folder / "runtime.ll", *folder.parent.glob("*.py")])
    ours = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    system = sys.version, sys.implementation.cache_tag, sysconfig.get_platform()
    return system, np.__version__, _version("numba"), _version("llvmlite"), ours
