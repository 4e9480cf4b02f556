import numpy as np
import pytest

import opforge as of
from declaring import raises
from function_ops import Repeat, spy

ops = of.ops
VECTOR = "float64", [None]
WAVE = of.trace(lambda x, w: ops.sin(x * w), VECTOR, VECTOR)
X, W = np.array([0.5, 1.5]), np.array([2.0, -1.0])


def plain(p, x, w):
    return ops.sin(x * w) * x if p else ops.exp(x) * 3


def branching(p, x, w):
    def otherwise(y):
        return of.cond(~ops.identity(p), lambda: ops.exp(y) * 3, lambda: y)

    return of.cond(p, lambda y: WAVE(y, w) * x, otherwise, x)


def symbolic(function):
    return lambda x, w: of.gradients(function(x, w), x)


def forward(function):
    return lambda x, w: of.jvp(function, (x, w), (x, w))[1]


def by_w(function):
    return of.grad(function, 1)


@pytest.mark.parametrize("p", [True, False])
@pytest.mark.parametrize(
    "transforms",
    [
        [of.grad],
        [by_w],
        [forward],
        [symbolic],
        [symbolic, symbolic],
        [of.grad, by_w],
        [forward, of.grad],
        [of.grad, forward],
    ],
)
def test_derivatives_flow_through_calls_and_branches(p, transforms):
    def transformed(function, p, transforms):
        result = lambda x, w: function(p, x, w)  # noqa: E731
        for transform in transforms:
            result = transform(result)
        return result

    on_arrays = [of.grad if transform is symbolic else transform for transform in transforms]
    expected = transformed(plain, p, on_arrays)(X, W)
    np.testing.assert_allclose(transformed(branching, of.Tensor(p), on_arrays)(X, W), expected)
    with of.Graph() as graph:
        flag, x, w = of.placeholder("bool", []), of.placeholder(*VECTOR), of.constant(W)
        found = transformed(branching, flag, transforms)(x, w)
    np.testing.assert_allclose(of.Session(graph).run(found, {flag: p, x: X}), expected)


def gradient_in_graph(function, value):
    with of.Graph() as graph:
        x = of.placeholder("float32", np.shape(value))
        found = of.gradients(function(x), x), of.grad(function)(x)
    first, second = of.Session(graph).run(found, {x: value})
    np.testing.assert_array_equal(first, second)
    return first.tolist()


def test_what_is_not_taken_or_not_used_gives_no_nan():
    assert gradient_in_graph(lambda x: of.cond(x > 0, lambda: ops.sqrt(x), lambda: x * 2), -1) == 2
    both = of.trace(lambda x: (x * 2, ops.sqrt(x)), ("float32", []))
    assert gradient_in_graph(lambda x: both(x)[0], -1) == 2


@pytest.mark.parametrize(("x", "expected"), [([1, 2], [2, 4]), ([-1, 2], [1, 0])])
def test_branches_may_differ_in_shape(x, expected):
    def function(x):
        return of.cond(x[0] > 0, lambda: x * x, lambda: x[0], fixed_shapes=False)

    assert gradient_in_graph(function, x) == expected


def test_a_complex_gradient_keeps_the_convention():
    z = np.complex64(1 + 2j)
    with of.Graph() as graph:
        x = of.constant(z)
        found = of.gradients(abs(of.cond(True, lambda: x * x, lambda: x)), x)
    np.testing.assert_allclose(of.Session(graph).run(found), 2 * z, rtol=1e-6)


def test_a_gradient_may_be_taken_inside_a_function():
    slope = of.trace(lambda x: of.grad(ops.sin)(x) + of.gradients(x * x, x), ("float32", []))
    assert slope(0.0) == 1
    assert gradient_in_graph(slope, 0.0) == 2


def test_a_gradient_inside_a_branch_is_not_by_a_value_from_outside():
    with of.Graph(), raises(of.ValidationError, "'x:0'", "from outside", "an operand of of.cond"):
        x = of.placeholder("float32", [], "x")
        of.cond(x > 0, lambda: of.gradients(x * x, x), lambda: x)


def test_an_op_with_a_func_attr_has_its_own_gradient():
    square = of.trace(lambda x: x * x, ("float32", []))
    assert gradient_in_graph(lambda x: Repeat(x, square, 2), 2.0) == 32


def cube(x):
    return of.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))[1]


def test_a_loop_in_python_has_a_gradient():
    assert of.grad(cube)(2.0) == 12


def stacked(x):
    empty = ops.tensor_list_reserve(np.int32([]), 2, element_dtype="float32")
    step = lambda i, items: (i + 1, ops.tensor_list_set_item(items, i, x))  # noqa: E731
    _, items = of.while_loop(lambda i, _: i < 2, step, (0, empty))
    return ops.tensor_list_stack(items, np.int32([]), element_dtype="float32")


@pytest.mark.parametrize("function", [cube, stacked, lambda x: of.cond(x > 0, cube, abs, x)])
@pytest.mark.parametrize(
    "gradient",
    [
        lambda f, x: of.gradients(f(x), x),
        lambda f, x: of.grad(f)(x),
        lambda f, x: of.jvp(f, [x], [x]),
    ],
)
def test_a_loop_in_a_graph_is_refused_by_name(function, gradient):
    with of.Graph(), raises(of.ValidationError, "StatelessWhile"):
        gradient(function, of.placeholder("float32", []))


def test_a_loop_can_be_held_constant():
    assert gradient_in_graph(lambda x: ops.stop_gradient(cube(x)) * x, 2.0) == 8
    assert gradient_in_graph(lambda x: stacked(ops.stop_gradient(x)) * x, 2.0) == 4


def test_state_is_not_run_a_second_time():
    op, _ = spy(stateful=True)
    with raises(of.ValidationError, "stateful op Spy"):
        gradient_in_graph(
            lambda x: of.cond(x > 0, lambda: of.cond(x > 1, op, abs, x), lambda: x), 1
        )


def test_an_assert_is_no_such_state():
    def checked(x):
        ops.assert_(x > 0, ["x must be positive"])  # noqa: PT009
        return x * x

    assert gradient_in_graph(of.trace(checked, ("float32", [])), 3) == 6
