"""Converters against ONNX Runtime, on forms that ONNX's node tests leave out."""

import itertools

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, compare, load, one_node, parse, runtime
from opforge.formats.onnx import Backend

SEEDS = range(30)


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def random_window(random, count, *, may_dilate=True):
    def draw(low, high, n=count):
        return random.integers(low, high, n).tolist()

    kernel = draw(1, 4)
    attrs = {"kernel_shape": kernel, "strides": draw(1, 4)}
    padding = random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if padding == "NOTSET":
        attrs["pads"] = [int(random.integers(taps)) for taps in kernel * 2]
        attrs["dilations"] = draw(1, 3 if may_dilate else 2)
    else:
        attrs["auto_pad"] = str(padding)
    if padding.startswith("SAME"):  # ONNX Runtime crops where a stride skips the end
        attrs["strides"] = np.minimum(attrs["strides"], kernel).tolist()
    return attrs, draw(6, 11)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    random = np.random.default_rng(seed)
    attrs, space = random_window(random, 1 + seed % 2)
    group, per_group, multiplier = random.integers(1, 4, 3).tolist()
    w = floats(group * multiplier, per_group, *attrs["kernel_shape"])
    bias = floats(len(w)) if seed % 3 else None
    compare(
        "Conv", floats(2, group * per_group, *space), w, bias, group=group, dynamic=[1], **attrs
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    random = np.random.default_rng(seed)
    attrs, space = random_window(random, 1 + seed % 2)
    group, per_group, multiplier = random.integers(1, 3, 3).tolist()
    if "pads" in attrs:
        attrs["output_padding"] = [int(random.integers(n)) for n in attrs["strides"]]
    w, bias = (
        floats(group * per_group, multiplier, *attrs["kernel_shape"]),
        floats(group * multiplier),
    )
    compare("ConvTranspose", floats(2, len(w), *space), w, bias, group=group, **attrs)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("shape", [[8, 9], [6, 7], [10, 9]])
def test_conv_transpose_to_a_shape(auto_pad, shape):
    attrs = {"strides": [2, 2], "output_shape": shape, "auto_pad": auto_pad}
    compare("ConvTranspose", floats(1, 2, 4, 4), floats(2, 3, 3, 3), **attrs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pooling(seed, ceil_mode):
    random = np.random.default_rng(seed)
    attrs, space = random_window(random, 1 + seed % 3)
    x, attrs["ceil_mode"] = floats(2, 3, *space), ceil_mode
    compare("MaxPool", x, **attrs)
    compare("AveragePool", x, **attrs)
    if ceil_mode:
        attrs.pop("dilations", None)
    compare("AveragePool", x, count_include_pad=1, **attrs)


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "attrs",
    [
        *(
            {"nearest_mode": mode}
            for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        ),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ],
    ids=str,
)
def test_resize(coordinates, attrs):
    x, attrs = floats(2, 3, 6, 10), {**attrs, "coordinate_transformation_mode": coordinates}
    for scales in [2, 3], [0.75, 0.7], [1.5, 1]:
        compare("Resize", x, None, np.float32([1, 1, *scales]), dynamic=[2], **attrs)
    for sizes in [13, 4], [1, 20]:
        compare("Resize", x, None, None, ints(2, 3, *sizes), dynamic=[3], **attrs)


def test_resize_in_opset_11_has_empty_inputs():
    nothing = np.float32([])
    compare(
        "Resize", floats(1, 2, 3, 4), nothing, nothing, ints(1, 2, 5, 7), opset=11, mode="linear"
    )


def test_resize_keeps_a_nan_within_its_image():
    x = floats(2, 1, 2, 2)
    x[1] = np.nan
    compare("Resize", x, None, np.float32([1, 1, 2, 2]), dynamic=[2], mode="linear")


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps_its_bounds(step):
    for start, end in itertools.product([-9, -5, -2, 0, 3, 9], repeat=2):
        bounds = ints(start), ints(end), ints(-1), ints(step)
        compare("Slice", floats(2, 5), *bounds, dynamic=[1, 2, 3, 4])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    compare("Pad", floats(2, 4, 5), ints(0, 2, 1, 0, 1, 3), mode=mode, dynamic=[1])
    compare("Pad", floats(2, 4, 5), ints(-1, 2), None, ints(-1), mode=mode, dynamic=[1, 3])


def test_opset_11_forms():
    x = floats(2, 1, 3, 4)
    compare("Softmax", x, axis=2, opset=11)
    compare("LogSoftmax", x, opset=11)
    compare("Squeeze", x, axes=[1], opset=11)
    compare("Unsqueeze", x, axes=[-1, 0], opset=11)
    compare("ReduceSum", x, axes=[0, -1], keepdims=0, opset=11)
    compare("Split", x, axis=-1, split=[1, 3], outputs=2, opset=11)
    compare("Dropout", x, ratio=0.3, opset=11)


def test_integer_arithmetic_truncates():
    a, b = ints(7, -7, 7, -7, 6, 2**62 + 1), ints(2, 2, -2, -2, -3, -2)
    compare("Div", a, b, dynamic=[1])
    compare("Mod", a[:5], b[:5], fmod=1)
    compare("Pow", ints(-3, 3), ints(3, 20))


def test_edges():
    compare("Range", np.int64(3), np.int64(1), np.int64(1), dynamic=[1, 2])
    compare("Range", np.float32(0), np.float32(1), np.float32(-1))
    compare("Gather", floats(4, 3), ints(-1, 0, -4), dynamic=[1])
    compare("Expand", floats(3, 1), ints(2, 1, 4), dynamic=[1])
    compare("Expand", floats(2, 3, 1), ints(4), dynamic=[1])
    compare("Reshape", floats(2, 3, 4), ints(0, -1), dynamic=[1])
    compare("Flatten", floats(0, 3, 4))
    compare("TopK", ints(5, -(2**63), 2**63 - 1, 5), ints(3), largest=0, outputs=2)
    compare("ScatterND", floats(4, 2), ints([-1], [1]), floats(2, 2) + 5, dynamic=[1, 2])


@pytest.mark.parametrize("rows", [[0, 0], [1, 0, 1, -2, 2, 0, 0], []], ids=str)
def test_the_last_update_of_a_row_wins(rows, tmp_path):
    inputs = floats(3, 2), ints(*rows)[:, None], floats(len(rows), 2) + 5
    compare("ScatterND", *inputs, dynamic=[1, 2])
    model, feeds = one_node("ScatterND", inputs, {}, fed=(0, 1, 2))
    of.save_graph(load(model, tmp_path), tmp_path / "again.onnx")
    assert_same(runtime(tmp_path / "again.onnx").run(None, feeds), runtime(model).run(None, feeds))


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0, -0.3, -0.1), (1, 2, 0.25), (2, 1, 0.5)])
def test_a_range_of_floats_has_as_many_steps_as_in_onnx(bounds):
    compare("Range", *np.float32(bounds), dynamic=[1, 2])


@pytest.mark.parametrize("types", ["float[] x, int64[3] s", "float[2, 1, 3] x, int64[n] s"])
@pytest.mark.parametrize(("op_type", "shape"), [("Reshape", [0, -1, 1]), ("Expand", [1, 4, 3])])
def test_a_new_shape_needs_no_known_rank(op_type, shape, types):
    model = parse(f"g ({types}) => (float[] y) {{ y = {op_type}(x, s) }}")
    feeds = {"x": floats(2, 1, 3), "s": ints(*shape)}
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


def test_log_sum_exp_keeps_infinities_and_gradients(tmp_path):
    model = parse("""g (double[n, 2] x) => (double[n] y) {
        e = Exp(x) axes = Constant<value_ints = [1]>()
        s = ReduceSum<keepdims = 0>(e, axes) y = Log(s)
    }""")
    x = np.array([[1, 1], [0, -1], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    graph = load(model, tmp_path)
    dx = of.gradients(graph.value("y"), graph.value("x"))
    y, slopes = of.Session(graph).run(["y", dx], {"x": x})
    assert_same([y], runtime(model).run(None, {"x": x}), 1e-12)
    np.testing.assert_allclose(slopes[:2], of.ops.softmax(x[:2]))


def test_shape_arithmetic_keeps_the_static_sizes(tmp_path):
    model = parse("""g (float[batch, length, 12] x) => (float[batch, length, 3, 4] y)
        <int64 last = {-1}, int64 three = {3}, int64[1] zero = {0}, int64[1] two = {2}> {
        shape = Shape(x) leading = Slice(shape, zero, two) width = Gather(shape, last)
        size = Div(width, three) heads = Unsqueeze(three, zero) depth = Unsqueeze(size, zero)
        wanted = Concat<axis = 0>(leading, heads, depth) y = Reshape(x, wanted)
    }""")
    graph = load(model, tmp_path)
    assert graph.value("y").shape == [None, None, 3, 4]
    assert not {"FloorDiv", "GatherV2", "SelectV2"} & {node.op.name for node in graph}
    assert of.Session(graph).run("y", {"x": floats(0, 5, 12)}).shape == (0, 5, 3, 4)


def test_conv_lies_between_transposes_with_its_weight_laid_out(tmp_path):
    model, _ = one_node("Conv", [floats(1, 2, 5, 5), floats(4, 2, 3, 3)], {})
    graph = load(model, tmp_path)
    steps = [node for node in graph if node.inputs]
    assert [node.op.name for node in steps] == ["Transpose", "Conv2D", "Transpose"]
    weight = steps[1].inputs[1].constant
    assert (weight.shape, weight.flags.c_contiguous) == ((3, 3, 2, 4), True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("Conv", [floats(1, 1, 2, 2, 2, 2)] * 2, {}, "a convolution in 4 dimensions is not"),
        ("Conv", [floats(1, 4, 3), floats(2, 2, 1)], {}, r"\[1, 4, 3\] and \[\?, 2, \?\]"),
        ("Conv", [floats(1, 1, 3)] * 2, {"strides": [0]}, "strides must have 1 items"),
        ("Cast", [floats(1)], {"to": 8}, "a cast from float32 to string is not supported"),
        ("Cast", [floats(1)], {"to": 99}, "element type 99 is not supported"),
        ("Gelu", [floats(1)], {"approximate": "fast"}, "approximate='fast' is not supported"),
        ("Resize", [ints(1, 2), None, np.float32([2])], {"mode": "linear"}, "'linear' for int64"),
        ("Relu", [floats(1)], {"alpha": 1.0}, "no attribute 'alpha' in opset 21"),
        ("LeakyRelu", [floats(1)], {"alpha": 1}, "alpha must be of type FLOAT"),
        ("Concat", [floats(1)], {}, "attribute axis is missing"),
        (
            "Pad",
            [floats(1), ints(0, 0, 0, 0), None, ints(0, 0)],
            {},
            "2 axes of a tensor of rank 1",
        ),
        ("Gather", [floats(2), np.float32(0.5)], {}, "must be integers, not float32"),
        ("Add", [floats(1)], {}, "cannot have 1 input"),
        ("Add", [None, floats(1)], {}, "input A is left out"),
        ("Add", [floats(2), floats(3)], {}, "broadcast"),
    ],
)
def test_refusals_name_the_node_and_the_form(op_type, inputs, attrs, message):
    model, _ = one_node(op_type, inputs, attrs)
    with pytest.raises(of.FormatError, match=rf"^{op_type} \(node 'y0'\): .*{message}"):
        Backend.prepare(model)
    assert not Backend.is_compatible(model)
