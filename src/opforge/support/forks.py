"""Lets a child process go on, whatever the parent's other threads were doing at the fork.

A fork waits for nothing. The child instead frees what those threads, which it lacks, still hold.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from typing import Any
from weakref import WeakSet

_locks: WeakSet[Any] = WeakSet()


def new_lock() -> threading.RLock:
    """A lock that a child finds free, so what it guards must be usable after every statement.

    Ctrl-C asks for the same. Take it only in a plain `with`, which no signal can leave half done.
    """
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as the standard library's own modules do


def _abandon_imports() -> None:
    """Much of opforge is imported at first use, and Python would wait for such a module for ever.

    It is forgotten as after a failed import, so that it runs again when it is next needed.
    """
    module_locks = vars(importlib)["_bootstrap"]._module_locks
    for name, reference in list(module_locks.items()):
        if getattr(reference(), "owner", None) not in (None, threading.get_ident()):
            del module_locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
    os.register_at_fork(after_in_child=_abandon_imports)
