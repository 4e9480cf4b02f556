"""Runs CUDA kernels as C++ on the host, a block at a time, with real threads if they meet."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import programs

_PRELUDE = """
#include <barrier>
#include <math.h>
#include <thread>
#include <vector>

#define __global__
#define __shared__ static
struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
static std::barrier<>* block_barrier;
static void __syncthreads() { block_barrier->arrive_and_wait(); }

// Gives 1 if the arguments do not have the sizes of the kernel's parameters.
template <typename... P>
int launch(void (*kernel)(P...), unsigned blocks, unsigned threads, void** args, int* sizes) {
    int n = 0;
    if (((sizes[n++] != sizeof(P)) || ...) || sizes[sizeof...(P)]) return 1;
    std::barrier<> barrier(SYNCHRONISES ? threads : 1);
    block_barrier = &barrier, gridDim.x = blocks, blockDim.x = threads;
    auto run = [=]<size_t... I>(unsigned thread, std::index_sequence<I...>) {
        for (threadIdx.x = thread, blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
            kernel(*(P*)args[I]...);
            __syncthreads();
        }
    };
    std::vector<std::jthread> running;
    for (unsigned thread = 0; thread < threads; thread++) {
        if (SYNCHRONISES) running.emplace_back(run, thread, std::index_sequence_for<P...>{});
        else run(thread, std::index_sequence_for<P...>{});
    }
    return 0;
}
"""

_ENTRY = """
extern "C" int launch{number}(unsigned blocks, unsigned threads, void** args, int* sizes) {{
    return launch({name}, blocks, threads, args, sizes);
}}
"""


@functools.cache
def _compiled(source):
    programs.require("g++")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["g++", "-std=c++20", "-shared", "-fPIC", "-pthread", "-xc++", "-", "-o", library]
        command.append(f"-DSYNCHRONISES={int('__syncthreads' in source)}")
        subprocess.run(command, input=_PRELUDE + source, text=True, check=True)
        return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, *, code, name_expressions):
        self._names = list(name_expressions)
        entries = (_ENTRY.format(number=n, name=name) for n, name in enumerate(self._names))
        self._library = _compiled(code + "".join(entries))

    def get_function(self, name):
        entry = getattr(self._library, f"launch{self._names.index(name)}")

        def launch(grid, block, args):
            (blocks,), (threads,) = grid, block
            assert blocks > 0, "CUDA refuses an empty grid"
            values = [
                np.array(x if isinstance(x, np.generic) else np.uintp(x.memory.ctypes.data))
                for x in args
            ]
            pointers = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
            sizes = (ctypes.c_int * (len(values) + 1))(*(x.itemsize for x in values))
            assert entry(blocks, threads, pointers, sizes) == 0, "wrong types of arguments"

        return launch
