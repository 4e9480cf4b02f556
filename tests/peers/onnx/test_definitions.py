"""Ops that load through their schema's function or the version converter, or past the schema."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import opforge as of
from onnx_models import assert_same, compare, load, needs_onnx, one_node, parse, runtime
from opforge.formats.files import summarize
from opforge.formats.onnx import Backend, converters, importer

NETWORKS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_ops_with_no_converter_load_through_their_functions():
    assert {("", "Mish"), ("", "GroupNormalization")}.isdisjoint(converters.IMPORTERS)
    compare("Mish", floats(2, 3))
    compare("Shrink", floats(2, 3), bias=0.2, opset=9)  # its function is of opset 18
    compare("GroupNormalization", floats(2, 4, 3), floats(4), floats(4), num_groups=2)
    compare("MeanVarianceNormalization", floats(2, 3, 4, 2), axes=[0, 2], opset=9)


@needs_onnx("1.19", "Attention")
def test_a_function_depends_on_which_inputs_and_outputs_there_are():
    q, k, past = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 1, 8)
    compare("Attention", q, k, -k, opset=23, is_causal=1)
    compare("Attention", q, k, -k, None, past, past, opset=23, outputs=3)


def test_a_function_rounds_float16_once():
    x = floats(500).astype(np.float16)
    found, exact = (
        Backend.run_model(*one_node("Mish", [given], {}))[0] for given in (x, x.astype(np.float32))
    )
    np.testing.assert_array_equal(found, exact.astype(np.float16), strict=True)


def test_errors_and_new_nodes_are_named_after_the_users_node(tmp_path):
    text = """g (float[2, {}, 3] x, float[4] w) => (float[] y) {{
        norm = GroupNormalization<num_groups = 2>(x, w, w) y = Neg(norm)
    }}"""
    graph = load(parse(text.format(4)), tmp_path)
    assert {node.name.partition("/")[0] for node in graph} == {"x", "w", "norm", "y"}
    with pytest.raises(of.FormatError, match=r"GroupNormalization \(node 'norm'\): through Re"):
        load(parse(text.format(5)), tmp_path)


def test_an_op_is_missing_if_its_function_needs_one_that_is(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Mish(x) }")
    load(model, tmp_path)
    assert not summarize(tmp_path / "model.onnx").missing
    del converters.IMPORTERS["", "Tanh"]
    message = r"Mish \(1 node: 'y'\)\. It is ONNX's own, and needs a converter, or one for Tanh"
    with pytest.raises(of.FormatError, match=message):
        load(model, tmp_path)
    assert [op.name for op in summarize(tmp_path / "model.onnx").missing] == ["Mish"]


def test_ops_inside_bodies_are_counted_and_found_missing(tmp_path):
    model = parse("""g (bool c, int32[2] x) => (int32[2] y) { y = If(c) <
        then_branch = a () => (int32[2] r) { r = custom.Odd(x) },
        else_branch = b () => (int32[2] s) { t = Neg(x) s = Neg(t) }
    > }""")
    onnx.save(model, tmp_path / "model.onnx")
    summary = summarize(tmp_path / "model.onnx")
    assert summary.op_counts == {"If": 1, "custom::Odd": 1, "Neg": 2}
    assert '.input("x: int32")' in summary.missing[-1].starter


IMAGE = floats(1, 2, 4, 5)


@pytest.mark.parametrize(
    ("opset", "op_type", "inputs", "attrs"),
    [
        (7, "Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}),
        (9, "Upsample", [IMAGE, np.float32([1, 1, 2.5, 2])], {"mode": "linear"}),
        (10, "Resize", [IMAGE, np.float32([1, 1, 2.5, 0.6])], {}),
        (10, "Resize", [IMAGE, np.float32([1, 1, 0.6, 2])], {"mode": "linear"}),
        (9, "Slice", [IMAGE], {"starts": [1, -3], "ends": [99, -1], "axes": [2, 3]}),
        (9, "Pad", [np.float64([1, 2])], {"pads": [1, 2], "value": 0.5}),
        (9, "Pad", [IMAGE], {"pads": [0, 0, 1, 2] * 2, "mode": "reflect"}),
        (9, "Pad", [IMAGE], {"pads": [0, 0, 1, 2] * 2, "mode": "edge", "value": 0.5}),
        (9, "Clip", [IMAGE], {"max": 0.5}),
        (9, "TopK", [IMAGE], {"k": 2, "outputs": 2}),
        (9, "Softmax", [IMAGE], {}),
        (7, "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [0, 1, 1, 0]}),
        (7, "BatchNormalization", [IMAGE, *[np.float32([1, 2])] * 4], {"spatial": 1}),
        (7, "Gemm", [floats(2, 3), floats(4, 3), floats(4)], {"transB": 1}),
    ],
)
def test_old_forms(opset, op_type, inputs, attrs):
    compare(op_type, *inputs, opset=opset, **attrs)


@pytest.mark.parametrize("node", ["Add<broadcast = 1, axis = 1>", "PRelu"])
def test_an_old_broadcast_that_the_converter_would_lose_is_refused(node, tmp_path):
    model = parse(f"g (float[3, 3, 3] x, float[3] b) => (float[] y) {{ y = {node}(x, b) }}", 6)
    with pytest.raises(of.FormatError, match=r"node 'y'.* from opset 6: .*broadcast from axis 1"):
        load(model, tmp_path)


def test_an_old_model_keeps_its_names_custom_ops_and_external_data(tmp_path):
    @importer("Twice", domain="custom")
    def twice(x):
        return x * 2

    text = """g (float[3] x) => (float[3] y) {
        clipped = Clip<min = 0.0>(w) more = custom.Twice(clipped) y = Add(more, x)
    }"""
    model, path = parse(text, opset=9), tmp_path / "model.onnx"
    model.graph.initializer.append(numpy_helper.from_array(np.float32([-1, 1, 2]), "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    ones = np.ones(3, np.float32)
    assert of.Session(of.load_graph(path)).run("y", {"x": ones}).tolist() == [1, 3, 5]
    cut = of.load_graph(path, inputs={"clipped": "float32"}, outputs="more")
    assert of.Session(cut).run("more", {"clipped": ones}).tolist() == [2, 2, 2]


@pytest.mark.parametrize("path", NETWORKS, ids=lambda path: path.stem)
def test_the_networks_of_opset_9(path):
    """Their weights are all one number, so the final Softmax hides all. Its input is compared."""
    model = onnx.load(path)
    last = model.graph.node[-1]
    if last.op_type == "Softmax":
        model.graph.output.add(name=last.input[0])
    session = runtime(model)
    feeds = {info.name: floats(*info.shape) for info in session.get_inputs()}
    assert_same(Backend.run_model(model, feeds), session.run(None, feeds), 1e-3)


def test_the_schema_does_not_overrule_a_users_converter(tmp_path):
    @importer("Unheard")
    @importer("Relu")
    @importer("Softmax")
    def scaled(x, y, *, by, opset):
        return x * y * by + opset

    for op_type, opset in ("Unheard", 17), ("Relu", 17), ("Softmax", 9):
        model = parse(f"g (float[1] x) => (float[1] y) {{ y = {op_type}<by = 2>(x, x) }}", opset)
        assert Backend.run_model(model, [np.float32([3])])[0].tolist() == [18 + opset]


def test_a_declared_op_serves_in_the_default_domain_unless_onnx_has_it(tmp_path):
    registry = of.Registry()
    for name in "Unheard", "Mish":
        op = of.register_op(name, registry=registry).input("x: float").output("y: float")
        op.kernel(lambda x: x + 1)
    model = parse("g (float[1] x) => (float[1] y) { zero = Mish(x) y = Unheard(zero) }")
    assert Backend.prepare(model, registry=registry).run([np.float32([0])])[0].tolist() == [1]
    with pytest.raises(of.FormatError, match=r'register_op\("Unheard"\)'):
        load(model, tmp_path)
    with pytest.raises(of.FormatError, match="lacks:\n    Square"):  # not the standard op
        load(parse("g (float[1] x) => (float[1] y) { y = Square(x) }"), tmp_path)


def test_a_model_that_onnx_runtime_optimised_loads_with_its_starters(tmp_path):
    text = """g (float[n, 3, 4] x, float[4, 4] m) => (float[n, 3, 4] y)
        <float two = {2}, float eps = {1e-5}, float[4] w = {1, 2, 3, 4}> {
        mean = ReduceMean<axes = [-1]>(x) d = Sub(x, mean) s = Pow(d, two)
        v = ReduceMean<axes = [-1]>(s) e = Add(v, eps) r = Sqrt(e) q = Div(d, r)
        p = Mul(q, w) normal = Add(p, w) product = MatMul(normal, m) h = Mul(product, two)
        y = Softmax<axis = -1>(h)
    }"""
    options, path = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    session = onnxruntime.InferenceSession(parse(text, opset=11).SerializeToString(), options)
    summary = summarize(path)
    assert "LayerNormalization" in summary.op_counts
    (fused,) = summary.missing
    assert fused.name == "com.microsoft::FusedMatMul"
    registry = of.Registry()
    source = fused.starter.replace('MatMul")', 'MatMul", registry=registry)', 1)
    source = source.replace("raise NotImplementedError", "return x0 @ x1 * alpha")
    exec(source, {"of": of, "registry": registry, "__name__": "starter"})
    feeds = {"x": floats(2, 3, 4), "m": floats(4, 4)}
    found = of.Session(of.load_graph(path, registry=registry)).run(["y"], feeds)
    assert_same(found, session.run(None, feeds), 1e-4)
