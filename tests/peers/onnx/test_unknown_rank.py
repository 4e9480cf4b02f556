"""Ops along an axis take a value of unknown rank, such as the result of a pasted starter."""

import numpy as np
import pytest

from onnx_models import assert_same, parse, runtime
from opforge.formats.onnx import Backend


@pytest.mark.parametrize("axis", [1, 2, -2, -1])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "y = Softmax<axis = {}>(x)"),
        (11, "y = LogSoftmax<axis = {}>(x)"),
        (13, "y = Softmax<axis = {}>(x)"),
        (17, "y = LayerNormalization<axis = {}>(x, w)"),
        (17, "y, i = TopK<axis = {}>(x, k)"),
    ],
)
def test_along_an_axis(opset, node, axis):
    text = "g (float[] x, float[] w) => (float[] y) <int64[1] k = {2}> {" + node.format(axis) + "}"
    model, x = parse(text, opset), np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f")
    feeds = {"x": x, "w": x[(0,) * (axis % 3)]}
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))
