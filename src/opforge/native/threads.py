"""Threads, in ways that neither Ctrl-C nor a fork can leave half done."""

import _thread
import os
import signal
import time
from collections.abc import Callable
from typing import Any

_MOMENT = 0.1
"""In seconds, the longest that a fork or an exit waits for anything."""


def start(function: Callable[..., object], *arguments: Any) -> bool:
    """Start a daemon thread, if there can be another.

    `threading.Thread.start` would wait for it, with locks that an interrupt can leave held.
    """
    try:
        _thread.start_new_thread(function, arguments)
    except RuntimeError:
        return False
    return True


def shielded(function: Callable[..., object], *arguments: Any) -> None:
    """Call a function on a thread of its own, since Python interrupts only the main one.

    Ctrl-C ends the wait, and the function carries on.
    """
    errors: list[BaseException] = []

    def run(running: _thread.LockType) -> None:
        try:
            if hasattr(signal, "pthread_sigmask"):  # a program may have made a broken pipe fatal
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
            function(*arguments)
        except BaseException as error:
            errors.append(error)
        running.release()

    process = os.getpid()
    while start(run, running := _held_lock()):
        while os.getpid() == process:
            # A SimpleQueue would wait for ever after a signal handler that outlasts the timeout.
            if running.acquire(timeout=_MOMENT):
                if errors:
                    raise errors.pop()
                return
        process = os.getpid()  # a signal handler has forked, and left the thread behind
    function(*arguments)


def _held_lock() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


def wait_a_moment_while(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _MOMENT
    while condition() and time.monotonic() < deadline:
        time.sleep(0.0002)


def at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
