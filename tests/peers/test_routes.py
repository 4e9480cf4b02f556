"""Every route gives the same values and the same messages, the first time and the second."""

import re

import dask.array
import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
from bridged_ops import normal
from declaring import declare
from framework_modes import torch_compile
from opforge.bridges import to_torch

X, Y = normal(2, 3), normal(2, 3, seed=1)


def on_tensors(convert, transform=lambda function: function):
    def route(function):
        transformed = transform(function)
        return lambda x, y: transformed(convert(x), convert(y))

    return route


def in_session(**options):
    def route(function):
        graph = of.Graph()  # the second run finds its plan, as the second call finds its key
        with graph:
            x, y = (of.placeholder("float32", [None, None]) for _ in range(2))
            result = function(x, y)
        session = of.Session(graph, **options)
        return lambda *feeds: session.run(result, dict(zip((x, y), feeds, strict=True)))

    return route


def on_a_tape(function):
    def call(x, y):
        results = []

        def record(x):
            results.append(function(x, y))
            return x

        of.grad(record)(x)
        return jax.tree.map(of.ops.stop_gradient, results[0])

    return call


def on_dask(function):
    def call(*arrays):
        lazy = function(*(dask.array.from_array(array, -1) for array in arrays))
        return jax.tree.map(lambda y: y.compute(scheduler="sync"), lazy)

    return call


def jitted(function):
    compiled = jax.jit(function)
    return lambda *arrays: jax.block_until_ready(compiled(*arrays))


def in_tf_function(function):
    return tf.function(function, input_signature=[tf.TensorSpec([None, None])] * 2, autograph=False)


ROUTES = {
    "eager": lambda function: function,
    "named": lambda function: function,
    "Tensor": on_tensors(of.Tensor),
    "tape": on_a_tape,
    "Session": in_session(),
    "plain Session": in_session(optimise=False),
    "torch": on_tensors(torch.from_numpy),
    "torch with autograd": on_tensors(lambda x: torch.from_numpy(x).requires_grad_()),
    "torch.compile": on_tensors(torch.from_numpy, torch_compile),
    "jax": on_tensors(jax.numpy.asarray),
    "jax.jit": on_tensors(jax.numpy.asarray, jitted),
    "tensorflow": on_tensors(tf.constant),
    "tf.function": on_tensors(tf.constant, in_tf_function),
    "dask": on_dask,
}
WRAPS_ERRORS = {"torch.compile", "jax.jit", "tf.function"}


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


def through(route, op, arrange=lambda x, y: (x, y)):
    options = {"name": "node"} if route == "named" else {}
    return ROUTES[route](lambda x, y: op(*arrange(x, y), **options))


def op_with(kernel, inputs=("x: T[n, d]", "y: T[n, d]"), outputs=("z: T[n, d]",), attrs=()):
    op = declare(attrs=["T: {float, double}", *attrs], inputs=inputs, outputs=outputs)
    op.kernel(kernel)
    return op


def as_array(value):
    return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value)


def frozen(array):
    array.setflags(write=False)
    return array


class Adding(of.OpKernel):
    def compute(self, ctx):
        np.add(ctx.input(0), ctx.input(1), out=ctx.allocate_output(0, ctx.input(0).shape))


TWO = {"outputs": ["a: T[n, d]", "b: T[n, d]"]}
LISTS = {"attrs": ["N: int"], "inputs": ["xs: N * T[n, d]"], "outputs": ["ys: N * T[n, d]"]}
SCALAR = {"inputs": ["x: T[n, d]", "by: T[]"]}
RIGHT = {
    "one output": (lambda: op_with(lambda x, y: x + y), None, [X + Y]),
    "a class": (lambda: op_with(Adding), None, [X + Y]),
    "two outputs": (lambda: op_with(lambda x, y: (x + y, x - y), **TWO), None, [X + Y, X - Y]),
    "a list for a tuple": (lambda: op_with(lambda x, y: [x + y, -y], **TWO), None, [X + Y, -Y]),
    "lists": (lambda: op_with(lambda xs: xs[::-1], **LISTS), lambda x, y: ([x, y],), [Y, X]),
    "a literal": (lambda: op_with(lambda x, by: x * by, **SCALAR), lambda x, y: (x, 3), [X * 3]),
    "a scalar result": (lambda: op_with(lambda x, y: x.max(), outputs=["z: T[]"]), None, [X.max()]),
    "an axis": (lambda: of.ops.sum, lambda x, y: (x, 0), [X.sum(0)]),
    "its input": (lambda: op_with(lambda x, y: x), None, [X]),
    "a view": (lambda: op_with(lambda x, y: x[::-1]), None, [X[::-1]]),
    "one array twice": (lambda: op_with(lambda x, y: (x + y,) * 2, **TWO), None, [X + Y] * 2),
    "a read-only array": (lambda: op_with(lambda x, y: frozen(x + y)), None, [X + Y]),
    "a Tensor": (lambda: op_with(lambda x, y: of.Tensor(x) + y), None, [X + Y]),
    "other ops": (lambda: op_with(lambda x, y: of.ops.sub(x, y)), None, [X - Y]),
}


@pytest.mark.parametrize("case", RIGHT)
def test_the_same_values_in_memory_of_their_own(route, case):
    make, arrange, expected = RIGHT[case]
    call = through(route, make(), *filter(None, [arrange]))
    for _ in range(2):
        inputs = X.copy(), Y.copy()
        results = jax.tree.leaves(call(*inputs))
        arrays = list(map(as_array, results))
        np.testing.assert_equal(arrays, expected)
        assert {array.dtype for array in arrays} == {np.dtype("float32")}
        for position, array in enumerate(arrays):
            assert not any(np.shares_memory(array, x) for x in (*inputs, *arrays[:position]))
        assert all(y.flags.writeable for y in results if isinstance(y, np.ndarray))


def writes(x, y):
    x += y
    return x


class Unmakeable(Adding):
    def __init__(self, ctx):
        raise KeyError("weights")


FAULTY = {
    "raises": (lambda x, y: 1 / 0, {}, "raised ZeroDivisionError: division by zero"),
    "raises when made": (Unmakeable, {}, "raised KeyError: 'weights'"),
    "writes": (writes, {}, "raised ValueError: output array is read-only. A kernel may write only"),
    "dtype": (lambda x, y: x > y, {}, "returned bool for output z, which must be float32"),
    "shape": (lambda x, y: x[0] + 1, {}, "returned shape [3] for output z, which must be [2, 3]"),
    "nothing": (lambda x, y: None, {}, "returned nothing for output z, which must be an array"),
    "a number": (lambda x, y: 1.5, {}, "returned the float 1.5 for output z"),
    "too many": (lambda x, y: (x, y), {}, "returned 2 values, but the op has 1 output (z)"),
    "too few": (lambda x, y: x + y, TWO, "returned 1 value, but the op has 2 outputs (a, b)"),
    "the second": (lambda x, y: (x + y, x > y), TWO, "returned bool for output b"),
}


def expect(route, error, subject, message):
    """A graph names the node as well, and a compiler puts our message inside its own."""
    pattern = rf"My( \(node '\w+'\))?{subject}{re.escape(message)}"
    return pytest.raises(Exception if route in WRAPS_ERRORS else error, match=pattern)


@pytest.mark.parametrize("case", FAULTY)
def test_the_same_message_for_a_faulty_kernel(route, case):
    kernel, declaration, message = FAULTY[case]
    call = through(route, op_with(kernel, **declaration))
    for _ in range(2):
        x = X.copy()
        with expect(route, of.KernelError, r": kernel \S+ at \S+ ", message):
            call(x, Y)
        assert np.array_equal(x, X)


def test_a_kernel_that_goes_wrong_later_is_still_caught(route):
    results = iter([X + Y, (X + Y)[:1], X > Y])
    call = through(route, op_with(lambda x, y: next(results)))
    call(X, Y)
    for message in ("returned shape [1, 3]", "returned bool"):
        with expect(route, of.KernelError, r": kernel \S+ at \S+ ", message):
            call(X, Y)


def test_the_same_message_for_shapes_that_do_not_fit(route):
    call = through(route, op_with(lambda x, y: x + y))
    call(X, Y)
    for _ in range(2):
        with expect(route, of.ValidationError, ": ", "d is 3 in x but 1 in y"):
            call(X, Y[:, :1])


def test_the_same_message_for_a_missing_kernel(route):
    op = declare(inputs=["x: float[n, d]", "y: float[n, d]"], outputs=["z: float[n, d]"])
    call = through(route, op)
    for _ in range(2):
        with expect(route, of.DispatchError, " ", "has no kernel for device cpu"):
            call(X, Y)


def test_a_new_kernel_takes_effect_at_once(route):
    op = op_with(lambda x, y: x + y)
    call = through(route, op)
    call(X, Y), call(X, Y)
    op.kernel(lambda x, y: x - y, priority=1)
    np.testing.assert_equal(as_array(call(X, Y)), X - Y)


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - {"eager", "named", "Tensor", "tape"}))
def test_a_kernel_is_outside_the_callers_graph(route):
    call = through(route, op_with(lambda x, y: of.ops.sub(x, y)))
    call(X, Y)
    with of.Graph() as graph:
        np.testing.assert_equal(as_array(call(X, Y)), X - Y)
    assert not graph.nodes


def test_the_overload_is_a_route_too():
    overload = to_torch(op_with(writes)).overload
    with expect("torch", of.KernelError, r": kernel \S+ at \S+ ", FAULTY["writes"][2]):
        overload(torch.ones(2, 3), torch.ones(2, 3))
