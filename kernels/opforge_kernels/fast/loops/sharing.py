"""How threads share a job.

Each has a range of the tasks, so that it tends to stay on the same data from job to job. When its
own range is done it takes from the others', so the leader never waits for a worker that is late.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types

from opforge_kernels.fast.loops import pointers  # noqa: F401 (it gives pointers their `+`)
from opforge_kernels.fast.loops.vectors import INT32, INT64, call, primitive
from opforge_kernels.fast.native.compiler import inline
from opforge_kernels.fast.native.pool import HEADER_LINES, LINE, SHIFT, Board, Order

_OPEN, _HELPERS = 0, LINE
"""The number of the job that may be joined, or 0; and how many workers are in it."""
_NUMBER, _LOOP, _JOB, _TASKS = range(2 * LINE, 2 * LINE + 4)
_LED = 3 * LINE
"""1 while some caller has the board."""
_PATIENCE = 1000
"""The times that an idle worker yields before it sleeps, which takes about half a millisecond."""
EAGER_POLLS = 500_000
"""The leader waits this long for a last task before it yields, which can cost it a time slice."""


@primitive(types.int64, None)
def read_shared(builder: Any, word: Any) -> Any:
    return builder.load_atomic(word, "seq_cst", 8)


@primitive(types.none, None, types.int64)
def _write(builder: Any, word: Any, value: Any) -> None:
    builder.store_atomic(value, word, "seq_cst", 8)


@primitive(types.int64, None, types.int64)
def fetch_and_add(builder: Any, word: Any, value: Any) -> Any:
    return builder.atomic_rmw("add", word, value, "seq_cst")


@primitive(types.int64, None, types.int64)
def exchange(builder: Any, word: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", word, value, "seq_cst")


@primitive(types.none)
def yield_cpu(builder: Any) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


@primitive(types.none, types.int64, types.int64, types.int64, types.int64)
def _call(builder: Any, loop: Any, job: Any, task: Any, thread: Any) -> None:
    pointer = INT64.as_pointer()
    function = builder.inttoptr(
        loop, ir.FunctionType(ir.VoidType(), [pointer, INT64, INT64]).as_pointer()
    )
    builder.call(function, [builder.inttoptr(job, pointer), task, thread])


@inline
def _work(board: Board, thread: int) -> None:
    words, tasks = board.words, board.words[_TASKS]
    for turn in range(board.threads):
        owner = (thread + turn) % board.threads
        counter, stop = words + (HEADER_LINES + owner) * LINE, (owner + 1) * tasks // board.threads
        task = fetch_and_add(counter, 1)
        while task < stop:
            _call(words[_LOOP], words[_JOB], task, thread)
            task = fetch_and_add(counter, 1)


@inline
def _lead(order: Order) -> None:
    words, threads = order.board
    words[_NUMBER] += 1
    words[_LOOP], words[_JOB], words[_TASKS] = order.loop, order.job, order.tasks
    for owner in range(threads):
        words[(HEADER_LINES + owner) * LINE] = owner * order.tasks // threads
    _write(words + _OPEN, words[_NUMBER])
    _work(order.board, 0)
    _write(words + _OPEN, 0)
    polls = 0
    while read_shared(words + _HELPERS):
        polls += 1
        if polls > EAGER_POLLS:
            yield_cpu()
    _write(words + _LED, 0)


@inline
def _help(board: Board, shift: int, thread: int) -> None:
    words, done, idle = board.words, 0, 0
    while idle < _PATIENCE and read_shared(words + SHIFT) == shift:
        number = read_shared(words + _OPEN)
        if number == 0 or number == done:
            yield_cpu()
            idle += 1
            continue
        # Sign in and then look again: either the leader sees us, or we see that it has closed.
        fetch_and_add(words + _HELPERS, 1)
        if read_shared(words + _OPEN) == number:
            _work(board, thread)
        fetch_and_add(words + _HELPERS, -1)
        done, idle = number, 0


def take_part(job: Order, task: int, thread: int) -> None:
    """Thread 0 does the job that it is given, with help unless another caller has the board.

    The others help with any job that appears there. Their `task` is the shift that they work.
    """
    if thread:
        _help(job.board, task, thread)
    elif job.board.threads > 1 and not exchange(job.board.words + _LED, 1):
        _lead(job)
    else:
        for each in range(job.tasks):
            _call(job.loop, job.job, each, 0)
