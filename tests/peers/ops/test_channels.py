import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from tensorflow_comparison import assert_same, both_refuse, compare, random_array


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "shape", [(2, 3), (2, 3, 4), (2, 3, 1, 2, 4), (0, 3, 2), (2, 0), (1, 40, 60, 8)]
)
def test_bias_add(shape, data_format):
    rng = np.random.default_rng(0)
    x = random_array(rng, shape, "float64")
    bias = random_array(rng, shape[1 if data_format == "NCHW" else -1], "float64")
    compare("BiasAdd", x, bias, data_format=data_format)
    compare("BiasAddGrad", x, data_format=data_format)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8", "uint16", "complex64"])
def test_bias_add_dtypes(dtype):
    x = random_array(np.random.default_rng(0), (3, 4), dtype)
    compare("BiasAdd", x, x[0])
    compare("BiasAddGrad", x)


@pytest.mark.parametrize(("value", "bias"), [((2,), (2,)), ((2, 3), (1,)), ((2, 3), (1, 3))])
def test_bias_add_refusals(value, bias):
    both_refuse("BiasAdd", np.ones(value), np.ones(bias))


def batch_norm_inputs(shape, data_format, dtype="float32"):
    rng = np.random.default_rng(0)
    scale, offset, mean, variance = random_array(rng, (4, shape[data_format.index("C")]))
    return random_array(rng, shape, dtype), scale, offset, mean, abs(variance)


def compare_batch_norm(op, inputs, tolerance=1e-4, **attrs):
    """Leaves out the reserve spaces, which TensorFlow's kernels fill as they please, or not at all.

    It also treats the given moments as constants, so their gradients are left to `check_op`.
    """
    names = ("x", "scale", "offset", "mean", "variance")
    tensors = list(map(tf.constant, inputs))
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        expected = getattr(tf.raw_ops, op)(**dict(zip(names, tensors, strict=True)), **attrs)
    dy = random_array(np.random.default_rng(1), inputs[0].shape, inputs[0].dtype)
    expected = [*expected[:3], *tape.gradient(expected.y, tensors[:3], tf.constant(dy))]
    for shapes in ([array.shape for array in inputs], [None] * 5):
        with of.Graph() as graph:
            fed = [of.placeholder(a.dtype, shape=s) for a, s in zip(inputs, shapes, strict=True)]
            outputs = of.get_op(op)(*fed, **attrs)
            results = [*outputs[:3], *of.gradients(outputs.y * dy, fed[:3])]
        values = of.Session(graph).run(results, dict(zip(fed, inputs, strict=True)))
        for value, wanted in zip(values, expected, strict=True):
            assert_same(value, wanted, tolerance)
        for output, wanted in zip(outputs[:3], expected, strict=False):
            assert of.shape_of(output) == (
                tuple(wanted.shape) if shapes[0] else [None] * wanted.ndim
            )


MODES = [{}, {"exponential_avg_factor": 0.25}, {"is_training": False, "epsilon": 0.01}]


@pytest.mark.parametrize("attrs", MODES)
@pytest.mark.parametrize(
    ("op", "shape", "data_format"),
    [
        ("FusedBatchNorm", (2, 3, 4, 5), "NHWC"),
        ("FusedBatchNorm", (2, 3, 4, 5), "NCHW"),
        ("FusedBatchNormV3", (2, 30, 40, 8), "NHWC"),
        ("FusedBatchNormV3", (1, 1, 1, 2), "NHWC"),
        ("FusedBatchNormV3", (2, 3, 4, 5), "NCHW"),
        ("FusedBatchNormV3", (2, 3, 2, 4, 5), "NDHWC"),
        ("FusedBatchNormV3", (2, 3, 2, 4, 5), "NCDHW"),
    ],
)
def test_batch_norm(op, shape, data_format, attrs):
    compare_batch_norm(op, batch_norm_inputs(shape, data_format), data_format=data_format, **attrs)


@pytest.mark.parametrize("attrs", MODES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_batch_norm_in_half_precision(dtype, tolerance, attrs):
    inputs = batch_norm_inputs((2, 3, 4, 5), "NHWC", dtype)
    compare_batch_norm("FusedBatchNormV3", inputs, tolerance, **attrs)


@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV3"])
def test_moments_may_be_empty_only_where_they_are_not_read(op):
    inputs = (*batch_norm_inputs((2, 3, 4, 5), "NHWC")[:3], np.float32([]), np.float32([]))
    compare_batch_norm(op, inputs)
    both_refuse(op, *inputs, is_training=False)


@pytest.mark.parametrize("radius", [0, 1, 2, 9])
@pytest.mark.parametrize("beta", [0.5, 0.75, 1.0, -1.0])
def test_lrn(radius, beta):
    x = random_array(np.random.default_rng(radius), (2, 1, 3, 6))
    compare("LRN", x, depth_radius=radius, bias=2.0, alpha=0.3, beta=beta, tolerance=1e-4)


def test_lrn_at_the_edges():
    x = random_array(np.random.default_rng(0), (1, 2, 2, 7))
    compare("LRN", x.astype("float16"), gradients=False)
    compare("LRN", x[:0], gradients=False)
    both_refuse("LRN", x[0])
    both_refuse("LRN", x, depth_radius=-1)
