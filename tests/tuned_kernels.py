"""Compares tuned kernels with NumPy's, on memory where a stray access is a crash."""

import ctypes
import math
import mmap
from unittest import mock

import numpy as np

import opforge as of
from opforge_kernels.fast import arrays
from opforge_kernels.fast.native.launch import Launch

SPECIAL = np.float32([np.nan, np.inf, -np.inf])


def normal(*shape, seed=0):
    return fenced(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def spoilt(x):
    """A copy with one each of NaN, infinity and minus infinity."""
    x = fenced(x)
    x.flat[np.random.default_rng(x.size).choice(x.size, 3, replace=False)] = SPECIAL
    return x


def fenced(x):
    """A dense copy that ends where a page that cannot be read or written begins."""
    size = arrays.round_up(x.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def natively(op, *inputs, **attrs):
    """The op's result, and the names of the loops that it ran."""

    def allocate(shape):
        return fenced(np.full(math.prod(shape), np.nan, np.float32)).reshape(shape)

    with (
        mock.patch.object(Launch, "__call__", autospec=True, side_effect=Launch.__call__) as run,
        mock.patch.object(arrays, "empty", allocate),
        mock.patch.object(arrays, "scratch", lambda size: allocate([size])),
        mock.patch.object(of.KernelContext, "allocate_output", lambda _, i, shape: allocate(shape)),
    ):
        result = op(*inputs, **attrs)
    return result, [call.args[0].loop for call in run.call_args_list]


def assert_agrees(found, expected, tolerance=1e-5):
    """NaN and infinity must be in the same places. The tolerance is relative to the largest."""
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest, strict=True)


def compare(op, baseline, *inputs, loop, **attrs):
    """`loop` must be the last that runs, or None if the call must be left to NumPy."""
    found, loops = natively(op, *inputs, **attrs)
    assert (loops or [None])[-1] == loop
    assert_agrees(found, baseline(*inputs, **attrs))
