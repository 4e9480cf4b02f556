"""Kernels that are numba loops, called on ndarrays."""

import math
import pickle
import runpy
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import opforge as of
from declaring import raises
from opforge.errors import CompileError
from opforge.native.numba import ranks
from opforge.native.signature import Signature


def declare(x="T[n]", y="T[n]"):
    op = of.register_op("Loop", registry=of.Registry()).attr("T: type")
    return op.input(f"x: {x}").output(f"y: {y}")


def op_of(loop, *patterns):
    op = declare(*patterns)
    op.kernel(loop, library="numba")
    return op


def twice(x, y):
    for i in range(x.size):
        y.flat[i] = 2 * x.flat[i]


def test_the_example_scans_and_passes_its_checks():
    scan = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "scan_numba.py"))["Scan"]
    decay, x = np.array([1, 0.5, 0.5]), np.array([[4.0, 0, 0], [1, 1, 1]])
    assert scan(decay, x, start=1).tolist() == [[5, 2.5, 1.25], [2, 2, 2]]
    assert of.grad(lambda d: of.ops.sum(scan(d, x), [0, 1]))(decay).tolist() == [0, 7.5, 3.5]
    assert "passed" in str(of.check_op(scan))


def test_arrays_arrive_in_their_own_shapes():
    def row_sums(x, y):
        rows, sums = x.reshape(-1, x.shape[-1]), y.ravel()
        for i in range(len(rows)):
            sums[i] = rows[i].sum() + 100 * x.ndim

    op = op_of(row_sums, "T[..., n]", "T[...]")
    for shape in [(3,), (2, 3), (0, 3), (2, 1, 2, 1, 2, 3)]:
        x = np.arange(math.prod(shape)).reshape(shape[::-1]).T
        np.testing.assert_array_equal(op(x), x.sum(-1) + 100 * x.ndim)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.complex64])
def test_a_type_attr_is_a_cast(dtype):
    def ones(x, y, *, T, value=1):
        for i in range(len(x)):
            y[i] = x[i] * T(value)

    x = np.array([0, 1, 3], dtype)
    np.testing.assert_array_equal(op_of(ones)(x), x, strict=True)


def test_it_gets_every_kind_of_attr():
    op = of.register_op("Attrs", registry=of.Registry()).output("y: double[9]")
    for attr in ("unused: int = 0", "i: int", "f: float", "b: bool", "s: string"):
        op.attr(attr)
    for attr in ("ints: list(int)", "reals: list(float)", "most: int = None", "tag: string = None"):
        op.attr(attr)

    @op.kernel(library="numba")
    def show(y, *, s, i, f, b, ints, reals, most, tag):
        y[0], y[1], y[2], y[3], y[4] = i, f, b, len(s), s == "né€😀\udcff"
        y[5], y[6] = ints.sum(), len(reals)
        y[7], y[8] = -1 if most is None else most, -1 if tag is None else tag == "a"

    found = op(i=-3, f=0.1, b=True, s="né€😀\udcff", ints=[1, 2], reals=[0.5], most=0, tag="a")
    assert found.tolist() == [-3, 0.1, 1, 5, 1, 3, 1, 0, 1]
    found = op(i=0, f=1, b=False, s="", ints=[], reals=[])
    assert found.tolist() == [0, 1, 0, 0, 0, 0, 0, -1, -1]


def test_optional_inputs_several_outputs_residuals_and_both_derivatives():
    op = (
        of.register_op("Exp", registry=of.Registry())
        .input("x: double[n]")
        .input("shift: double[n]?")
        .input("steps: int32[n]")
        .output("y: double[n]")
        .output("next: int32[n]")
        .residual("slope: double[n]")
        .saves()
    )

    @op.kernel(library="numba")
    def forward(x, shift, steps, y, next, slope):
        for i in range(len(x)):
            y[i] = slope[i] = math.exp(x[i])
            next[i] = steps[i] + 1
            if shift is not None:
                y[i] += shift[i]

    @op.gradient_kernel(library="numba")
    def backward(slope, d_y, d_next, d_x, d_shift):
        for i in range(len(slope)):
            d_x[i] = slope[i] * d_y[i]
            if d_shift is not None:
                d_shift[i] = d_y[i]

    @op.jvp_kernel(library="numba")
    def tangent(slope, d_x, d_shift, d_steps, d_y):
        for i in range(len(slope)):
            d_y[i] = slope[i] * d_x[i] + (0 if d_shift is None else d_shift[i])

    x, steps = np.array([0.0, 1.0]), np.int32([1, 2])
    for shift in (None, np.ones(2)):
        y, following = op(x, shift, steps)
        np.testing.assert_allclose(y, np.exp(x) + (shift is not None))
        assert following.tolist() == [2, 3]
    assert "passed" in str(of.check_op(op))

    ones, outline = np.ones(2), np.ones((2, 0))
    values = outline, None, np.int32(outline), outline, np.int32(outline), ones, ones, steps
    *_, cleared = op.gradient_op(*values, needs_gradient=[True, False])
    assert cleared.tolist() == [0, 0]


def test_it_writes_to_a_ref_and_to_no_other_input():
    def count(x, y):
        x[0] += 1
        y[:] = 0

    with raises(CompileError, "readonly array"):
        op_of(count)(np.zeros(2))
    state = np.zeros(4)
    op_of(count, "Ref(T[n])")(state[1::2])
    assert state.tolist() == [0, 1, 0, 0]


def test_an_exception_keeps_its_text_and_division_follows_numpy():
    def invert(x, y):
        if x[0] == 1:
            raise ValueError('no "one" \\ née')
        if x[0] == 2:
            raise ValueError(f"{len(x)} are too few")
        if x[0] == 3:
            raise IndexError("odd", x[0])
        if x[0] == 4:
            raise ZeroDivisionError
        y[0] = 1 / x[0]

    op = op_of(invert)
    assert op([0.0]).tolist() == [math.inf]
    texts = ['no "one" \\ née', "1 are too few", "odd, ...", "ZeroDivisionError"]
    for value, text in enumerate(texts, 1):
        with pytest.raises(of.KernelError) as caught:
            op([float(value)])
        assert str(caught.value).endswith(f": {text}")


def test_a_typing_error_shows_the_line_and_the_signature():
    def matrices_only(x, y):
        y[0, 0] = x[0, 0]

    op = op_of(matrices_only, "T[...]", "T[...]")
    assert op([[3.0]]).tolist() == [[3]]
    with pytest.raises(CompileError) as caught:
        op(np.float32([3]))
    expected = "def matrices_only(x: readonly array(float32, 1d, C), y: array(float32, 1d, C))"
    assert "y[0, 0] = x[0, 0]" in str(caught.value)
    assert str(caught.value).endswith(expected)
    with raises(CompileError, "returns a value"):
        op_of(lambda x, y: x)([1.0])


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        (lambda x: None, "must take 2 arguments (x, y)"),
        (lambda y, x: None, "passed in the order x, y"),
        (lambda x, y, *, eps: None, "'eps', which is not an attr"),
        (lambda *arrays: None, "must name each parameter"),
        (np.add, "a numba kernel is a Python function"),
    ],
)
def test_registration_checks_the_parameters(loop, message):
    with raises(of.RegistrationError, message):
        op_of(loop)


def test_it_is_passed_over_where_numba_cannot_serve(monkeypatch):
    def explained(x):
        op = op_of(twice)
        op.kernel(lambda x: 3 * x)
        assert op(x).tolist() == [3]
        return op.explain(x)

    assert "numba has no float16" in explained(np.float16([1]))
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert "NUMBA_DISABLE_JIT is set" in explained(np.ones(1))
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "numba is not installed" in explained(np.ones(1))


@numba.njit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@numba.njit("int64(int64)")
def truncated(n):
    return n


def test_the_loop_and_its_helpers_may_be_jitted_already():
    @numba.njit(parallel=True, fastmath=True)
    def factorials(x, y):
        for i in numba.prange(len(x)):
            y[i] = factorial(truncated(x[i]))

    assert op_of(factorials)([3.5, 4.0]).tolist() == [6, 24]


def entry_of(op, dtype="float64"):
    return op.kernels[0].implementation.entry({"T": of.as_dtype(dtype)})


def test_temporary_arrays_and_lists_need_only_the_c_library():
    def centre(x, y):
        copies = []
        for _ in range(100):
            copies.append(x - x.mean())
        y[:] = copies[-1]

    op = op_of(centre)
    assert op([1.0, 3.0]).tolist() == [-1, 1]
    assert b"malloc" in entry_of(op).object_file


TABLE = np.arange(200_000.0)


def distinct(x, y):
    y[0] = len(set(x))


def printed(x, y):
    print("size", len(x))
    y[0] = 1


def looked_up(x, y):
    y[0] = TABLE[int(x[0])]


@pytest.mark.parametrize(
    ("loop", "reason", "output"),
    [(distinct, "a set", ""), (printed, "print()", "size 1\n"), (looked_up, "global array", "")],
)
def test_what_cannot_stand_alone_runs_only_in_this_process(loop, reason, output, capsys):
    op = op_of(loop)
    assert (op([1.0]).tolist(), capsys.readouterr().out) == ([1], output)
    with raises(CompileError, f"{loop.__name__}() cannot run without Python", reason):
        _ = entry_of(op).object_file


def test_the_ranks_that_are_tried_follow_the_patterns():
    op = declare("T[..., n]", "T[...]").input("mask: T[..., n]?").input("w: T[n, 2]")
    cases = ranks.likely(Signature.of(op.op_def))
    assert cases[:4] == [(1, 1, 2, 0), (1, None, 2, 0), (2, 2, 2, 1), (2, None, 2, 1)]
    assert (1, 3, 2, 2) in cases
    assert len(cases) == ranks.MOST_CASES


def test_an_op_with_a_loop_is_pickled():
    op = op_of(twice)
    assert op([1.0]).tolist() == [2]
    copy = declare()
    copy.kernel(pickle.loads(pickle.dumps(op.kernels[0])).implementation.code)
    assert copy([2.0]).tolist() == [4]


def test_check_op_finds_a_write_past_the_end():
    def overrun(x, y):
        for i in range(len(x) + 1):
            y[i] = 0

    with raises(AssertionError, "wrote past the end of output y"):
        of.check_op(op_of(overrun, "double[n]", "double[n]"))


def test_one_batched_input_among_several_is_always_among_the_ranks():
    op = declare("T[..., d]", "T[..., d]")
    for name in "abc":
        op.input(f"{name}: T[..., d]")
    cases = ranks.likely(Signature.of(op.op_def))
    assert all((rank, 1, 1, 1, rank) in cases for rank in range(1, 6))


def test_a_loop_that_only_rebinds_its_output_is_refused():
    def double(x, y):
        y = x * 2  # noqa: F841

    with raises(of.RegistrationError, "Loop", "only assigns to the name y", "y[...] = result"):
        op_of(double)
