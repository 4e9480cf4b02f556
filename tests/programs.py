"""Skips a test for want of an outside program, since `make test` counts only on Python.

Mark the test with `@pytest.mark.needs(program="dot")`. A helper that runs the program for some of
its callers only calls `require` at that point.
"""

import shutil

import pytest

PURPOSES = {
    "c++": "it compiles kernels in C++",
    "dot": "it comes with Graphviz, and renders drawings",
    "g++": "it compiles CUDA sources for the host",
    "nvcc": "it comes with the CUDA toolkit, and compiles CUDA sources",
}


def require(program):
    __tracebackhide__ = True  # the skip is then reported at the test
    reason = f"{program} is not on the PATH; {PURPOSES[program]}"
    if not shutil.which(program):
        pytest.skip(reason)
