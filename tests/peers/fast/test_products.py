import numpy as np
import pytest

import opforge as of
from opforge_kernels.fast.jobs import ACTIVATIONS
from opforge_kernels.numpy import convolution, fused
from opforge_ops.fused import Attention, FusedConv2D, FusedMatMul
from tuned_kernels import assert_agrees, compare, fenced, normal, spoilt

DIRECT, WINOGRAD, ATTEND = "products.product", "winograd.convolve", "attention.attend"
MEND = "winograd.mend"
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME", "data_format": "NHWC"}


def mat_mul(x, weights, addends=(), activation="None", loop=DIRECT):
    attrs = {"weights": weights, "bias": normal(weights.shape[1]), "activation": activation}
    compare(FusedMatMul, fused.mat_mul, x, list(addends), loop=loop, **attrs)


def conv(x, filter, addends=(), activation="None", loop=DIRECT, **window):
    attrs = {"filter": filter, "bias": normal(filter.shape[3]), "activation": activation}
    compare(FusedConv2D, fused.conv2d, x, list(addends), loop=loop, **attrs, **WINDOW | window)


@pytest.mark.parametrize("rows", [*range(1, 10), 25, 193, 401])
@pytest.mark.parametrize("columns", [1, 16, 17, 32, 33, 77])
def test_every_remainder_of_rows_and_columns(rows, columns):
    depth = (1 << 21) // (max(rows, 16) * columns) + 1
    x, weights = np.round(normal(rows, depth)), np.round(normal(depth, columns))  # sums are exact
    mat_mul(fenced(x), weights, [normal(rows, columns)])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan_and_infinity(activation):
    x, weights = normal(3, 50, 130), normal(130, 110)
    mat_mul(spoilt(x), weights, [spoilt(normal(3, 50, 110))], activation)
    mat_mul(x, spoilt(weights), [], activation)


def test_operands_in_any_layout():
    x, weights = normal(130, 300).T[::-2], normal(110, 130).T
    mat_mul(x, weights, [normal(110, 150).T])
    unaligned = np.frombuffer(bytes(1) + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    mat_mul(unaligned, weights, [normal(150, 1)])
    mat_mul(x, weights, [normal(2, 1, 110)], loop=None)


@pytest.mark.parametrize("shape", [(0, 400, 400), (400, 0, 400), (400, 400, 0), (8, 8, 8)])
def test_empty_and_small_products_stay_on_numpy(shape):
    mat_mul(normal(*shape[:2]), normal(*shape[1:]), loop=None)


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    taps, strides, dilations = rng.integers(1, [[6], [4], [3]], (3, 2)).tolist()
    window = {"strides": (1, *strides, 1), "dilations": (1, *dilations, 1)}
    window["padding"] = str(rng.choice(["SAME", "VALID", "EXPLICIT"]))
    if window["padding"] == "EXPLICIT":
        window["explicit_paddings"] = (0, 0, *rng.integers(0, 7, 4).tolist(), 0, 0)
    channels, outputs = rng.choice([3, 17, 40]), rng.integers(20, 70)
    batch = 1 + (1 << 21) // (80 * np.prod(taps) * channels * outputs)
    x, filter = spoilt(normal(batch, 37, 41, channels)), normal(*taps, channels, outputs)
    conv(x, spoilt(filter), **window)
    nchw = {key: v if key == "padding" else _nchw(v) for key, v in window.items()}
    x = fenced(x.transpose(0, 3, 1, 2))
    compare(of.ops.conv2d, convolution.convolve, x, filter, loop=DIRECT, data_format="NCHW", **nchw)


def _nchw(values):
    return tuple(np.reshape(values, (4, -1))[[0, 3, 1, 2]].ravel().tolist())


def test_a_stride_or_dilation_that_is_never_taken_may_be_vast():
    window = {"strides": (1, 2**62, 1, 1), "dilations": (1, 1, 2**62, 1), "padding": "VALID"}
    conv(normal(2, 5, 400, 40), normal(3, 1, 40, 40), **window)


def test_a_vast_dilation_is_not_padded_for():
    conv(normal(1, 30, 30, 32), normal(3, 3, 32, 32), loop=None, dilations=(1, 10**9, 10**9, 1))


def test_groups_stay_on_numpy():
    conv(normal(1, 30, 30, 64), normal(3, 3, 32, 64), loop=None)


@pytest.mark.parametrize(
    ("images", "outputs"),
    [((1, 14, 14, 64), 64), ((3, 13, 22, 16), 48), ((8, 7, 7, 272), 16), ((1, 57, 59, 32), 112)],
)
@pytest.mark.parametrize("paddings", [(1, 1, 1, 1), (2, 0, 0, 2), (0, 2, 1, 0)])
def test_winograd(images, outputs, paddings):
    window = {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *paddings, 0, 0)}
    x, filter = normal(*images), normal(3, 3, images[3], outputs)
    addend = spoilt(normal(*convolution.convolve(x, filter, **WINDOW | window).shape, seed=1))
    conv(x, filter, [addend], "Relu", WINOGRAD, **window)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, 1e8])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (0, 7, 8, 5), (0, 13, 11, 63)])
def test_winograd_gives_way_to_the_direct_sum_rather_than_spread_an_outlier(value, place):
    x = normal(1, 14, 14, 64)
    x[place] = value
    conv(x, normal(3, 3, 64, 64) / 24, activation="Relu6", loop=MEND)


@pytest.mark.parametrize(
    "filter",
    [
        np.tile(np.eye(16, dtype=np.float32) / 9, (3, 3, 1, 1)),
        np.round(normal(3, 3, 16, 16)),
        abs(normal(3, 3, 16, 16)),
    ],
    ids=["sparse", "integers", "positive"],
)
def test_a_filter_that_gives_exact_zeros_keeps_them(filter):
    mask = (normal(1, 32, 32, 16) > 2.8).astype(np.float32)
    with of.Graph() as graph:
        x = of.placeholder("float32")
        y = of.ops.conv2d(x, filter, **WINDOW)
    expected = convolution.convolve(mask, filter, **WINDOW)
    assert (expected == 0).any()
    np.testing.assert_array_equal(of.Session(graph).run(y, {x: mask}) == 0, expected == 0)


def test_a_pruned_filter_is_summed_directly():
    conv(normal(1, 14, 14, 64), normal(3, 3, 64, 64) * (normal(3, 3, 64, 64, seed=1) > 0))


def test_winograd_gives_way_for_a_filter_that_is_not_finite():
    conv(normal(1, 14, 14, 64), spoilt(normal(3, 3, 64, 64)), loop=MEND)


@pytest.mark.parametrize(
    ("rows", "depth", "length", "width"),
    [(128, 32, 128, 32), (1, 70, 4001, 65), (101, 33, 77, 50), (999, 300, 1, 700)],
)
@pytest.mark.parametrize("mask", [None, "padding", "full"])
def test_attention(rows, depth, length, width, mask):
    queries = normal(2, rows, 3, depth).swapaxes(1, 2)
    keys, values = normal(2, length, 3, depth, seed=1), normal(3, length, width)
    shapes = {None: [], "padding": [(2, 1, 1, length)], "full": [(rows, length)]}[mask]
    masks = [fenced(np.where(normal(*s) > 1, np.float32(-3e38), normal(*s))) for s in shapes]
    inputs = queries, keys.transpose(0, 2, 3, 1), values, masks
    compare(Attention, fused.attention, *inputs, loop=ATTEND, scale=0.125)


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_attention_keeps_nan_and_infinity(position, zeroes_nan):
    inputs = [normal(8, 99, 40), normal(8, 40, 70), normal(8, 70, 33), normal(99, 70)]
    inputs[3][5] = inputs[3][6, :9] = -np.inf
    inputs[position] = spoilt(inputs[position])
    attrs = {"scale": 0.1, "zeroes_nan": zeroes_nan}
    compare(Attention, fused.attention, *inputs[:3], inputs[3:], loop=ATTEND, **attrs)


def test_attention_lays_its_heads_out_to_be_joined():
    x = normal(1, 12, 64, 64)
    y = Attention(x, x, x, [], scale=0.1)
    assert y.swapaxes(1, 2).flags.c_contiguous
    assert_agrees(y, fused.attention(x, x, x, [], scale=0.1))
