"""Finds a loop's machine code, and has it compiled only if it is not on disk.

numba's own cache would not do. It misses changes to the files that a function calls into, and
reading it means importing numba, which takes several times as long as loading all of the code.
"""

import hashlib
import threading
import warnings
from collections.abc import Hashable
from typing import TypeAlias

from opforge.native import cache, llvm_guard, threads
from opforge_kernels.fast.native import compiler_process

_Key: TypeAlias = tuple[str, tuple[Hashable, ...]]

_lock = threading.Lock()
_addresses: dict[_Key, int] = {}
_failures: dict[_Key, str] = {}
_first_failure: dict[str, object] = {}


class Unavailable(Exception):
    """There is no machine code for a loop, so the call is NumPy's."""


def address(loop: str, *variant: Hashable) -> int:
    """Where the C function for `loop` is, which is "module.name" within the package `loops`.

    With a `variant`, that name is a function that makes the loop from those arguments.
    """
    key = loop, variant
    if key in _addresses:
        return _addresses[key]
    if key not in _failures:
        threads.shielded(_settle, key)
    if key in _failures:
        _warn_once(_failures[key])
        raise Unavailable
    return _addresses[key]


def _settle(key: _Key) -> None:
    with _lock:
        if key not in _addresses and key not in _failures:
            try:
                _addresses[key] = _load(*key)
            except Exception as error:  # whatever is wrong, NumPy can still do the work
                _failures[key] = str(error) or repr(error)


def _load(loop: str, variant: tuple[Hashable, ...]) -> int:
    llvm_guard.check()
    from opforge.native import target  # no program waits for LLVM until it must
    from opforge_kernels.fast.native import build

    digest = hashlib.sha256(build.DIGEST + repr(variant).encode()).hexdigest()
    symbol = f"{loop.replace('.', '_')}_{digest[:32]}"
    request = compiler_process.Request(loop, variant, symbol, build.DIGEST)
    code = cache.fetch(
        symbol, lambda: compiler_process.machine_code(request, target.CPU, target.FEATURES)
    )
    return target.link(code, symbol)


def _warn_once(reason: str) -> None:
    this = object()
    if _first_failure.setdefault("warned by", this) is this:  # one step, so threads cannot tie
        warnings.warn(
            f"opforge cannot use its tuned CPU kernels, and runs NumPy's instead: {reason}\n"
            "Set NUMBA_DISABLE_JIT=1 to choose NumPy's without this warning.",
            RuntimeWarning,
            stacklevel=1,
        )


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


threads.at_fork(after_in_child=_renew_lock)
