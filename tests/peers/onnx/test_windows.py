"""Windows in three dimensions, the rarer kinds of pooling and normalisation, and dropout."""

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, compare, load, one_node, runtime
from opforge.formats.onnx import Backend

WINDOWS = [
    {"strides": [2, 1, 3]},
    {"pads": [1, 0, 2, 0, 0, 1], "strides": [1, 1, 2]},
    {"pads": [1, 0, 1, 1, 0, 1], "dilations": [2, 1, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 1, 2]},
    {"auto_pad": "SAME_LOWER"},
    {"auto_pad": ""},
]
KERNEL = [2, 1, 3]


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("attrs", WINDOWS, ids=str)
def test_convolutions_of_volumes(attrs):
    x = floats(2, 4, 5, 3, 6)
    compare("Conv", x, floats(6, 2, *KERNEL), floats(6), group=2, dynamic=[1], **attrs)
    compare("Conv", x, floats(4, 1, *KERNEL), group=4, **attrs)
    compare("ConvTranspose", x, floats(4, 3, *KERNEL), floats(6), group=2, **attrs)


@pytest.mark.parametrize("attrs", WINDOWS, ids=str)
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pooling_of_volumes(attrs, ceil_mode):
    x, attrs = floats(2, 2, 5, 3, 7), {**attrs, "kernel_shape": KERNEL, "ceil_mode": ceil_mode}
    compare("AveragePool", x, **attrs)
    compare("LpPool", x, p=3, **attrs)
    compare("MaxPool", x.astype(np.float64), **attrs)
    compare("MaxPool", x.round(), outputs=2, storage_order=ceil_mode, **attrs)


@pytest.mark.parametrize(
    ("op_type", "name"), [("MaxPool", "MaxPool3D"), ("AveragePool", "AvgPool3D")]
)
def test_a_plain_pool_of_volumes_is_the_standard_op(op_type, name, tmp_path):
    model, _ = one_node(op_type, [floats(1, 1, 3, 3, 3)], {"kernel_shape": KERNEL})
    assert name in {node.op.name for node in load(model, tmp_path)}


def test_the_indices_of_the_lowest_value_are_not_those_of_padding():
    x = np.full((1, 2, 3), -128, np.int8)
    model, feeds = one_node("MaxPool", [x], {"kernel_shape": [2], "pads": [1, 1]}, outputs=2)
    assert Backend.run_model(model, feeds)[1].tolist() == [[[0, 0, 1, 2], [3, 3, 4, 5]]]


def test_unpooling():
    attrs = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 0, 1]}
    model, feeds = one_node("MaxPool", [floats(2, 2, 5, 6)], attrs, outputs=2)
    y, indices = runtime(model).run(None, feeds)
    compare("MaxUnpool", y, indices, dynamic=[1], **attrs)
    compare("MaxUnpool", y, indices, np.int64([2, 2, 6, 7]), dynamic=[1, 2], **attrs)
    model, feeds = one_node("MaxUnpool", [y, indices + 120], attrs)
    with pytest.raises(of.KernelError, match="outside"):
        Backend.run_model(model, feeds)


@pytest.mark.parametrize("p", [1, 2])
def test_norms(p):
    x = floats(2, 3, 4) * np.float32([[0], [1], [1]])
    compare("GlobalLpPool", x, p=p)
    for axis in 1, -1:
        compare("LpNormalization", x, p=p, axis=axis)


def test_a_norm_neither_overflows_nor_underflows():
    x = np.float32([[3e30, 4e30], [3e-30, 4e-30]])
    (y,) = Backend.run_model(*one_node("LpNormalization", [x], {}))
    np.testing.assert_allclose(y, [[0.6, 0.8]] * 2, 1e-6)


@pytest.mark.parametrize("size", [1, 3, 11])
def test_lrn(size):
    compare("LRN", floats(2, 4, 3, 2), size=size, alpha=0.5, beta=0.6, bias=2.0)


@pytest.mark.parametrize(("size", "dtype"), [(2, "float32"), (4, "float64"), (3, "float64")])
def test_the_forms_of_lrn_that_onnx_runtime_lacks(size, dtype):
    x = floats(2, 5, 3).astype(dtype)
    windows = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(5)]
    energy = np.stack([np.square(window).sum(1) for window in windows], 1)
    found = Backend.run_model(*one_node("LRN", [x], {"size": size, "alpha": 2.0}))
    assert_same(found, [x / (1 + 2 / size * energy) ** 0.75])


def test_activations():
    compare("Selu", floats(9))
    compare("Selu", floats(9), alpha=2.0, gamma=3.0)
    compare("Softsign", floats(9))


def test_dropout_in_training():
    x = floats(100, 100)
    inputs = [x, np.float32(0.25), True]
    model, feeds = one_node("Dropout", inputs, {"seed": 0}, fed=(0, 1, 2), outputs=2)
    y, mask = Backend.run_model(model, feeds)
    assert mask.mean() == pytest.approx(0.75, abs=0.02)
    assert_same([y], [x * mask / 0.75])
    assert_same(Backend.run_model(model, feeds), [y, mask])
    assert_same(Backend.run_model(model, feeds | {"x2": np.array(False)}), [x, mask | True], 0)
    with pytest.raises(of.FormatError, match=r"ratio is 1.0, but must be in \[0, 1\)"):
        Backend.prepare(one_node("Dropout", [x, np.float32(1), True], {})[0])
