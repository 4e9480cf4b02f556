"""Shares the tasks of a job among threads.

The workers are Python threads that spend their time in native code, without the GIL. Between jobs
they poll for a moment, since waking a thread takes longer than many jobs do, and then sleep. One
caller at a time has their help; any other does its tasks alone. They are stopped before a fork.
"""

import atexit
import contextlib
import ctypes
import os
import threading
from array import array
from typing import Any, NamedTuple

import numpy as np

from opforge_kernels.fast.jobs import Ints
from opforge_kernels.fast.native import loader

LINE = 16
"""Words that different threads write are this far apart, so as not to share a cache line."""
HEADER_LINES = 3
"""The board's lines before those that count off each thread's tasks."""
_MAX_DEFAULT_THREADS = 16
"""A layer of a network has too little work to keep more busy."""


class Board(NamedTuple):
    """The memory through which a job is shared."""

    words: Ints
    threads: int


class Order(NamedTuple):
    board: Board
    loop: int
    job: int
    tasks: int


def _thread_count() -> int:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (text := os.environ.get(name, "")).isdecimal() and int(text):
            return int(text)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, _MAX_DEFAULT_THREADS)


THREADS = _thread_count()
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class _Pool:
    def __init__(self) -> None:
        self._board = np.zeros((HEADER_LINES + THREADS) * LINE, np.int64)
        self._loop: Any = None
        self._busy = threading.RLock()  # so that Ctrl-C cannot lock the main thread out
        self._workers: dict[threading.Thread, threading.Lock] = {}
        self._stopping = False

    def _take_part(self, threads: int, thread: int, loop: int, job: int, tasks: int) -> None:
        order = array("q", (id(self._board), threads, loop, job, tasks))
        self._loop(order.buffer_info()[0], 0, thread)

    def run(self, loop: int, job: int, tasks: int) -> None:
        """Call `loop(job, task, thread)` for each task. No two calls at once share a thread."""
        if self._loop is None:
            self._loop = _Loop(loader.address("sharing.take_part"))
        if tasks == 1 or THREADS == 1 or not self._busy.acquire(blocking=False):
            self._take_part(1, 0, loop, job, tasks)
            return
        try:
            if not self._workers:
                self._start()
            for asleep in self._workers.values():
                if asleep.locked():
                    asleep.release()
            self._take_part(THREADS, 0, loop, job, tasks)
        finally:
            self._busy.release()

    def _start(self) -> None:
        for index in range(1, THREADS):
            asleep = threading.Lock()
            worker = threading.Thread(
                target=self._serve, args=(asleep, index), name=f"opforge-{index}", daemon=True
            )
            with contextlib.suppress(RuntimeError):  # if there can be no more, fewer do the work
                worker.start()
                self._workers[worker] = asleep

    def _serve(self, asleep: threading.Lock, index: int) -> None:
        while asleep.acquire() and not self._stopping:
            self._take_part(THREADS, index, 0, 0, 0)

    def stop(self) -> None:
        """End the workers, and start none until `resume`."""
        self._busy.acquire()
        self._stopping = True
        for worker, asleep in self._workers.items():
            if asleep.locked():
                asleep.release()
            worker.join()
        self._workers.clear()

    def resume(self) -> None:
        self._stopping = False
        self._busy.release()


_pool = _Pool()
run = _pool.run
atexit.register(_pool.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pool.stop, after_in_parent=_pool.resume, after_in_child=_pool.resume
    )
