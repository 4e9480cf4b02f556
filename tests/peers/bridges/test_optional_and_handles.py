"""Optional inputs in each framework and under its transforms, against its own arithmetic."""

import dask.array
import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose

import opforge as of
from bridged_ops import normal
from declaring import declare, raises
from framework_modes import MODES, torch_compile
from opforge.bridges import to_torch

X, W = normal(3, 4), normal(4)
GRADIENTS = ["gradient", "gradient_kernel", "decomposition"]
CALLS = {
    "none": lambda f, x, w: f(x * w),
    "gap": lambda f, x, w: f(x, None, None, w, power=3),
    "list": lambda f, x, w: f(x, extra=[w, w * w]),
    "all": lambda f, x, w: f(x, w, [w], w * w, 2),
}


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def formula(x, scale=None, extra=None, shift=None, power=None):
    y = x * x * (1 if scale is None else scale) * (power or 1)
    for term in [*(extra or []), shift]:
        y = y if term is None else y + term
    return y


def mix(gradient="gradient_kernel"):
    op = declare(
        name="Mix",
        attrs=["T: {float, double}", "U: {float, double}", "N: int", "power: int >= 1 = None"],
        inputs=["x: T[..., d]", "scale: T[d]?", "extra: N * T[d]?", "shift: U[d]?"],
        outputs=["y: T[..., d]"],
    ).batched()

    def backward(ctx, dy, *, power):
        x, scale, extra, shift = ctx.inputs
        rows, factor = list(range(of.shape_of(x).rank - 1)), power or 1
        total = of.ops.sum(dy, np.int32(rows))
        return (
            dy * x * (1 if scale is None else scale) * (2 * factor),
            None if scale is None else of.ops.sum(dy * x * x, np.int32(rows)) * factor,
            extra and [total] * len(extra),
            None if shift is None else total,
        )

    if gradient == "decomposition":
        op.decomposition(formula)
    else:
        op.kernel(formula)
        getattr(op, gradient)(backward)
    return op


def assert_close(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("gradient", GRADIENTS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_values_and_gradients(mode, gradient, call):
    op = mix(gradient)
    for run in (mode.run, mode.gradients):
        found = run(lambda x, w: call(op, x, w), X, W)
        assert_close(found, run(lambda x, w: call(formula, x, w), X, W))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_second_derivatives(mode, call):
    op = mix("gradient")
    found = mode.second_derivative(lambda x: call(op, x, x[0]), X)
    assert_allclose(found, mode.second_derivative(lambda x: call(formula, x, x[0]), X), rtol=1e-4)


def per_row_gradients_in_torch(f):
    gradient = torch.func.grad(lambda x, w: f(x, w).sum(), (0, 1))
    return torch.vmap(gradient, (0, None))(torch.tensor(X), torch.tensor(W))


def jacobian_in_tensorflow(f):
    x, w = tf.constant(X), tf.Variable(W)
    with tf.GradientTape() as tape:
        y = tf.function(f)(x, w)
    return tape.jacobian(y, w)


TRANSFORMS = {
    "torch.vmap": lambda f: torch.vmap(f)(torch.tensor(X), torch.tensor(X)),
    "torch.vmap of grad": per_row_gradients_in_torch,
    "jax.vmap": lambda f: jax.vmap(f)(X, X),
    "jax.vmap of grad": lambda f: jax.vmap(jax.grad(lambda *a: f(*a).sum(), (0, 1)), (0, None))(
        X, W
    ),
    "tf.vectorized_map": lambda f: tf.vectorized_map(
        lambda x: f(x, tf.constant(W)), tf.constant(X)
    ),
    "tf jacobian": jacobian_in_tensorflow,
    "dask": lambda f: f(dask.array.from_array(X, (1, 4)), W).compute(scheduler="sync"),
}
FORWARD = {
    "torch": lambda f: torch.func.jacfwd(f, (0, 1))(torch.tensor(X), torch.tensor(W)),
    "jax": lambda f: jax.jacfwd(f, (0, 1))(X, W),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("transform", "gradient"),
    [*((x, "gradient_kernel") for x in TRANSFORMS), *((x, "gradient") for x in FORWARD)],
)
def test_transforms(transform, gradient, call):
    op, apply = mix(gradient), (TRANSFORMS | FORWARD)[transform]
    assert_close(apply(lambda x, w: call(op, x, w)), apply(lambda x, w: call(formula, x, w)))


def test_the_schema():
    native, x = to_torch(mix()), torch.tensor(X, requires_grad=True)
    assert str(native.overload._schema).partition("(")[2] == (
        "Tensor x, Tensor? scale, Tensor?[] extra, Tensor? shift=None, SymInt? power=None, "
        "ScalarType? U=None, SymInt? N=None) -> Tensor"
    )
    torch.library.opcheck(native, (x, None, [None]))
    torch.library.opcheck(native, (x, None, [torch.tensor(W)], torch.tensor(W)))


def test_autograd_sees_a_call_whose_only_tensors_are_in_an_optional_list():
    op = declare(attrs=["N: int"], inputs=["xs: N * float[]?"], outputs=["y: float[]"])
    op.kernel(lambda xs: np.float32(sum(xs or [])))
    op.gradient_kernel(lambda ctx, dy: [dy] * ctx.attrs["N"])
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(op([x, x]), x)[0] == 2
    assert to_torch(op)() == 0


def test_inductor_and_export(tmp_path):
    op = mix()

    class Model(torch.nn.Module):
        def forward(self, x, w):
            return CALLS["gap"](op, x, w)

    x, w = torch.tensor(X, requires_grad=True), torch.tensor(W, requires_grad=True)
    expected = CALLS["gap"](formula, x, w)
    torch.export.save(torch.export.export(Model(), (x, w)), tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for model in (loaded, torch_compile(Model(), backend="inductor")):
        y = model(x, w)
        torch.testing.assert_close(y, expected)
        gradients = [torch.autograd.grad(z.sum(), (x, w), retain_graph=True) for z in (y, expected)]
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("compiler", [lambda f: f, torch_compile])
def test_an_optional_ref(compiler):
    op = declare(inputs=["x: float[n]", "total: Ref(float[n])?"], outputs=["y: float[n]"])
    op.kernel(lambda x, total: -x if total is None else np.add(total, x, out=total))
    total, x = torch.ones(4), torch.tensor(W)
    assert_close(compiler(lambda x, total: (op(x), op(x, total)))(x, total), (-W, W + 1))
    assert_close(total, W + 1)


@pytest.mark.parametrize("name", ["torch", "jax", "jax.jit", "tensorflow", "tf.function"])
def test_a_framework_refuses_a_handle(name):
    takes = declare(inputs=["table: resource", "x: float[n]"], outputs=["y: float[n]"])
    gives = declare(inputs=["x: float[n]"], outputs=["state: variant"])
    with raises(Exception, "My: input table is a Handle, of type resource, which cannot be mixed"):
        MODES[name].run(lambda x: takes(of.Handle({}), x), W)
    with raises(Exception, "My: output state is a Handle, of type variant, which cannot be mixed"):
        MODES[name].run(lambda x: gives(x), W)
