"""Finds a loop's machine code, and has it compiled only if it is not on disk.

numba's own cache would not do. It misses changes to the files that a function calls into, and
reading it means importing numba, which takes several times as long as loading all of the code.
"""

import functools
import hashlib
import importlib
import os
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from opforge_kernels.fast.native import cache
from opforge_ops import windows

_lock = threading.Lock()
_addresses: dict[Hashable, int] = {}

if hasattr(os, "register_at_fork"):  # a child would inherit the compiler's locks, never released
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def address(loop: str, *variant: Hashable) -> int:
    """Where the C function for `loop` is, which is "module.name" within the package `loops`.

    With a `variant`, that name is a function that makes the loop from those arguments.
    """
    key = loop, variant
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                _addresses[key] = _load(loop, variant)
    return _addresses[key]


def _load(loop: str, variant: tuple[Hashable, ...]) -> int:
    digest = hashlib.sha256(_build() + repr(variant).encode()).hexdigest()
    symbol = f"{loop.replace('.', '_')}_{digest[:32]}"
    code = cache.read(symbol)
    if code is None:
        module, name = loop.split(".")
        function = getattr(_import(f"loops.{module}"), name)
        code = _import("native.compiler").machine_code(
            function(*variant) if variant else function, symbol
        )
        cache.write(symbol, code)
    return int(_import("native.target").link(code, symbol))


@functools.cache
def _build() -> bytes:
    """A digest of what the code depends on: the CPU, the version of LLVM and the loops' sources."""
    target = _import("native.target")
    facts = target.TRIPLE, target.CPU, target.FEATURES, target.LLVM_VERSION
    digest = hashlib.sha256(repr(facts).encode())
    package = Path(__file__).parents[1]
    for path in [Path(windows.__file__), package / "jobs.py", *sorted(package.glob("*/*.py"))]:
        digest.update(path.read_bytes())
    return digest.digest()


def _import(module: str) -> Any:
    """These modules import LLVM or numba, which no program should wait for until it must."""
    return importlib.import_module(f"opforge_kernels.fast.{module}")
