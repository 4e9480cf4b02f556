"""Keeps a forked child out of LLVM if another thread was in it, as its locks then stay held.

That thread may be the program's own, using numba. Only llvmlite's private lock can tell.
"""

import atexit
import sys

from opforge.native import threads

_is_abandoned = False


def check() -> None:
    if _is_abandoned:
        raise RuntimeError("this process was forked while another thread was using LLVM")


def _is_in_use() -> bool:
    try:
        lock = sys.modules["llvmlite.binding.ffi"].lib._lock._lock
    except (KeyError, AttributeError):  # not imported yet
        return False
    return repr(lock).startswith("<locked")  # an RLock has no `locked` before Python 3.14


def _let_it_finish() -> None:
    if not _is_abandoned:
        threads.wait_a_moment_while(_is_in_use)


def _after_fork() -> None:
    global _is_abandoned
    _is_abandoned = _is_in_use()


atexit.register(_let_it_finish)  # an exit destroys LLVM's globals
threads.at_fork(before=_let_it_finish, after_in_child=_after_fork)
