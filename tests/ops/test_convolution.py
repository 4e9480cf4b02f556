import tracemalloc

import numpy as np
import pytest

import opforge as of
from opforge_kernels.numpy import convolution

UNIT = [1, 1, 1, 1]


def row(*values):
    return np.float64(values).reshape(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"padding": "VALID"}, [21, 32, 43]),
        ({"padding": "SAME"}, [21, 32, 43, 4]),
        ({"padding": "SAME", "strides": [1, 1, 3, 1]}, [21, 4]),
        ({"padding": "SAME", "dilations": [1, 1, 2, 1]}, [20, 31, 42, 3]),
        (
            {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 2, 0, 0, 0]},
            [0, 10, 21, 32, 43],
        ),
        ({"padding": "VALID", "strides": [1, 1, 2**62, 1]}, [21]),
        ({"padding": "VALID", "dilations": [1, 1, 4, 1]}, []),
    ],
)
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_window_placement(op, attrs, expected):
    filter = np.float64([1, 10]).reshape(1, 2, 1, 1)
    y = of.get_op(op)(row(1, 2, 3, 4), filter, **{"strides": UNIT, **attrs})
    assert y.ravel().tolist() == expected


def test_groups_do_not_mix():
    x, filter = np.float64([[[[1, 2, 10, 20]]]]), np.float64([[[[1, 3], [2, 4]]]])
    assert of.ops.conv2d(x, filter, UNIT, "VALID").ravel().tolist() == [5, 110]


@pytest.mark.parametrize("block_bytes", [1, 700, 4000, 25000])
@pytest.mark.parametrize(
    ("op", "filter"), [("Conv2D", (3, 3, 2, 8)), ("DepthwiseConv2dNative", (3, 3, 4, 2))]
)
def test_results_do_not_depend_on_the_block_size(op, filter, block_bytes, monkeypatch):
    rng = np.random.default_rng(0)
    x, filter, dy = (rng.random(shape) for shape in [(3, 7, 5, 4), filter, (3, 7, 5, 8)])

    def results():
        dfilter = of.get_op(f"{op}BackpropFilter")(x, filter.shape, dy, UNIT, "SAME")
        return np.concatenate([of.get_op(op)(x, filter, UNIT, "SAME"), dfilter], axis=None)

    whole = results()
    monkeypatch.setattr(convolution, "_BLOCK_BYTES", block_bytes)
    np.testing.assert_allclose(results(), whole, rtol=1e-12)


def test_a_wide_filter_does_not_multiply_the_memory():
    signal, filter = np.ones((1, 1, 100_000, 1), "f4"), np.ones((1, 500, 1, 1), "f4")
    convolve = of.ops.conv2d
    tracemalloc.start()
    try:
        y = convolve(signal, filter, UNIT, "VALID")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (y == 500).all()
    assert peak < 20e6  # all the windows at once would take 200 MB


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_an_empty_image_has_an_empty_gradient(op):
    x, filter = np.ones((1, 0, 10, 2)), np.ones((2, 2, 2, 3))
    with of.Graph() as graph:
        inputs = [of.constant(x), of.constant(filter)]
        gradients = of.gradients(of.get_op(op)(*inputs, UNIT, "SAME"), inputs)
    dx, dfilter = of.Session(graph).run(gradients)
    assert dx.shape == x.shape
    np.testing.assert_array_equal(dfilter, np.zeros_like(filter), strict=True)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"strides": [1, 0, 1, 1]}, r"strides\[1\] is 0"),
        ({"strides": [1, 2, 2, 1], "data_format": "NCHW"}, "batch and channel axes of NCHW"),
        ({"padding": "EXPLICIT"}, "must have 8 items"),
        ({"explicit_paddings": [0] * 8}, "none otherwise"),
        ({"padding": "EXPLICIT", "explicit_paddings": [1] + [0] * 7}, "must be 0 on the batch"),
        ({"dilations": [1, 9, 1, 1]}, "spans 10 does not fit on axis 1"),
    ],
)
def test_a_bad_window_is_refused_when_the_node_is_made(attrs, message):
    with of.Graph():
        x = of.placeholder("float64", shape=[None, 4, 4, 1])
        with pytest.raises(of.ValidationError, match=message):
            of.ops.conv2d(
                x, np.ones((2, 2, 1, 1)), **{"strides": UNIT, "padding": "VALID", **attrs}
            )


@pytest.mark.parametrize("convolve", [of.ops.conv2d, of.ops.depthwise_conv2d_native])
def test_a_huge_dilation_is_not_padded_out(convolve):
    x, filter = np.ones((1, 4, 4, 8), np.float32), np.ones((3, 3, 8, 1), np.float32)
    y = convolve(x, filter, strides=UNIT, padding="SAME", dilations=[1, 2**30, 2**30, 1])
    assert (y == 8 / y.shape[3]).all()


@pytest.mark.parametrize("dilation", [3, 7, 8, 9, 20])
@pytest.mark.parametrize("stride", [1, 2])
def test_far_apart_taps_read_what_they_would_of_a_padded_image(dilation, stride):
    x, filter = row(1, 2, 3), np.float64([1, 10, 100]).reshape(1, 3, 1, 1)
    attrs = {"strides": [1, 1, stride, 1], "dilations": [1, 1, dilation, 1]}
    for before in range(2 * dilation + 2):
        sides = [before, 2 * dilation + 1 - before]
        padded = np.pad(x.ravel(), sides)
        expected = sum(10**i * padded[i * dilation :][:4:stride] for i in range(3))
        paddings = [0, 0, 0, 0, *sides, 0, 0]
        y = of.ops.conv2d(x, filter, padding="EXPLICIT", explicit_paddings=paddings, **attrs)
        assert y.ravel().tolist() == expected.tolist()
