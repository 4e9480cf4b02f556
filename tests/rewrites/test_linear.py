"""Batch norm, and what else a convolution or matmul takes in."""

import numpy as np
import pytest

import opforge as of
from planning import noise, optimised

ops = of.ops
X, VECTOR = noise(2, 6, 6, 4), noise(4)
LINEAR = {
    "FusedConv2D": lambda x: ops.conv2d(x, noise(3, 3, 4, 4), [1] * 4, "SAME"),
    "FusedDepthwiseConv2D": lambda x: ops.depthwise_conv2d_native(
        x[..., :2], noise(3, 3, 2, 2), [1] * 4, "SAME"
    ),
    "FusedMatMul": lambda x: ops.batch_mat_mul_v2(x, noise(4, 4), adj_y=True),
}
convolve = LINEAR["FusedConv2D"]


@pytest.mark.parametrize("fused", LINEAR)
@pytest.mark.parametrize(
    "rest",
    [
        lambda y, x: y,
        lambda y, x: ops.relu6((ops.bias_add(y, VECTOR) - VECTOR**2) / (VECTOR + 5) + 1),
        lambda y, x: ops.relu(x + (VECTOR * y + VECTOR[None])),
        lambda y, x: ops.minimum(ops.maximum(4 * y, 0), 6),
        lambda y, x: y * ops.sigmoid(1 * y),
        lambda y, x: y * 0.5 * (1 + ops.erf(y * 0.5**0.5)),
    ],
)
def test_one_node_does_it_all(fused, rest):
    plan = optimised(lambda x: rest(LINEAR[fused](x), x), X)
    assert [op for op in plan if op != "StridedSlice"] == [fused]


@pytest.mark.parametrize("is_training", [False, True])
def test_fused_batch_norm_is_folded_for_inference(is_training):
    x, vectors = X.astype("f"), [noise(4, dtype="f", seed=seed) ** 2 for seed in range(4)]

    def function(x):
        y = ops.conv2d(x, noise(3, 3, 4, 4, dtype="f"), [1] * 4, "SAME")
        return ops.fused_batch_norm_v3(y, *vectors, is_training=is_training)

    expected = ["FusedConv2D", "FusedBatchNormV3"]
    assert optimised(lambda x: function(x)[0], x) == expected[: 1 + is_training]
    assert optimised(lambda x: function(x)[:2], x) == expected


def test_batch_norm_is_folded_without_the_fused_ops():
    plan = optimised(lambda x: (convolve(x) + 1) * VECTOR, X, without="linear")
    assert plan == ["Conv2D", "AddV2"]


@pytest.mark.parametrize(
    "rest",
    [
        lambda y: y * np.array([1, 2, np.inf, 4]),
        lambda y: y / np.array([1, 2, 0.0, 4]),
        lambda y: y * noise(6, 1),
        lambda y: y + noise(6, 1),
        lambda y: y + noise(1, 1, 1, 1, 4),
        lambda y: VECTOR - y,
        lambda y: y + y,
        lambda y: ops.bias_add(y, noise(6), data_format="NCHW"),
        lambda y: ops.relu(y) + 1,
    ],
)
def test_what_is_no_scale_or_bias_stays_outside(rest):
    assert len(optimised(lambda x: rest(convolve(x)), X)) == 2


def test_weights_are_not_scaled_to_infinity():
    assert len(optimised(lambda x: x @ np.full((4, 4), 1e200) * 1e200, X * 1e-200)) == 2


def test_shared_weights_are_not_copied_for_each_use():
    def function(x):
        weights = of.constant(noise(64, 64))
        return (x @ weights * 2) @ weights * 3

    assert optimised(function, noise(2, 64)) == ["FusedMatMul", "Mul"] * 2


def test_weights_that_a_node_waits_for_are_still_constants():
    def function(x):
        weights = ops.identity(of.constant(noise(64, 64)))
        with of.control_dependencies([weights]):
            done = ops.no_op()
        with of.control_dependencies([done]):
            return ops.identity(x @ weights * 2)

    assert optimised(function, noise(2, 64)) == ["FusedMatMul"]


@pytest.mark.parametrize(
    ("paddings", "padding", "steps"),
    [
        ([[0, 0], [0, 1], [4, 1], [0, 0]], "VALID", 1),
        ([[0, 0], [0, 1], [0, 1], [0, 0]], "SAME", 2),
        ([[1, 0], [0, 1], [0, 1], [0, 0]], "VALID", 2),
    ],
)
def test_padding_with_zeros(paddings, padding, steps):
    def function(x):
        return ops.conv2d(ops.pad(x, paddings), noise(3, 3, 4, 4), [1, 2, 2, 1], padding)

    assert len(optimised(function, X)) == steps


def test_a_matmul_whose_rank_is_unknown_still_checks_it():
    plan = optimised(lambda x: ops.mat_mul(x, noise(4, 4)), noise(2, 4), shapes=[None])
    assert plan == ["MatMul"]


def test_other_dtypes_are_left_alone():
    plan = optimised(lambda x: ops.relu(x @ np.eye(2, dtype="i") * 2 + 1), np.int32([[1, -2]]))
    assert plan == ["BatchMatMulV2", "Mul", "AddV2", "Relu"]
