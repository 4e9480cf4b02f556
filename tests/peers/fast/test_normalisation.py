import numpy as np
import pytest

import opforge as of
from opforge_kernels.numpy import channels, fused, softmax
from opforge_ops.fused import LayerNorm
from tuned_kernels import assert_agrees, compare, fenced, natively, normal, spoilt

SHAPES = [(40000, 1), (7, 1000, 5), (2100, 16), (999, 77), (8, 30001)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, shape):
    x = spoilt(normal(*shape) * 30 - 500)
    x[0] = -np.inf
    op, baseline = getattr(of.ops, name), getattr(softmax, name)
    compare(op, baseline, x, loop="normalisation.softmax")
    compare(op, baseline, x[::-1], loop="normalisation.softmax")


def test_a_long_softmax_sums_to_one():
    y = of.ops.softmax(np.resize(np.float32([0, 0.1, 0.2]), 5_000_000))
    assert y.sum(dtype=np.float64) == pytest.approx(1, abs=2e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_layer_norm(shape):
    attrs = {"scale": normal(shape[-1]), "offset": normal(shape[-1], seed=1), "epsilon": 0.01}
    x = spoilt(normal(*shape) + 3)
    compare(LayerNorm, fused.layer_norm, x, loop="normalisation.layer_norm", **attrs)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", ["fused_batch_norm", "fused_batch_norm_v3"])
def test_batch_norm(name, data_format):
    vectors = [fenced(abs(normal(35, seed=seed))) for seed in range(4)]
    x = spoilt(normal(2, 35, 35, 35))
    attrs = {"epsilon": 0.01, "exponential_avg_factor": 1.0, "is_training": False}
    attrs |= {"data_format": data_format}
    found, loops = natively(getattr(of.ops, name), x, *vectors, **attrs)
    expected = getattr(channels, name)(x, *vectors, U=of.as_dtype("float"), **attrs)
    assert loops == ["chains.chain"]
    for ours, theirs in zip(found, expected, strict=True):
        assert_agrees(ours, theirs)
