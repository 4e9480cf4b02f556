"""Layer norm, GELU and attention, as frameworks spell them."""

import math

import pytest

import opforge as of
from planning import noise, optimised

ops = of.ops
X, SCALE, OFFSET = noise(2, 5, 5), noise(5), noise(5, seed=1)


def mean(x, axis=-1, keep_dims=True):
    return ops.mean(x, [axis], keep_dims)


def as_pytorch(x, **options):
    centred = x - mean(x, **options)
    return centred / ops.sqrt(mean(centred**2, **options) + 1e-5) * SCALE + OFFSET


def as_tensorflow(x):
    centre = mean(x)
    factor = ops.rsqrt(mean(ops.squared_difference(x, ops.stop_gradient(centre))) + 1e-3) * SCALE
    return x * factor + (OFFSET - centre * factor)


def as_keras(x):
    centre = mean(x, 2)
    factor = ops.rsqrt(mean(ops.squared_difference(x, centre), 2) + 1e-3) * SCALE
    return x * factor + (-centre * factor + OFFSET)


def as_by_hand(x):
    return ops.rsqrt(1e-5 + mean((x - mean(x)) * (x - mean(x)))) * (x - mean(x))


@pytest.mark.parametrize("function", [as_pytorch, as_tensorflow, as_keras, as_by_hand])
def test_layer_norm(function):
    assert optimised(function, X) == ["LayerNorm"]


@pytest.mark.parametrize("options", [{"axis": 1}, {"keep_dims": False}])
def test_other_means_make_no_layer_norm(options):
    assert "LayerNorm" not in optimised(lambda x: as_pytorch(x, **options), noise(5, 5, 5))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x: 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5))),
        lambda x: (1 + ops.erf(x / math.sqrt(2))) / 2 * x,
        lambda x: x * (0.5 + 0.5 * ops.erf(x / math.sqrt(2))),
    ],
)
def test_gelu(function, dtype):
    assert optimised(function, X.astype(dtype)) == ["Gelu"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * (ops.erf(x / 1.4142) + 1) * 0.5,
        lambda x, y: x * (ops.erf(y / math.sqrt(2)) + 1) * 0.5,
        lambda x, y: x * (ops.erf(math.sqrt(2) / x) + 1) * 0.5,
        lambda x, y: x * (ops.erf(x / math.sqrt(2)) + 1) * [[[[0.5]]]],
    ],
)
def test_what_only_looks_like_gelu(function):
    assert "Gelu" not in optimised(function, X, -X, without="elementwise")


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (lambda q, k: q @ k, ["Attention"]),
        (lambda q, k: SCALE + q @ k / 3, ["Attention"]),
        (lambda q, k: 2 * ops.batch_mat_mul_v2(q, k, adj_y=True), ["Transpose", "Attention"]),
        (lambda q, k: q @ k / 0, ["BatchMatMulV2", "RealDiv", "Softmax", "BatchMatMulV2"]),
        (
            lambda q, k: ops.batch_mat_mul_v2(q, k, adj_x=True),
            ["BatchMatMulV2", "Softmax", "BatchMatMulV2"],
        ),
    ],
)
def test_attention(scores, expected):
    inputs = (noise(2, 5, 5, seed=seed) for seed in range(3))
    assert optimised(lambda q, k, v: ops.softmax(scores(q, k)) @ v, *inputs) == expected
