"""ONNX's ops that scatter, pick and reorder, against ONNX Runtime, and in both directions."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opforge as of
from onnx_models import assert_same, compare, needs_onnx, one_node, runtime
from opforge import ops
from opforge.formats.onnx import Backend

REDUCTIONS = ["none", "add", "mul", "max", "min"]


def data(*shape, dtype="float32"):
    return (np.random.default_rng(shape).normal(size=shape) * 4).astype(dtype)


def compare_with_reference(op_type, *inputs, opset, **attrs):
    """For what ONNX Runtime lacks."""
    for fed in (0,), range(len(inputs)):
        model, feeds = one_node(op_type, inputs, attrs, opset=opset, fed=fed, symbolic=True)
        assert_same(Backend.run_model(model, feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatters(reduction, dtype):
    x, options = data(3, 4, 2, dtype=dtype), {"reduction": reduction, "dynamic": (1, 2)}
    tuples = np.int64([[[0, -1], [2, 1], [0, 3]]])
    compare("ScatterND", x, tuples, data(1, 3, 2, dtype=dtype), **options)
    indices = np.int32([[[3], [-1], [0]], [[1], [2], [1]]])
    compare("ScatterElements", x, indices, data(2, 3, 1, dtype=dtype), axis=-2, **options)


def test_a_maximum_keeps_infinities_and_bools_reduce():
    lowest = np.full(2, -np.inf, np.float32)
    compare("ScatterElements", lowest, np.int64([0]), lowest[:1], reduction="max")
    for reduction in "add", "mul":
        flags = np.array([False, True, True])
        compare("ScatterElements", flags, np.int64([0, 1, 1]), ~flags, reduction=reduction)


@needs_onnx("1.24", "the mean of a scatter")
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_mean_of_integers_does_not_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, updates = np.array([high, low, 7], dtype), np.array([high, high - 1, low, low + 1], dtype)
    indices = np.int64([0, 0, 1, 1])
    compare_with_reference("ScatterElements", x, indices, updates, opset=29, reduction="mean")


@needs_onnx("1.19", "TensorScatter")
@pytest.mark.parametrize(("mode", "starts"), [("linear", [3, 0]), ("circular", [4, 11])])
def test_tensor_scatter(mode, starts):
    inputs = data(2, 3, 5, 2), data(2, 3, 2, 2), np.int64(starts)
    compare_with_reference("TensorScatter", *inputs, opset=24, mode=mode)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("stray", [3, -4])
def test_a_stray_index_is_refused(reduction, stray):
    inputs = data(3), np.int64([stray]), data(1)
    model, feeds = one_node("ScatterElements", inputs, {"reduction": reduction}, fed=(0, 1))
    with pytest.raises(of.KernelError, match="is outside shape"):
        Backend.run_model(model, feeds)


@pytest.mark.parametrize("batch_dims", [0, 1, 2])
def test_gather_nd(batch_dims):
    indices = np.random.default_rng(0).integers(-2, 2, (2, 3, 4, 2))
    compare("GatherND", data(2, 3, 2, 2), indices, batch_dims=batch_dims, dynamic=(1,))


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_one_hot(axis):
    indices, values = np.int64([[0, -1, 3], [-4, 2, -3]]), np.float32([2, 5])
    compare("OneHot", indices, np.int64([3]), values, axis=axis, dynamic=(1, 2))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_unique(axis, is_sorted):
    x = np.random.default_rng(0).integers(-1, 1, (9, 3, 1)).astype(np.float32)
    attrs = {"sorted": is_sorted} | ({} if axis is None else {"axis": axis})
    model, feeds = one_node("Unique", [x], attrs, symbolic=axis is None, outputs=4)
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


def test_col2im():
    attrs = {"dilations": [2, 1], "pads": [1, 2, 0, 1], "strides": [1, 2], "dynamic": (1, 2)}
    compare("Col2Im", data(2, 12, 9), np.int64([4, 5]), np.int64([2, 3]), **attrs)
    compare("Col2Im", data(1, 4, 12), np.int64([3, 3, 3]), np.int64([2, 1, 2]))


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax(opset):
    compare("Hardmax", data(2, 3, 4).round(-1), axis=1, opset=opset)


def test_the_others():
    x = data(3, 4)
    compare("Compress", x, np.array([False, True, True]), dynamic=(1,))
    compare("Compress", x, np.array([True, False, True]), axis=-1, dynamic=(1,))
    compare("EyeLike", x, k=-1)
    compare("EyeLike", x, k=2, dtype=7)
    compare("ReverseSequence", x, np.int64([3, 1, 2, 2]), dynamic=(1,))
    compare("ReverseSequence", x, np.int64([4, 1, 2]), batch_axis=0, time_axis=1)
    compare("ReduceLogSum", abs(x), np.int64([1]), dynamic=(1,))
    compare("ReduceLogSum", np.int32([[3, 9], [40, 2]]), keepdims=0)
    compare("ReduceLogSumExp", np.int32([[3, 9], [2, 2]]), np.int64([1]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("Slice", ([0, -1], [2, -9], [1, -1], [1, -2]), {}),
        ("Slice", ([1], [2]), {}),
        ("Squeeze", ([-2],), {}),
        ("Squeeze", (np.int64([]),), {}),
        ("Unsqueeze", ([4, 0],), {}),
        ("Unsqueeze", ([-1, -3],), {}),
        ("Unsqueeze", ([3, -4],), {}),
        ("Flatten", (), {"axis": -1}),
        ("Transpose", (), {}),
        ("GatherND", ([[1, -1]],), {}),
        ("ScatterND", ([[1, -1, 0]], data(1, 4)), {}),
        ("ReduceSum", ([1, 2],), {"keepdims": 0}),
        ("ReduceSum", (np.int64([]),), {}),
    ],
    ids=str,
)
def test_an_unknown_rank_and_lists_of_unknown_length(op_type, inputs, attrs):
    inputs = [data(2, 3, 1, 4), *inputs]
    model, feeds = one_node(op_type, inputs, attrs)
    expected = runtime(model).run(None, feeds)
    for fed in {(0,), (0,) if op_type == "Slice" else tuple(range(len(inputs)))}:
        model, feeds = one_node(op_type, inputs, attrs, fed=fed)
        for info in model.graph.input:
            info.type.tensor_type.ClearField("shape")
        assert_same(Backend.run_model(model, feeds), expected)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("Slice", ([0, -1], [2, -9], [1, -1], [1, -2])),
        ("Slice", ([1], [2])),
        ("Pad", ([1, -1, 0, 2], np.float32(7), [-1, 0])),
        ("Pad", ([1, 0, 0, 0, 2, 1],)),
    ],
    ids=str,
)
def test_bounds_of_unknown_length(op_type, inputs):
    model, feeds = one_node(op_type, [data(2, 3, 4), *inputs], {}, fed=range(len(inputs) + 1))
    for info in model.graph.input[1:]:
        for dim in info.type.tensor_type.shape.dim:
            dim.dim_param = f"{info.name}_length"
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (ops.unique, np.float32([np.nan, 0, 2, np.nan, -0.0, 2])),
        (ops.unique, np.float16([1, 2, 1])),
        (ops.unique, np.uint64([2**64 - 1, 3, 2**64 - 1])),
        (lambda x: [ops.roll(x, np.int64([-(2**63), 5]), [0, -1])], data(3, 4)),
        (lambda x: [ops.reverse_sequence(x, [0, 3], 2, 1)], data(4, 2, 3)),
        (lambda x: [ops.scatter_nd([[1], [1]], x, [3])], np.float16([1, 2])),
        (lambda x: [ops.scatter_nd([[1], [1]], x, [3])], np.array([True, True])),
        (lambda x: [ops.tensor_scatter_update(x, [1], x[0])], data(2, 3)),
    ],
)
def test_saving(build, x, tmp_path):
    with of.Graph() as graph:
        outputs = list(build(of.placeholder(x.dtype, [None] * x.ndim, "x")))
    of.save_graph(graph, path := tmp_path / "model.onnx", outputs=outputs)
    expected = of.Session(graph).run(outputs, {"x": x})
    assert_same(runtime(path).run(None, {"x": x}), expected)


def test_saving_refuses_to_ignore_bad_indices(tmp_path):
    with of.Graph() as graph:
        ops.gather_nd(of.placeholder("float32", [2]), [[3]], bad_indices_policy="IGNORE")
    with pytest.raises(of.FormatError, match="bad_indices_policy='IGNORE'"):
        of.save_graph(graph, tmp_path / "model.onnx")


def test_reflecting_leaves_an_empty_axis_alone():
    compare("Pad", np.ones((0, 5), "f"), np.int64([0, 2, 0, 2]), mode="reflect", dynamic=[1])
