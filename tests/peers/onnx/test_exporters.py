"""Each standard op, saved and then run both by ONNX Runtime and by opforge."""

import collections
import functools
import itertools

import numpy as np
import onnx
import pytest

import opforge as of
from onnx_models import assert_same, runtime
from opforge.formats.onnx import converters
from opforge.testing.case import routes_for
from opforge.testing.generation import Generator
from opforge.testing.samples import cases_from
from opforge_kernels import registry

converters.load_converters()
ops = registry.ops

WITHOUT_COUNTERPART = {
    *("BroadcastGradientArgs", "Cumprod", "InvertPermutation"),
    *("Cholesky", "MatrixInverse", "MatrixSolve", "MatrixTriangularSolve"),
    *(op.name for op in registry if "Grad" in op.name.removesuffix("StopGradient")),
    *("Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter"),
    *("Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropInput"),
    # These are saved as their decompositions.
    *("CropAndResize", "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
}
# Their samples are complex, random or Handles, or in forms that are refused.
TESTED_APART = {
    *("Bitcast", "Complex", "ComplexAbs", "Conj", "Imag", "Real", "FFT", "IFFT", "RFFT", "IRFFT"),
    *("Onnx>GRU", "Onnx>LSTM", "Onnx>RNN", "NonMaxSuppressionV5"),
    *("Multinomial", "RandomStandardNormal", "RandomUniform", "RandomUniformInt"),
    *(op.name for op in registry if op.name.startswith("TensorList")),
}
EXPORTED = [op for op in registry if op in converters.EXPORTERS and op.op_def.outputs]
EXPORTED = [op for op in EXPORTED if op.name not in TESTED_APART]
ON_IMAGES = ("Conv", "Depthwise", "MaxPool", "AvgPool", "LRN", "DepthToSpace", "SpaceToDepth")
TYPES = {"float32", "int32", "int64", "bool", "uint8"}


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def round_trip(path, build, *arrays, tolerance=1e-5):
    """With static sizes and with unknown ones."""
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    for is_static in True, False:
        with of.Graph() as graph:
            inputs = [
                of.placeholder(x.dtype, x.shape if is_static else [None] * x.ndim, name)
                for name, x in feeds.items()
            ]
            outputs = build(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        expected = of.Session(graph).run(outputs, feeds)
        of.save_graph(graph, path, outputs=outputs)
        onnx.checker.check_model(path, full_check=True)
        session = runtime(path)
        used = {info.name: feeds[info.name] for info in session.get_inputs()}
        assert_same(session.run(None, used), expected, tolerance)
        names = [info.name for info in session.get_outputs()]
        assert_same(of.Session(of.load_graph(path)).run(names, used), expected, tolerance)


@pytest.fixture
def check(tmp_path):
    return lambda *args, **options: round_trip(tmp_path / "model.onnx", *args, **options)


def is_expressible(case):
    """What is left out here is refused, or unspecified, or an error in ONNX Runtime."""
    name, attrs = case.op.name, case.binding.attrs
    types = {dtype.name for dtype in (*case.binding.input_types, *case.binding.output_types)}
    has_empty = any(x.size == 0 for x in case.inputs)
    if name.startswith(ON_IMAGES):
        (outputs,) = case.binding.shapes_from(case.inputs)
        has_empty |= outputs.size == 0
        pools_channels = "ksize" in attrs and attrs["ksize"][attrs["data_format"].index("C")] > 1
        return attrs["T"] == "float32" and not has_empty and not pools_channels
    return (
        types <= TYPES
        and not (has_empty and name.endswith(("Div", "Mod")))
        and not (name == "TopKV2" and case.inputs[1] == 0)
        and not (name == "Squeeze" and not attrs["squeeze_dims"])
        and not (name == "Einsum" and ("..." in attrs["equation"] or "->ii" in attrs["equation"]))
        and attrs.get("incompatible_shape_error", True)
        and attrs.get("sorted", True)
        and attrs.get("bad_indices_policy") != "IGNORE"
    )


def fail(fault, case):
    raise fault


def test_only_these_ops_have_no_exporter():
    assert {op.name for op in registry if op not in converters.EXPORTERS} == WITHOUT_COUNTERPART


@pytest.mark.parametrize("op", EXPORTED, ids=lambda op: op.name)
def test_the_calls_that_check_op_makes(op, check):
    counts = collections.Counter()
    with np.errstate(all="ignore"):
        samples = list(op.samples)
        cases = list(cases_from(op, samples, "", 0, fail) if samples else Generator(op, 0, fail))
    for case in cases:
        types = case.binding.input_types
        if case.is_brief or counts[types] == 6 or not (routes_for(case) and is_expressible(case)):
            continue
        counts[types] += 1
        constant = "filter", "axis", *["indices"] * (op.name == "GatherNd")
        fed = [
            position
            for position, name in enumerate(case.input_names)
            if position not in case.binding.value_inputs and name not in constant
        ]

        def build(*placeholders, case=case, fed=fed):
            given = dict(zip(fed, placeholders, strict=True))
            inputs = [given[i] if i in given else of.constant(x) for i, x in enumerate(case.inputs)]
            attrs, absent = case.binding.attrs, case.binding.inputs.absent
            outputs = inputs[0].graph.add_node(op, inputs, attrs, "y", absent=absent).outputs
            return outputs[:1] if "BatchNorm" in op.name else outputs

        check(build, *(case.inputs[position] for position in fed))
    assert counts


@pytest.mark.parametrize(
    "key",
    [
        np.s_[::-1],
        np.s_[1, ..., -2],
        np.s_[None, :, None, ..., 0, None],
        np.s_[..., 1, 2],
        np.s_[1, 2],
        np.s_[:, -9::-1],
        np.s_[:, 9:-9:-2, 1:-1],
        np.s_[:, 2 : 2**40 : -1],
    ],
    ids=str,
)
def test_indexing(key, check):
    check(lambda x: x[key], floats(3, 4, 5))


def test_sizes_that_come_at_run_time(check):
    x, pair = floats(4, 6), np.int32([1, 2])
    check(lambda x, i: x[i[0] :, i[1] :: -1][i[0]], x, pair)
    check(lambda x, i: ops.slice(x, i, i - 2), x, pair)
    check(lambda x, i: ops.split_v(x, ops.pack([i[1], -1]), 1, 2), x, pair)
    check(lambda x, i: ops.pad(x, ops.pack([i, i])), x, pair)
    check(lambda x: ops.reshape(x, ops.pack([ops.shape(x)[1], -1])), x)
    check(lambda x: ops.transpose(x, ops.rank(x) - 1 - ops.range(0, ops.rank(x), 1)), x)
    check(lambda x: ops.squeeze(ops.ensure_shape(x[:1], [1, 6])), x)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)])
def test_windows(padding, stride, dilation, check):
    x, w = floats(2, 8, 7, 4), floats(3, 2, 2, 6)
    window = {"strides": [1, stride, stride, 1], "padding": padding}
    dilated = {**window, "dilations": [1, dilation, dilation, 1]}
    check(lambda x: ops.conv2d(ops.ensure_shape(x, [None, None, None, 4]), w, **dilated), x)
    check(lambda x: ops.depthwise_conv2d_native(x, floats(3, 2, 4, 2), **dilated), x)
    check(lambda x: [pool(x, [1, 3, 2, 1], **window) for pool in (ops.max_pool, ops.avg_pool)], x)

    def transposed(dy):
        return ops.conv2d_backprop_input(ops.pack([ops.shape(dy)[0], 8, 7, 4]), w, dy, **dilated)

    check(transposed, ops.conv2d(x, w, **dilated))


@pytest.mark.parametrize("attrs", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resizing_picks_the_same_pixels(attrs, check):
    for old, new in itertools.product([1, 6, 14], [1, 9, 21, 46]):
        resizes = ops.resize_nearest_neighbor, ops.resize_bilinear
        check(lambda x, n=new: [f(x, [n, 2], **attrs) for f in resizes], floats(1, old, 3, 2))  # noqa: B023


def test_signs_and_precision(check):
    a, b = np.int32([7, -7, 7, -7, 6]), np.int32([2, 2, -2, -2, -3])
    for dtype in np.int8, np.int64, np.float32:
        check(lambda a, b: [a // b, a % b], a.astype(dtype), b.astype(dtype))
    tiny = np.float32([1e-10, 3e-7, -1e-5, 1e30])
    check(lambda x: ops.log1p(x) / x, tiny)
    check(ops.log1p, np.float32([-1, -2, 0, np.inf]))
    check(lambda x: ops.leaky_relu(x, 0.1), np.float64([-1, 1]), tolerance=0)
    check(lambda x: [ops.max(x, 0), ops.min(x, 0)], np.zeros((0, 2), np.int8))
    check(lambda x: [ops.all(x, 0), ops.any(x, 0)], np.zeros((0, 2), bool))
    check(lambda x: ops.mean(ops.ensure_shape(x, [0, 2]), 0), floats(0, 2))
    check(lambda x: [ops.sum(x, 0), ops.cumsum(x, 0)], np.int8([100, 100, 100]))
    check(lambda x: ops.unsorted_segment_sum(x, [1, -1, 1], 2), np.float16([1, 2, 4]))
    check(lambda i: ops.one_hot(i, 3, 1.0, 0.0), np.int64([-1, 2, 3]))
    check(lambda x, i: ops.gather_v2(x, i, 2, 1), floats(2, 3, 4, 2), np.int32([[3, 0], [1, 1]]))
    check(lambda x: ops.einsum([x, x], "...ij,...kj->...ik"), floats(2, 3, 4))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_range_of_floats_keeps_its_length(dtype, check):
    for bounds in (0, 0.3, 0.1), (1, -2, -0.7), (1, 1, 1):
        check(ops.range, *(np.array(bound, dtype) for bound in bounds), tolerance=2e-3)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint64])
def test_integers_that_the_runtime_has_few_kernels_for(dtype, check):
    x = np.iinfo(dtype).max - np.arange(128, dtype=dtype).reshape(1, 4, 4, 8)
    pads = [[0, 0], [1, 2], [0, 1], [0, 0]]
    for layout in "NHWC", "NCHW":
        for move in ops.depth_to_space, ops.space_to_depth:
            check(functools.partial(move, block_size=2, data_format=layout), x)
    check(lambda x: [ops.pad_v2(x, pads, 7), ops.mirror_pad(x, pads, "REFLECT")], x)
    check(ops.select_v2, x % 2 == 0, x, x // 3)


def test_a_chain_of_computed_axes_is_walked_once(tmp_path, monkeypatch):
    with of.Graph() as graph:
        x, order = of.placeholder("float32", [2, 3], "x"), of.constant([0, 1])
        for _ in range(6):
            order = 1 - order
            x = ops.transpose(x, order)
    fed, run = [], of.Session.run
    monkeypatch.setattr(of.Session, "run", lambda *args: fed.append(len(args[2])) or run(*args))
    of.save_graph(graph, tmp_path / "model.onnx", outputs=x)
    assert fed == [0, 1, 1, 1, 1, 1]
    assert_same(runtime(tmp_path / "model.onnx").run(None, {"x": floats(2, 3)}), [floats(2, 3).T])


def test_ops_without_a_counterpart_are_listed_in_one_error(tmp_path):
    with of.Graph() as graph:
        x = of.placeholder("float32", [3], "x")
        ops.cumprod(ops.cholesky(x[:1, None], name="root"), 0, name="running")
    with pytest.raises(of.FormatError, match=r"(?s)2 ops .*Cholesky .*'root'.*Cumprod .*'running'"):
        of.save_graph(graph, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.transpose(x, ops.shape(x) - 1), "input perm, unless it is a constant"),
        (lambda x: ops.arg_max(x, ops.placeholder_with_default(0, [])), "unless it is a constant"),
        (lambda x: ops.cast(x, "float16", Truncate=True), "Truncate=True cannot be saved"),
        (lambda x: ops.not_equal(x, x[1:], False), "incompatible_shape_error=False"),
        (lambda x: ops.squeeze(x), "needs the rank of output"),
        (lambda x: x + of.placeholder("float32", name="z"), "needs the rank of input 'z'"),
        (lambda x: ops.cast(x, "complex64") + 1, "ONNX cannot express .*complex64"),
        (lambda x: ops.cast(x, "float8_e5m2"), "float8_e5m2 cannot be saved"),
        (lambda x: ops.einsum([x], "ij->ii"), "a letter that the output has twice"),
        (lambda x: ops.max_pool(x[None, None], *[[1, 1, 1, 2]] * 2, "VALID"), "over channels"),
    ],
)
def test_forms_without_a_counterpart_are_refused(build, message, tmp_path):
    with of.Graph() as graph:
        build(of.placeholder("float32", [None, None]))
    with pytest.raises(of.FormatError, match=message):
        of.save_graph(graph, tmp_path / "model.onnx")
