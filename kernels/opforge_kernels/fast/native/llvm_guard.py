"""Keeps a forked child out of LLVM if another thread was in it, as its locks then stay held.

That thread may be the program's own, using numba. Only private names can tell, and all are here.
"""

import atexit
import contextlib
import sys
import threading
from collections.abc import Iterator

from opforge_kernels.fast.native import threads

_ours = threading.Lock()
_is_abandoned = False


@contextlib.contextmanager
def entered() -> Iterator[None]:
    if _is_abandoned:
        raise RuntimeError("this process was forked while another thread was using LLVM")
    with _ours:
        yield


def _is_in_use() -> bool:
    specs = [
        getattr(sys.modules.get(n), "__spec__", None) for n in ("llvmlite", "llvmlite.binding")
    ]
    if _ours.locked() or any(getattr(spec, "_initializing", False) for spec in specs):
        return True
    try:
        theirs = sys.modules["llvmlite.binding.ffi"].lib._lock._lock
    except (KeyError, AttributeError):
        return False
    return repr(theirs).startswith("<locked")  # an RLock has no `locked` before Python 3.14


def _let_it_finish() -> None:
    if not _is_abandoned:
        threads.wait_a_moment_while(_is_in_use)


def _after_fork() -> None:
    global _is_abandoned
    _is_abandoned = _is_in_use()


atexit.register(_let_it_finish)  # an exit destroys LLVM's globals
threads.at_fork(before=_let_it_finish, after_in_child=_after_fork)
