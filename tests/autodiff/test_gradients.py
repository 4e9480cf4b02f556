"""Each case runs eagerly and in a graph, which share their rules."""

import pickle

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, run_module, unary


def eager_gradients(function, *arrays):
    return of.grad(function, range(len(arrays)))(*arrays)


def graph_gradients(function, *arrays):
    with of.Graph() as graph:
        xs = [of.placeholder(array.dtype, [None] * array.ndim) for array in arrays]
        gradients = of.gradients(function(*xs), xs)
    return of.Session(graph).run(gradients, dict(zip(xs, arrays, strict=True)))


@pytest.fixture(params=[eager_gradients, graph_gradients])
def gradients(request):
    def as_lists(function, *data):
        return [g.tolist() for g in request.param(function, *(np.array(x, float) for x in data))]

    return as_lists


def product():
    op = declare(inputs=["a: double[...]", "b: double[...]"], outputs=["c: double[...]"])
    op.kernel(lambda a, b: a * b)
    return op


def test_fan_out_adds_up(gradients):
    assert gradients(lambda x: x * x * x + x, [2]) == [[13]]


@pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([[1], [2]], [3, 4, 5], [[[12], [12]], [3, 3, 3]]),
        (2, [3, 4], [7, [2, 2]]),
        (np.zeros((1, 0, 2)), [3, 4], [[[]], [0, 0]]),
    ],
)
def test_broadcasting_is_undone_for_the_author(gradients, decorator, a, b, expected):
    op = product()
    getattr(op, decorator)(lambda ctx, dy: (dy * ctx.inputs[1], dy * ctx.inputs[0]))
    assert gradients(op, a, b) == expected


@pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])
def test_lists_several_outputs_attrs_and_integer_inputs(gradients, decorator):
    op = declare(
        attrs=["N: int", "k: float = 3"],
        inputs=["xs: N * double", "n: int32"],
        outputs=["ys: N * double", "first: double", "count: int32"],
    )
    op.kernel(lambda xs, n, *, k: ([k * x for x in xs], xs[0], n))

    @getattr(op, decorator)
    def _(ctx, dys, d_first, d_count, *, k):
        assert ctx.needs_gradient == ([True, True], False)
        return [dys[0] * ctx.attrs["k"] + d_first, dys[1] * k], None

    def function(a, b):
        result = op([a, b], 1)
        return result.ys[1] + result.first

    assert gradients(function, 1, 1) == [1, 3]


def test_a_missing_gradient_names_the_op(gradients):
    with raises(of.OpForgeError, "Opaque has no gradient"):
        gradients(lambda x: unary(lambda x: x, name="Opaque")(x) + x, 1)


def test_a_gradient_is_needed_only_on_the_path(gradients):
    opaque = unary(lambda x: x)
    assert gradients(lambda x, unused: (opaque(x), x * opaque(np.array(2.0)))[1], 1, [1]) == [
        2,
        [0],
    ]


def test_marked_inputs_count_as_constants(gradients):
    op = declare(inputs=["a: double", "b: double"], outputs=["c: double"]).not_differentiable("b")
    op.kernel(lambda a, b: a * b)
    op.gradient(lambda ctx, dy: (dy * ctx.inputs[1], None))
    frozen = unary().not_differentiable()
    frozen.kernel(lambda x: x)
    assert gradients(lambda a, b: op(a, b) + frozen(a), 2, 3) == [3, 0]


@pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda ctx, dy: (dy, None), "None for input b"),
        (lambda ctx, dy: dy, "1 value, but the op has 2 inputs"),
        (lambda ctx, dy: (dy, np.float32([1])), "float32"),
        (lambda ctx, dy: (dy, np.ones(())), "[]"),
    ],
)
def test_a_wrong_rule_is_an_error(gradients, decorator, rule, message):
    op = product()
    getattr(op, decorator)(rule)
    with raises(of.OpForgeError, "My", "returned ", message):
        gradients(op, [1], [2])


def test_rules_made_of_ops_differentiate_again():
    def cube(x):
        return x * x * x

    assert of.grad(of.grad(cube))(2.0).item() == 12
    with of.Graph() as graph:
        x = of.constant(2.0)
        second = of.gradients(of.gradients(cube(x), x), x)
    assert of.Session(graph).run(second) == 12


def test_a_gradient_kernel_differentiates_once():
    op = unary(lambda x: x * x)
    op.gradient_kernel(lambda ctx, dy: 2 * dy * ctx.inputs[0])
    with raises(of.OpForgeError, "To differentiate My twice"):
        of.grad(of.grad(op))(1.0)


def test_only_its_own_module_replaces_a_gradient_unasked():
    op = unary(lambda x: x)
    run_module("one", "op.gradient(lambda ctx, dy: dy)", op=op)
    for decorator in ("gradient", "gradient_kernel"):
        with raises(of.RegistrationError, "two.py:1", "one.py:1"):
            run_module("two", f"op.{decorator}(lambda ctx, dy: dy)", op=op)
    run_module("two", "op.gradient_kernel(replace=True)(lambda ctx, dy: 5 * dy)", op=op)
    assert of.grad(op)(1.0).item() == 5


def test_weights_and_several_ys():
    with of.Graph() as graph:
        x = of.constant([1.0, 2.0])
        gradient = of.gradients([x * x, -x], x, grad_ys=[[1, 10], None])
        with raises(of.ValidationError, "grad_ys has float32[3]"):
            of.gradients(x, x, [1, 2, 3])
        with raises(of.ValidationError, "must be floats"):
            of.gradients(x, of.constant(1))
    assert of.Session(graph).run(gradient).tolist() == [1, 39]


@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_narrow_floats_are_summed_back_in_float32(dtype):
    op = declare(attrs=["T: type"], inputs=["a: T[...]", "b: T[...]"], outputs=["c: T[...]"])
    op.kernel(lambda a, b: a + b)
    op.gradient_kernel(lambda ctx, dy: (dy, dy))
    gradient = of.grad(op, 1)(of.Tensor.ones((4096, 2), dtype), of.Tensor.ones(2, dtype))
    assert (gradient.dtype, gradient.tolist()) == (dtype, [4096, 4096])


def test_a_wrong_size_is_caught_once_it_is_known(gradients):
    op = unary(lambda x: x)
    op.gradient(lambda ctx, dy: of.ops.sum(dy, 0, keep_dims=True))
    with raises(of.ValidationError, "My", "[1]", "[3]"):
        gradients(lambda x: op(x) + x, [1, 2, 3])


def test_weights_of_a_wrong_size_are_caught_when_run():
    with of.Graph() as graph:
        x = of.placeholder("float", [None])
        gradient = of.gradients(-x, x, [5, 6])
    with raises(of.ValidationError, "[2] and [3]"):
        of.Session(graph).run(gradient, {x: [1, 2, 3]})


def test_a_constant_that_a_gradient_was_built_for_cannot_be_fed():
    with of.Graph() as graph:
        x, axis = of.constant([[0.0, 1.0], [2.0, 3.0]]), of.constant(0, name="axis")
        y = of.ops.sum(x, axis, name="y")
    assert of.Session(graph).run(y, {axis: 1}).tolist() == [1, 5]
    of.gradients(y * y, x)
    assert of.Session(graph).run(y, {x: [[1, 1], [1, 1]]}).tolist() == [2, 2]
    with raises(of.ValidationError, "feed for 'axis:0'", "placeholder"):
        of.Session(pickle.loads(pickle.dumps(graph))).run("y", {"axis": 1})


def test_a_replaced_gradient_kernel_does_not_come_back():
    op = unary(lambda x: x)
    op.gradient_kernel(T="float")(lambda ctx, dy: 7 * dy)
    op.gradient(lambda ctx, dy: 8 * dy)
    op.gradient_kernel(lambda ctx, dy: 9 * dy)
    assert of.grad(op)(1.0).item() == 9
