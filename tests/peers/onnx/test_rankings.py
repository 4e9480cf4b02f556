"""NaN, infinities, signed zeros, extreme integers and ties, in what compares its elements."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opforge as of
from onnx_models import assert_same, compare, load, needs_onnx, one_node, parse, runtime
from opforge.formats.onnx import Backend

FLOATS = [np.float16, np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def awkward(dtype, *shape):
    """Few distinct values, so that there are many ties."""
    if dtype in FLOATS:
        limit = np.finfo(dtype).max
        values = [np.nan, np.nan, np.inf, -np.inf, limit, -limit, 0.0, -0.0, 1]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, 0, high - 1, high]
    return np.random.default_rng(0).choice(np.array(values, dtype), shape)


def assert_same_bits(found, expected):
    assert_same(found, expected, 0)
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]


@needs_onnx("1.18", "a reference TopK that puts ties in order")
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(dtype, largest):
    x = awkward(dtype, 7, 5, 6)
    for axis, k in (0, 1), (0, 7), (1, 2), (-1, 3), (-1, 5):
        inputs, attrs = [x, np.int64([k])], {"axis": axis, "largest": largest}
        for fed, symbolic in ((0,), False), ((0, 1), True):
            model, feeds = one_node("TopK", inputs, attrs, fed=fed, symbolic=symbolic, outputs=2)
            found = Backend.run_model(model, feeds)
            assert_same_bits(found, ReferenceEvaluator(model).run(None, feeds))
        if dtype in FLOATS:
            assert_same(found, runtime(model).run(None, feeds), 0)


SMALLEST = """g (float[n, m] x, int64[1] k) => (float[n, j] y, int64[n, j] i) {
    y, i = TopK<largest = 0>(x, k)
}"""


def test_the_smallest_of_nothing_and_of_too_few():
    model = parse(SMALLEST)
    for shape, k in ((0, 3), 2), ((2, 3), 0), ((2, 0), 0):
        values, indices = Backend.run_model(model, [np.zeros(shape, np.float32), np.int64([k])])
        assert values.shape == indices.shape == (shape[0], k)
    for k in -1, 3:
        with pytest.raises(of.OpForgeError):
            Backend.run_model(model, [np.float32([[1, np.nan]]), np.int64([k])])
    model, _ = one_node("TopK", [np.float32([1, 2]), [3]], {"largest": 0}, outputs=2)
    with pytest.raises(of.FormatError, match="k is 3, but the axis has 2 elements"):
        Backend.prepare(model)


def test_the_smallest_have_a_gradient_and_can_be_saved_again(tmp_path):
    graph = load(parse(SMALLEST), tmp_path)
    feeds = {"x": np.float32([[np.nan, 3, 1, 2], [4, np.nan, np.nan, np.inf]]), "k": np.int64([2])}
    of.save_graph(graph, tmp_path / "again.onnx", outputs=["y", "i"])
    expected = [np.float32([[1, 2], [4, np.inf]]), np.int64([[2, 3], [0, 3]])]
    assert_same(runtime(tmp_path / "again.onnx").run(None, feeds), expected)
    dx = of.gradients(graph.value("y"), graph.value("x"))
    assert of.Session(graph).run(dx, feeds).tolist() == [[0, 0, 1, 1], [1, 0, 0, 1]]


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize("last", [0, 1])
def test_the_index_of_an_extreme(op_type, dtype, last):
    compare(op_type, awkward(dtype, 200, 3), axis=1, select_last_index=last)
    compare(op_type, awkward(dtype, 2, 200), axis=0, keepdims=0, select_last_index=last)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_nan_in_a_dilated_pool(rank):
    attrs = {"kernel_shape": [2] * rank, "dilations": [2] * rank, "pads": [1] * 2 * rank}
    compare("MaxPool", awkward(np.float32, 2, 3, *[6] * rank), **attrs)


def test_a_pool_passes_over_nan_whether_or_not_its_sizes_are_known():
    x = np.float32([[[np.nan, 1, 2, np.nan, 3]]])
    compare("MaxPool", x, kernel_shape=[2], strides=[2], ceil_mode=1)


def test_fmod_keeps_the_sign_of_zero():
    a, b = np.float32([-0.0, 0, -4, 4, -1]), np.float32([2, -2, 2, -2, np.inf])
    assert_same_bits(Backend.run_model(*one_node("Mod", [a, b], {"fmod": 1})), [np.fmod(a, b)])


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_a_saved_ranking_gives_what_the_graph_gave(dtype, tmp_path):
    feeds = {"x": awkward(dtype, 200, 3)}
    with of.Graph() as graph:
        x, ops = of.placeholder(dtype, [None, 3], "x"), of.ops
        outputs = [op(x, 1) for op in (ops.arg_max, ops.arg_min, ops.max, ops.min)]
        outputs += [*ops.top_k_v2(x, 2), ops.maximum(x, x[::-1]), ops.minimum(x, x[::-1])]
    path, expected = tmp_path / "model.onnx", of.Session(graph).run(outputs, feeds)
    of.save_graph(graph, path, outputs=outputs)
    session = runtime(path)
    assert_same(session.run(None, feeds), expected, 0)
    names = [info.name for info in session.get_outputs()]
    assert_same(of.Session(of.load_graph(path)).run(names, feeds), expected, 0)
