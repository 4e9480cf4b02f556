"""The ops of volumes, losses and detection, saved and then run by ONNX Runtime and by opforge."""

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, runtime
from opforge import ops


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.fixture
def check(tmp_path):
    def round_trip(build, *arrays):
        """With static sizes and with unknown ones."""
        path, feeds = tmp_path / "model.onnx", {f"x{i}": x for i, x in enumerate(arrays)}
        for is_static in True, False:
            with of.Graph() as graph:
                shapes = [x.shape if is_static else [None] * x.ndim for x in arrays]
                outputs = [*build(*map(of.placeholder, (x.dtype for x in arrays), shapes, feeds))]
            expected = of.Session(graph).run(outputs, feeds)
            of.save_graph(graph, path, outputs=outputs)
            session = runtime(path)
            assert_same(session.run(None, feeds), expected)
            names = [info.name for info in session.get_outputs()]
            assert_same(of.Session(of.load_graph(path)).run(names, feeds), expected)

    return round_trip


@pytest.mark.parametrize(
    ("padding", "data_format", "steps"),
    [("SAME", "NDHWC", [1, 2, 1, 2, 1]), ("VALID", "NCDHW", [1, 1, 1, 2, 3])],
)
def test_volumes(padding, data_format, steps, check):
    x, w, window = floats(2, 4, 5, 6, 4), floats(2, 3, 2, 4, 3), (steps, padding, data_format)

    def build(x):
        y = ops.conv3d(x, w, *window, dilations=[1, 1, 2, 1, 1])
        back = ops.conv3d_backprop_input_v2([2, 4, 5, 6, 4], w, y, *window, [1, 1, 2, 1, 1])
        return y, back, *(pool(x, steps, *window) for pool in (ops.max_pool3d, ops.avg_pool3d))

    check(build, x)


def test_activations_and_lrn(check):
    check(lambda x: [ops.selu(x), ops.softsign(x), ops.lrn(x, 1, 2, 0.3, 0.6)], floats(2, 3, 2, 5))


def test_losses(check):
    check(ops.softmax_cross_entropy_with_logits, floats(3, 4), abs(floats(1, 4)))
    check(ops.sparse_softmax_cross_entropy_with_logits, floats(3, 4), np.int64([3, 0, 1]))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crops(method, check):
    inputs = floats(2, 4, 5, 3), floats(3, 4) / 2 + 0.5, np.int32([1, 0, 1])
    check(lambda *inputs: [ops.crop_and_resize(*inputs, [3, 2], method, 7)], *inputs)


@pytest.mark.parametrize("pad", [False, True])
def test_suppression(pad, check):
    def build(*inputs):
        hard = ops.non_max_suppression_v4(*inputs, 0.25, -0.5, pad)
        return *hard, *ops.non_max_suppression_v5(*inputs, 0.1, 0, 0, pad)

    check(build, floats(30, 4), floats(30), np.array(25, np.int32))


def test_soft_suppression_is_refused(check):
    with pytest.raises(of.FormatError, match="a soft_nms_sigma other than 0 cannot be saved"):
        check(lambda x: ops.non_max_suppression_v5(floats(3, 4), x, 2, 0.5, 0, 0.5), floats(3))
