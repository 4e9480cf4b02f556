"""Transposes, reshapes and the arithmetic on shapes."""

import numpy as np
import pytest

import opforge as of
from declaring import raises
from planning import noise, optimised

ops = of.ops
X = noise(2, 3, 4, 5)


def nchw(x):
    return ops.transpose(x, [0, 3, 1, 2])


def nhwc(x):
    return ops.transpose(x, [0, 2, -1, 1])


def test_transposes_cancel_or_combine():
    assert optimised(lambda x: nhwc(nchw(x)), X) == []
    assert optimised(lambda x: nchw(nchw(x)), X) == ["Transpose"]


def test_transposes_still_check_a_rank_that_is_unknown():
    with of.Graph() as graph:
        x = of.placeholder("float64")
        y = nhwc(nchw(x))
    with raises(of.ValidationError, "Transpose"):
        of.Session(graph).run(y, {x: noise(2)})


@pytest.mark.parametrize(
    ("between", "op"),
    [
        (ops.relu, "Relu"),
        (lambda x: ops.cast(x, "int32"), "Cast"),
        (lambda x: x * noise(5, 1, 1), "Mul"),
        (lambda x: noise(4) - x, "Sub"),
        (lambda x: ops.bias_add(x, noise(5), data_format="NCHW"), "BiasAdd"),
        (lambda x: ops.mean(x, [-1, 2], keep_dims=True), "Mean"),
        (lambda x: ops.pad(x, [[0, 1], [2, 0], [1, 1], [0, 3]]), "Pad"),
        (lambda x: ops.concat_v2([x, x], -3), "ConcatV2"),
        (lambda x: ops.max_pool(x, [1, 1, 2, 3], [1, 1, 1, 2], "SAME", [], "NCHW"), "MaxPool"),
    ],
)
def test_transposes_cancel_around(between, op):
    assert optimised(lambda x: nhwc(between(nchw(x))), X) == [op]


@pytest.mark.parametrize("axes", [[0], [1], [2], [3], [2, 3], [0, 2], []])
def test_a_reduction_keeps_its_axes_in_order(axes):
    assert optimised(lambda x: ops.sum(nchw(x), axes), X)[0] == "Sum"


def test_an_nchw_network_is_transposed_only_at_its_input():
    def convolve(x):
        paddings = [0, 0, 0, 0, 2, 0, 1, 1]
        attrs = {"explicit_paddings": paddings, "data_format": "NCHW"}
        return ops.conv2d(x, noise(3, 3, 3, 3), [1] * 4, "EXPLICIT", **attrs) * noise(3, 1, 1)

    def network(x):
        y = ops.relu(convolve(x))
        y = ops.mean(ops.relu(convolve(y) + y), [2, 3], keep_dims=True)
        return ops.reshape(y, ops.pack([ops.shape(y)[0], 3]))

    assert optimised(network, X) == ["Transpose", "FusedConv2D", "FusedConv2D", "Mean", "Regroup"]


def test_a_reshape_keeps_a_transpose_that_moves_elements():
    assert optimised(lambda x: ops.reshape(nchw(x), [-1]), X) == ["Transpose", "Reshape"]


def test_sizes_that_are_known_become_constants():
    assert optimised(lambda x: ops.shape(x)[1:] * 2, X) == []
    assert optimised(lambda x: ops.shape(x, "int64"), X, shapes=[X.shape]) == []
    assert optimised(lambda x: ops.shape(x)[:2], X) == ["Shape", "Sizes"]


@pytest.mark.parametrize("data", [X, np.zeros((0, 3, 4, 5))])
def test_a_reshape_to_its_inputs_own_sizes_needs_no_arithmetic(data):
    def function(x):
        return ops.reshape(x, ops.pack([ops.shape(x)[0], ops.shape(x)[-3], -1, 2]))

    assert optimised(function, data, shapes=[[None] * 4]) == ["Regroup"]


@pytest.mark.parametrize(
    "sizes",
    [
        lambda x: [ops.shape(x)[1], ops.shape(x)[0], -1],
        lambda x: [ops.shape(nchw(x))[0], ops.shape(nchw(x))[1], -1],
        lambda x: [-1, ops.shape(x)[1]],
    ],
)
def test_a_reshape_to_other_sizes_needs_none_either(sizes):
    plan = optimised(lambda x: ops.reshape(x, ops.pack(sizes(x))), X, shapes=[[None] * 4])
    assert plan[-1] == "Regroup" or plan[-2:] == ["Sizes", "Reshape"]


def test_only_checks_that_must_pass_are_dropped():
    assert optimised(lambda x: ops.ensure_shape(x, [None, 3, None, 5]), X) == []
    assert optimised(lambda x: ops.ensure_shape(x, X.shape), X) == ["EnsureShape"]
