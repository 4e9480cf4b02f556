"""Tuned float32 kernels for the CPU, which are registered if numba is installed.

A family's module decides whether a call is worth native code, and describes it as a record from
`jobs`. The package `loops` has the code for each job, and `native` compiles it and runs it.
If that code cannot be had, `native` warns once and the NumPy kernel does the work.
"""

import importlib.util
import os


def _has_numba() -> bool:
    try:
        return importlib.util.find_spec("numba") is not None
    except (ImportError, ValueError):  # the program has blocked it, or put a stand-in in its place
        return False


if _has_numba() and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0":
    from opforge_kernels.fast import (  # noqa: F401 (importing a family registers its kernels)
        attention,
        convolution,
        elementwise,
        linalg,
        normalisation,
        quantised,
        recurrent,
        windows,
    )
