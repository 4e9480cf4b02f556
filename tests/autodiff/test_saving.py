"""What is kept for a derivative: `.saves` and `.residual`."""

import tracemalloc
import weakref

import numpy as np
import pytest

import derivative_ops
import opforge as of
from declaring import both_ways, declare, raises
from derivative_ops import cubic_op

ops = of.ops
X, W = np.float32([1, 2]), np.float32([3, 5])
either_rule = pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])


def on_a_tape(function, x):
    return of.grad(function)(x)


def in_a_graph(shape):
    def gradient(function, x):
        with of.Graph() as graph:
            source = of.placeholder("float32", shape)
            result = of.gradients(function(source), source)
        return of.Session(graph).run(result, {source: x})

    return gradient


everywhere = pytest.mark.parametrize(
    "gradient", [on_a_tape, in_a_graph([2]), in_a_graph([None]), in_a_graph(None)]
)


def doubling(decorator, rule):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).saves()
    op.kernel(lambda x: 2 * x)
    getattr(op, decorator)(rule)
    return op


@everywhere
@either_rule
@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda ctx, dy: dy * ctx.inputs[0], "x"),
        (lambda ctx, dy: ctx.outputs[0] * dy, "y"),
        (lambda ctx, dy: np.exp(ctx.inputs[0]), "x"),
        (lambda ctx, dy: np.concatenate([ctx.inputs[0]]), "x"),
        (lambda ctx, dy: ctx.inputs[0].astype(dy.dtype), "x"),
        (lambda ctx, dy: ctx.inputs[0][:], "x"),
        (lambda ctx, dy: ops.add_n([dy, ctx.inputs[0]]), "x"),
    ],
)
def test_the_data_of_an_unsaved_value_is_an_error(gradient, decorator, use, name):
    with raises(of.OpForgeError, "My", f"uses the data of '{name}'", ".saves("):
        gradient(doubling(decorator, use), X)


@everywhere
def test_its_dtype_and_shape_are_there_for_a_kernel(gradient):
    def rule(ctx, dy):
        (x,) = ctx.inputs
        assert (x.shape, x.ndim, x.size, len(x), x.dtype) == ((2,), 1, 2, 2, np.float32)
        return np.ones_like(x) + np.ones(x.shape, x.dtype)

    assert gradient(doubling("gradient_kernel", rule), X).tolist() == [2, 2]


@everywhere
def test_and_for_a_rule_made_of_ops(gradient):
    def rule(ctx, dy):
        (x,), (y,) = ctx.inputs, ctx.outputs
        assert (of.dtype_of(x), of.shape_of(x).rank in (1, None)) == ("float32", True)
        return ops.ones_like(y) + ops.reshape(dy, ops.shape(x))

    assert gradient(doubling("gradient", rule), X).tolist() == [2, 2]


def peak_of(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", ["tape", [100_000], [None]])
def test_a_chain_of_dropouts_keeps_only_its_masks(shape):
    op, x = derivative_ops.dropout(), np.ones(100_000, np.float32)

    def chain(x):
        for _ in range(40):
            x = op(x)
        return x

    if shape == "tape":
        peak = peak_of(lambda: of.grad(chain)(x))
    else:
        with of.Graph() as graph:
            source = of.placeholder("float32", shape)
            gradient = of.gradients(chain(source), source)
        session = of.Session(graph)
        peak = peak_of(lambda: session.run(gradient, {source: x}))
    assert peak < 40 * x.size + 10 * x.nbytes


@both_ways
def test_callers_do_not_see_residuals(call):
    assert call(cubic_op(residual="float[n]"), X, W).tolist() == [3, 40]
    op = declare(inputs=["x: float"], outputs=["a: float", "b: float"]).residual("r: int32[]")
    op.shape_fn(lambda x: (x, x))

    @op.kernel
    class Kernel(of.OpKernel):
        def compute(self, ctx):
            for name, value in {"a": ctx.input(0), "b": -ctx.input(0), "r": np.int32(1)}.items():
                ctx.set_output(name, value)

    assert call(op, X)._fields == ("a", "b")


@pytest.mark.parametrize(
    ("residual", "result", "message"),
    [
        ("float[n]", lambda x: x, "returned 1 value, but the op has 2 outputs (y, r)"),
        ("float[n]", lambda x: (x, x[:1]), "shape [1] for output r, which must be [2]"),
        ("resource", lambda x: (x, x), "a residual of type resource or variant is a Handle"),
    ],
)
def test_residuals_are_checked(residual, result, message):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).residual(f"r: {residual}")
    op.kernel(result)
    with raises(of.KernelError, message):
        op(X)


@everywhere
@either_rule
def test_a_residual_may_be_a_handle(gradient, decorator):
    op = cubic_op(decorator, residual="resource")
    assert not op.op_def.is_stateful
    assert gradient(lambda x: op(x, W), X).tolist() == [9, 60]


def test_that_handle_is_freed_with_the_tape():
    op, made = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]), []

    @op.residual("r: variant").kernel
    def forward(x):
        made.append(weakref.ref(handle := of.Handle(2)))
        return 2 * x, handle

    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0].value)
    op(X)
    assert of.grad(op)(X).tolist() == [2, 2]
    assert [handle() for handle in made] == [None, None]


def test_a_context_still_unpacks_into_four():
    def rule(ctx, dy):
        _, _, _, (needs,) = ctx
        assert (needs, ctx.residuals) == (True, ())
        return dy * 2

    assert of.grad(doubling("gradient", rule))(X).tolist() == [2, 2]
