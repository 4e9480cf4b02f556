"""Shares the tasks of a job among threads.

The workers are Python threads that spend their time in native code, without the GIL. Between jobs
they poll for a moment, since waking a thread takes longer than many jobs do, and then sleep. One
caller at a time has their help; any other does its tasks alone.

Callers settle that in native code, which cannot be interrupted. Here they take no lock, and a step
that Ctrl-C cuts out is made up for by the next call.
"""

import atexit
import ctypes
import queue
import threading
from array import array
from typing import Any, NamedTuple

import numpy as np

from opforge.native import threads
from opforge_kernels.fast.jobs import Ints
from opforge_kernels.fast.native import cpus, loader

THREADS = cpus.thread_count()

LINE = 16
"""Words that different threads write are this far apart, so as not to share a cache line."""
HEADER_LINES = 4
"""The board's lines before those that count off each thread's tasks."""
SHIFT = 1
"""The word of the board that counts dismissals. A worker leaves once it changes."""


class Board(NamedTuple):
    """The memory through which a job is shared."""

    words: Ints
    threads: int


class Order(NamedTuple):
    board: Board
    loop: int
    job: int
    tasks: int


class _Seat:
    """A worker's place. Its index picks scratch memory, so two threads must never share it."""

    def __init__(self, index: int) -> None:
        self.index, self.taken = index, threading.Lock()
        self.bell: queue.SimpleQueue[None] = queue.SimpleQueue()


_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class _Pool:
    def __init__(self) -> None:
        self._board = np.zeros((HEADER_LINES + THREADS) * LINE, np.int64)
        self._loop: Any = None
        self.reset()

    def reset(self) -> None:
        """Forget all other threads, and any job of theirs, as a forked child must."""
        self._board[:] = 0
        self._seats = [_Seat(index) for index in range(1, THREADS)]

    def run(self, loop: int, job: int, tasks: int) -> None:
        """Call `loop(job, task, thread)` for each task. No two calls at once share a thread."""
        if self._loop is None:
            self._loop = _Loop(loader.address("sharing.take_part"))
        if tasks > 1:
            for seat in self._seats:
                if not seat.taken.locked():
                    threads.start(self._serve, seat)  # if there can be no more, fewer do the work
                if seat.bell.empty():
                    seat.bell.put(None)
        order = array("q", (id(self._board), THREADS if tasks > 1 else 1, loop, job, tasks))
        self._loop(order.buffer_info()[0], 0, 0)

    def _serve(self, seat: _Seat) -> None:
        shift = int(self._board[SHIFT])
        order = array("q", (id(self._board), THREADS, 0, 0, 0))
        if seat.taken.acquire(blocking=False):
            try:
                while self._board[SHIFT] == shift:
                    seat.bell.get()
                    self._loop(order.buffer_info()[0], shift, seat.index)
            finally:
                seat.taken.release()

    def dismiss(self) -> None:
        """Ask the workers to leave. The next job starts others."""
        self._board[SHIFT] += 1
        for seat in self._seats:
            if seat.bell.empty():
                seat.bell.put(None)
        threads.wait_a_moment_while(lambda: any(seat.taken.locked() for seat in self._seats))

    def before_fork(self) -> None:
        """Python warns of a fork among threads, so let ours not be the only cause."""
        if threading.active_count() == 1:
            self.dismiss()


_pool = _Pool()
run = _pool.run
atexit.register(_pool.dismiss)
threads.at_fork(before=_pool.before_fork, after_in_child=_pool.reset)
