"""Tells a bounded cache from one that grows, by what stays in memory."""

import gc
import sys

CALLS = 1024
"""A multiple of every cache's limit, so that each is as full after two rounds as after one."""


def assert_bounded(call):
    """`call(n)` is made with ever new `n`. Once the caches are full, it must leave nothing more."""

    def blocks_after(numbers):
        for n in numbers:
            call(n)
        gc.collect()
        return sys.getallocatedblocks()

    full = blocks_after(range(1, CALLS + 1))
    grown = blocks_after(range(CALLS + 1, 2 * CALLS + 1)) - full
    # The least that a cache can keep for a call is one block, its key.
    assert grown < CALLS / 2, f"{CALLS} more calls left {grown} more blocks of memory"
