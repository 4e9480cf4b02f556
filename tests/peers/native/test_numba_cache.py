"""A loop's machine code is kept on disk, and is never stale."""

from collections import namedtuple
from types import ModuleType

import cloudpickle
import numba
import numpy as np
import pytest

import opforge as of
from declaring import raises
from fresh_python import python
from opforge.errors import CompileError
from opforge.native.numba.snapshot import Snapshot

CELL = """
@op.kernel(library="numba")
def loop(x, y):
    y[0] = helper(x[0])
"""


def declare():
    return (
        of.register_op("Loop", registry=of.Registry()).input("x: double[1]").output("y: double[1]")
    )


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


def test_running_a_cell_again_takes_effect():
    op = declare()
    notebook = {"op": op, "numba": numba, "__name__": "notebook"}
    exec(CELL, notebook)
    with raises(CompileError, "'helper'"):
        op([1.0])
    exec("scale = 2\n@numba.njit\ndef helper(x): return scale * x", notebook)
    assert (op([1.0]).tolist(), notebook["helper"](1.0)) == ([2], 2)
    exec("scale = 3" + CELL, notebook)  # the helper itself is compiled for 2 by now
    assert op([1.0]).tolist() == [3]


def module_with(**members):
    module = ModuleType("settings")
    vars(module).update(members)
    return module


def test_the_digest_covers_all_that_a_loop_refers_to():
    def closing_over(value):
        return lambda: value.k

    def values():
        table, pair = np.zeros(5000), namedtuple("Pair", "a b")
        table[2500] = 1
        plain = [1, 1.0, True, 0.0, -0.0, "1", (1, 2), pair(1, 2), np.float32(1), np.int32(1)]
        plain += [np.zeros(5000), table, table.reshape(2, -1), np.sin, np.cos, numba.float32]
        helpers = [numba.njit(x) for x in (lambda: 1, lambda: 2, lambda k=1: k, lambda k=2: k)]
        helpers += [numba.njit(fastmath=True)(lambda: 1), numba.njit(closing_over(1))]
        return [*plain, *helpers, module_with(k=1), module_with(k=2)]

    first, second = ([Snapshot(closing_over(x)).digest for x in values()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)
    unknown = closing_over(object())
    assert Snapshot(unknown).digest != Snapshot(unknown).digest


def test_another_process_needs_no_compiler_and_then_no_numba(tmp_path):
    op, scale = declare(), 4

    @op.kernel(library="numba")
    def loop(x, y):
        y[0] = scale * np.sqrt(x[0])

    (path := tmp_path / "op").write_bytes(cloudpickle.dumps(op))
    code = f"""import sys, pickle, opforge
op = pickle.loads(open({str(path)!r}, "rb").read())
print("llvmlite" in sys.modules, op([4.0]).tolist(), "numba" in sys.modules)"""
    assert python("-c", code, CXX="/nowhere") == "False [8.0] True"
    assert python("-c", code, CXX="/nowhere") == "False [8.0] False"
