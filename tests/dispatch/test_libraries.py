"""The options `library`, `fills_outputs` and `contiguous`, as far as they need no framework."""

import pickle
import sys

import array_api_strict
import cloudpickle
import ml_dtypes
import numpy as np
import pytest

import opforge as of
from array_api_ops import bare_pointwise, pointwise, rms_norm
from declaring import both_ways, declare, raises
from opforge.data import frameworks
from opforge.dispatch.selection import Demand
from strict_device import back, there

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def named(name):
    def kernel(x):
        raise AssertionError("choosing a kernel must not run it")

    kernel.__name__ = name
    return kernel


def chosen(kernels, framework="numpy", device="cpu", **demand):
    op = bare_pointwise()
    for name, options in kernels.items():
        op.kernel(named(name), **options)
    binding = op.binder.bind((of.as_dtype("float"),), (None,), {})
    return op.choose(binding, Demand(framework, device, **demand)).name


@pytest.fixture
def _all_installed(monkeypatch):
    monkeypatch.setattr(frameworks, "is_installed", lambda name: True)


EACH = {name: {"library": name} for name in ("tensorflow", "jax", "torch", "array_api", "numpy")}


@pytest.mark.usefixtures("_all_installed")
class TestSelection:
    @pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "tensorflow"])
    def test_the_callers_own_library_wins(self, framework):
        assert chosen(EACH, framework) == framework

    @pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "tensorflow"])
    def test_then_the_array_api(self, framework):
        assert chosen({k: v for k, v in EACH.items() if k != framework}, framework) == "array_api"

    def test_a_narrower_constraint_does_not_outweigh_the_library(self):
        assert chosen({"np": {"T": "float"}, "xp": {"library": "array_api"}}, "jax") == "xp"

    def test_but_decides_among_the_other_libraries(self):
        assert chosen({"np": {}, "pt": {"library": "torch", "T": "float"}}, "jax") == "pt"
        assert chosen({"pt": {"library": "torch"}, "np": {}}, "jax") == "np"

    def test_priority_outweighs_the_library(self):
        assert chosen({**EACH, "first": {"priority": 1}}, "torch") == "first"

    def test_a_kernel_that_names_a_device_serves_only_that_one_and_wins_there(self):
        kernels = {"any": {"library": "torch"}, "gpu": {"library": "torch", "device": "cuda"}}
        assert (chosen(kernels, "torch"), chosen(kernels, "torch", "cuda")) == ("any", "gpu")

    def test_a_devices_own_kernel_wins_for_its_arrays(self):
        kernels = {"xp": {"library": "array_api"}, "raw": {"device": "cuda"}}
        assert (chosen(kernels, "numpy", "cuda"), chosen(kernels, "torch", "cuda")) == ("raw", "xp")

    def test_other_devices_cannot_reach_a_framework(self):
        with raises(of.DispatchError, "the data cannot reach PyTorch"):
            chosen({"pt": {"library": "torch"}}, device="strict")

    @pytest.mark.parametrize(("framework", "winner"), [("torch", "array_api"), ("jax", "jax")])
    def test_what_is_deployable(self, framework, winner):
        assert chosen({**EACH, "first": {"priority": 1}}, framework, deployable=True) == winner


def test_a_framework_that_is_not_installed_is_passed_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    op = bare_pointwise()
    op.kernel(named("in_torch"), library="torch", priority=1)
    with raises(of.DispatchError, "library torch", "torch is not installed"):
        op(X)
    op.kernel(lambda x: -x)
    np.testing.assert_array_equal(op(X), -X)
    assert any("library torch, was not run" in note for note in of.check_op(op).notes)


@both_ways
def test_an_array_api_kernel_runs_on_ndarrays(call):
    expected = X * 2 / np.sqrt(np.mean(X * X, -1, keepdims=True) + 0.5)
    np.testing.assert_allclose(call(rms_norm(), X, np.float32([2, 2, 2]), eps=0.5), expected, 1e-6)


def test_it_gets_the_arrays_and_namespace_of_any_device():
    def kernel(x, *, xp, T):
        assert xp is array_api_strict
        return xp.ones(x.shape, dtype=T) - x

    np.testing.assert_array_equal(back(pointwise(kernel)(there(X))), 1 - X)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        (lambda x, xp: xp.sum(x, axis=0), 4096),
        (lambda x, xp: xp.sum(x, axis=0, dtype=x.dtype), 4096),
        (lambda x, xp: xp.mean(x, axis=0), 1),
        (lambda x, xp: xp.var(x, axis=0), 0),
        (lambda x, xp: xp.cumulative_sum(x, axis=0)[-1, :], 4096),
        (lambda x, xp: xp.matmul(x[:, 0], x), 4096),
        (lambda x, xp: xp.vecdot(x, x, axis=0), 4096),
    ],
)
def test_floats_of_16_bits_are_rounded_once(dtype, reduce, expected):
    op = declare(attrs=["T: type"], inputs=["x: T[n, d]"], outputs=["y: T[d]"])
    op.kernel(reduce, library="array_api")
    assert op(np.ones((4096, 2), dtype)).tolist() == [expected] * 2


def test_it_cannot_write_to_an_ndarray():
    with raises(of.KernelError, "read-only"):
        pointwise(lambda x: x.__iadd__(1))(X)


def test_explain_names_the_winner_and_why_the_others_lost():
    op = bare_pointwise("k: int = 0")
    op.kernel(named("general"))
    op.kernel(named("portable"), library="array_api")
    op.kernel(named("doubles"), T="double")
    op.kernel(named("special"), k=3)
    op.kernel(named("tuned"), label="fast")
    op.decomposition(named("in_ops"))
    heading, *rows = op.explain(X, 3).splitlines()
    assert heading == "My for device cpu with T=float, k=3 runs the kernel special"
    assert [row.split("   ")[-1].strip() for row in rows] == [
        "general: a wider constraint",
        "portable: a less suitable library",
        "doubles: T does not match",
        "special: runs",
        "tuned: another label",
        "in_ops: a kernel fits",
    ]
    assert "runs the kernel portable" in op.explain(there(X))
    assert "runs the kernel tuned" in op.using("fast").explain(x=X)
    with of.Graph() as graph:
        assert "runs the kernel doubles" in op.explain(of.placeholder("double"))
    assert len(graph.nodes) == 1


def test_explain_validates_the_call_and_tells_when_nothing_fits():
    op = bare_pointwise("k: int >= 0 = 0")
    assert "has no kernel for device cpu" in op.explain(X)
    with raises(of.ValidationError, "My", "attr k is -1"):
        op.explain(X, k=-1)
    with raises(of.ValidationError, "My", "'kk'"):
        op.explain(X, kk=1)


@pytest.mark.parametrize("option", ["library", "fills_outputs", "contiguous"])
def test_an_option_yields_to_an_attr_of_its_name(option):
    op = bare_pointwise(f"{option}: bool = false")
    op.kernel(lambda x: x + 1)
    op.kernel(lambda x: x + 2, **{option: True})
    assert (op(1.0).item(), op(1.0, True).item()) == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"library": "pytorch"}, "unknown library 'pytorch'. Did you mean 'torch'?"),
        ({"library": "array-api"}, "Did you mean 'array_api'?"),
        ({"library": "cupy"}, "device='cuda'"),
        ({"library": "jax", "fills_outputs": True}, "cannot have fills_outputs"),
        ({"fills_outputs": True}, "must take 2 arguments (x, y)"),
    ],
)
def test_options_that_cannot_work(options, message):
    with raises(of.RegistrationError, message):
        bare_pointwise().kernel(lambda x: x, **options)


def test_only_an_array_api_kernel_gets_xp():
    with raises(of.RegistrationError, "'xp', which is not an attr", "library='array_api'"):
        bare_pointwise().kernel(lambda x, *, xp: x)


def halves():
    return declare(
        attrs=["scale: float = 1"],
        inputs=["x: float[n]", "index: int32[]"],
        outputs=["y: float[n // 2]", "total: float[]"],
    )


@both_ways
def test_fills_outputs(call):
    op = halves().residual("count: int64[]")

    @op.kernel(fills_outputs=True)
    def fill(x, index, y, total, count, *, scale):
        y[...], total[...], count[...] = x[: len(y)] * scale, x.sum(), len(x)

    y, total = call(op, np.float32([1, 2, 3, 4, 5]), 0, scale=2)
    assert (y.tolist(), total.tolist()) == ([2, 4], 15)


def test_fills_outputs_refuses_a_new_result_and_an_unknown_shape():
    op = bare_pointwise()
    op.kernel(lambda x, y: x + 1, fills_outputs=True)
    with raises(of.KernelError, "fills_outputs, but returned a new array"):
        op(X)
    vague = declare(inputs=["x: float"], outputs=["y: float"])
    vague.kernel(lambda x, y: None, fills_outputs=True)
    with raises(of.KernelError, "needs the shape of output y"):
        vague(X)


def test_check_op_finds_an_output_that_is_left_unfilled():
    op = bare_pointwise()
    op.kernel(lambda x, y: np.copyto(y, x, where=x > 0), fills_outputs=True)
    with raises(AssertionError, "uninitialised memory"):
        of.check_op(op)


def test_derivative_kernels_fill_an_array_for_each_arg_that_varies():
    op = declare(inputs=["x: float[n]", "k: int32[]", "b: float[n]?"], outputs=["y: float[n]"])
    op.kernel(lambda x, k, b: x * np.float32(k) + (0 if b is None else b))

    @op.gradient_kernel(fills_outputs=True)
    def backward(ctx, dy, dx, db):
        dx[...] = dy * ctx.inputs[1]
        if db is not None:
            db[...] = dy

    @op.jvp_kernel(fills_outputs=True)
    def forward(ctx, dx, dk, db, dy):
        dy[...] = dx * ctx.inputs[1] + (0 if db is None else db)

    assert of.grad(op)(X[0], 3).tolist() == [3, 3, 3]
    assert of.check_op(op).ok
    assert of.grad(pickle.loads(cloudpickle.dumps(op)), 2)(X[0], 3, X[1]).tolist() == [1, 1, 1]


def test_contiguous_copies_only_where_it_must():
    seen = []
    op = bare_pointwise()
    op.kernel(lambda x: seen.append(x) or x, contiguous=True)
    for x in X, X.T, X[:, ::-1], X[0, 0, ...]:
        np.testing.assert_array_equal(op(x), x, strict=True)
    assert all(x.flags.c_contiguous for x in seen)
    assert [np.shares_memory(x, X) for x in seen] == [True, False, False, True]


def test_a_write_to_a_contiguous_copy_reaches_the_ref():
    op = declare(inputs=["x: Ref(float)"])
    op.kernel(lambda x: x.ravel().fill(7), contiguous=True)
    x = np.zeros((2, 4), np.float32)
    op(x[:, ::2])
    assert x.tolist() == [[7, 0, 7, 0]] * 2
