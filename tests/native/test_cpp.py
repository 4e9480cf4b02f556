"""What a kernel in C++ gets, and what its callers get."""

import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opforge as of
from bridged_ops import normal, rms
from cpp_ops import cpp, echo, grow, misbehave
from declaring import both_ways, declare, raises
from opforge.testing.memory import LAYOUTS

pytestmark = pytest.mark.needs(program="c++")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def twice():
    op = declare(attrs=["T: type"], inputs=["x: T[...]"], outputs=["y: T[...]"])
    op.kernel(cpp("twice"))
    return op


def test_the_examples(capfd):
    runpy.run_path(str(EXAMPLES / "my_op_cpp.py"), run_name="__main__")
    assert capfd.readouterr().out.splitlines() == ["my op!", "5, 4", "my op!", "6, 4"]
    op = runpy.run_path(str(EXAMPLES / "rms_norm_cpp.py"), run_name="__main__")["RmsNorm"]
    x, w = normal(2, 3, 4), normal(4)
    assert_allclose(op(x, w, eps=0.5), rms(x, w, 0.5), rtol=1e-5)


@both_ways
@pytest.mark.parametrize("dtype", ["float32", "uint8", "complex128"])
def test_any_shape_and_layout(call, twice, dtype):
    x = np.arange(12).astype(dtype).reshape(3, 4)
    unaligned = np.frombuffer(b"." + x.tobytes(), dtype, offset=1)
    views = [lay_out(x, 1) for lay_out in LAYOUTS.values()]
    for array in x, x[:0], x[1, 1, ...], np.broadcast_to(x[0], (2, 4)), unaligned, *views:
        assert_array_equal(call(twice, array), array + array, strict=True)


def test_an_array_of_the_other_byte_order(twice):
    assert twice(np.array([1.5, 2], ">f4")).tolist() == [3, 4]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@np.errstate(all="ignore")
def test_the_16_bit_floats_convert_as_numpys_do(dtype):
    op = declare(attrs=["T: type", "U: type"], inputs=["x: T[n]"], outputs=["y: U[n]"])
    op.kernel(cpp("convert"))
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    ties = (wide[:-1] / 2 + wide[1:] / 2).view(np.uint32)
    random = np.random.default_rng(0).integers(2**32, size=10**5, dtype=np.uint32)
    floats = np.concatenate([ties - 1, ties, ties + 1, random]).view(np.float32)
    for x, to in (every, np.float32), (floats, dtype):
        found, expected = (y.astype(np.float32) for y in (op(x, U=to), x.astype(to)))
        assert_array_equal(found, expected)
        assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_16_bit_floats_have_numeric_limits(dtype):
    op, x = declare(attrs=["T: type"], outputs=["y: T[7]"]), ml_dtypes.finfo(dtype)
    op.kernel(cpp("limits"))
    expected = [x.min, x.max, x.tiny, x.smallest_subnormal, x.eps, np.inf, np.nan]
    assert_array_equal(np.asarray(op(T=dtype)).astype(float), list(map(float, expected)))


def test_a_kernel_broadcasts_with_index_for():
    op = declare(inputs=["a: double[...]", "b: double[...]"], outputs=["y: double[...]"])
    op.saves("a", "b").kernel(cpp("times"))
    op.gradient_kernel(cpp("times_gradient"))
    a, b = normal(2, 1, 4, dtype=float), normal(3, 1, dtype=float)
    assert_allclose(op(a, b), a * b)
    assert_allclose(of.grad(lambda b: op(a, b))(b), np.full((3, 1), a.sum()))
    of.check_op(op, reference=np.multiply)


@both_ways
def test_every_plain_kind_of_attr(call):
    op, plain = (
        echo(),
        {"i": -(2**40), "f": 0.1, "b": True, "s": "é\0", "ints": [], "floats": [2.5]},
    )
    assert call(op, **plain).tolist() == [-(2**40), 0.1, 1, 3, -1, 2.5, -1, -1, -1, -1, -1]
    optional = {"oi": 0, "of": 0.25, "ob": False, "os": "", "ois": [], "ints": [1, 2], "i": 5}
    assert call(op, **plain | optional).tolist() == [5, 0.1, 1, 3, 2, 2.5, 0, 0.25, 0, 0, 0]


@pytest.mark.parametrize("bias", [None, normal(3, seed=1, dtype=float)])
def test_outputs_residuals_and_an_optional_input_with_their_derivatives(bias):
    op, x = grow(), normal(3, dtype=float)
    y, total = op(x, 2, bias)
    expected = 2 * np.exp(x) + (0 if bias is None else bias)
    assert_allclose([*y, total], [*expected, expected.sum()])
    assert_allclose(of.grad(lambda x: op(x, 2, bias).total)(x), 2 * np.exp(x))
    assert_allclose(of.jvp(lambda x: op(x, 2, bias).y, [x], [x])[1], 2 * np.exp(x) * x)


def test_check_op_passes_on_all_three_kernels():
    assert "was not run" not in str(of.check_op(grow()))


def test_a_gradient_kernel_is_shielded_from_shapes_that_do_not_fit():
    x, k, none, one = np.ones(3), np.int32(2), np.ones((3, 0)), np.ones(())
    op, needs = grow().gradient_op, [True, False]
    dx, dk, _ = op(none, k, None, none, none[0], x, x, one, needs)
    assert (dx.tolist(), dk.tolist()) == ([4, 4, 4], 0)
    with raises(of.OpForgeError, "input d_y has shape [2], but must be [3]"):
        op(none, k, None, none, none[0], x, x[:2], one, needs)
    with raises(of.OpForgeError, "input output_e has shape [2], but must be [3]"):
        op(none, k, None, none, none[0], x[:2], x, one, needs)


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("throw", "no such élève: 100%s"),
        ("throw an int", "no std::exception"),
        ("ask for an axis", "no such axis"),
    ],
)
def test_an_exception_is_a_kernel_error(how, text):
    with raises(of.KernelError, "Misbehave: kernel misbehave at", text):
        misbehave(how)(np.ones(2, np.float32))


@pytest.mark.parametrize(
    ("how", "finding"),
    [
        ("overrun", "wrote past the end of output y"),
        ("underrun", "wrote before the start of output y"),
        ("write to x", "wrote to input x"),
        ("skip", "uninitialised memory"),
        ("differ", "disagrees with"),
    ],
)
def test_check_op_finds_a_fault(how, finding):
    op = misbehave(how)
    op.kernel(lambda x: x * 2)
    with raises(AssertionError, finding):
        of.check_op(op)


def test_a_ref_is_written_to_whatever_its_layout():
    op, total = declare(inputs=["total: Ref(float[n])", "x: float[n]"]), np.zeros(4, np.float32)
    op.kernel(cpp("accumulate"))
    op(total[::2], [1, 2])
    op(total, [1, 1, 1, 1])
    assert total.tolist() == [2, 1, 3, 1]


def test_a_shape_function_may_give_the_shape_and_no_rule_is_refused():
    def doubling(rule):
        op = declare(attrs=["T: type"], inputs=["x: T"], outputs=["y: T"])
        (op.shape_fn(rule) if rule else op).kernel(cpp("twice"))
        return op(np.ones((2, 2), np.float32))

    assert doubling(lambda x: [x.size]).tolist() == [2] * 4
    with raises(of.OpForgeError, "needs the shape of output y", "pattern or a shape function"):
        doubling(None)


def test_the_gil_is_released():
    op = declare(outputs=["met: bool[]"]).stateful()
    op.kernel(cpp("meet"))
    op.kernels[0].implementation.entry({}).address  # noqa: B018
    with ThreadPoolExecutor(2) as pool:
        assert [bool(met) for met in pool.map(lambda _: op(), range(2))] == [True, True]


def test_it_comes_before_numpy_except_for_a_dtype_that_it_lacks():
    op = declare(attrs=["T: type"], inputs=["x: T[...]"], outputs=["y: T[...]"])
    op.kernel(cpp("twice"))
    op.kernel(lambda x: x.copy(), T=["float", "string"])
    assert op(np.float32([1])).tolist() == [2]
    assert op(np.array(["a"], object)).tolist() == ["a"]
    assert "compiled code has no string" in op.explain(np.array(["a"], object))


def test_an_op_is_pickled_with_its_compiled_kernels():
    op = grow()
    op([1.0], 1)
    program = """if True:
        import pickle, sys, numpy as np, opforge as of
        op = pickle.load(sys.stdin.buffer)
        print(of.grad(lambda x: op(x, 3).total)(np.zeros(1)))"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(op))
        == b"[3.]\n"
    )
