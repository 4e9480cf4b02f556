"""Custom nodes, functions, and converters that users add."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import inliner
from onnx.reference import ReferenceEvaluator

import opforge as of
from onnx_models import assert_same, load, needs_inference, parse, runtime
from opforge.formats.onnx import (
    Backend,
    exporter,
    importer,
    reference_ops,
    register_schema,
)

X = np.float32([[3, 4], [1, -1], [0, 2]])
W = np.float32([2, 0.5])


def formula(x, w, *, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def decomposed(x, w, *, eps):
    return x * of.ops.rsqrt(of.ops.mean(x * x, -1, keep_dims=True) + eps) * w


@pytest.fixture
def rms_norm():
    op = (
        of.register_op("RmsNorm")
        .attr("T: {float, double}")
        .attr("eps: float > 0 = 1e-6")
        .input("x: T[..., d]")
        .input("w: T[d]")
        .output("y: T[..., d]")
        .doc("Scales each row to a root mean square of 1.")
    )
    op.kernel(formula)
    return op


@pytest.fixture
def save(tmp_path):
    def save(build):
        with of.Graph() as graph:
            outputs = build(of.placeholder("float32", [None, 2], "x"))
        of.save_graph(graph, tmp_path / "model.onnx", outputs=outputs)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return onnx.load(tmp_path / "model.onnx")

    return save


def test_round_trip_as_a_custom_node(rms_norm, save, tmp_path):
    model = save(lambda x: rms_norm(x, W, eps=0.2, name="y"))
    assert [(n.domain, n.op_type) for n in model.graph.node] == [("opforge", "RmsNorm")]
    graph, expected = load(model, tmp_path), [formula(X, W, eps=0.2)]
    assert (graph.node("y").op, graph.node("y").attrs["eps"]) == (rms_norm, 0.2)
    assert_same(of.Session(graph).run(["y"], {"x": X}), expected)
    evaluator = ReferenceEvaluator(model, new_ops=reference_ops(model))
    assert_same(evaluator.run(None, {"x": X}), expected)


def test_round_trip_as_a_function(rms_norm, save, tmp_path):
    rms_norm.decomposition(decomposed)
    model = save(lambda x: rms_norm(rms_norm(rms_norm(x, W), W), W, eps=0.5, name="y"))
    assert [node.op_type for node in model.graph.node] == ["RmsNorm", "RmsNorm", "RmsNorm_1"]
    assert [function.name for function in model.functions] == ["RmsNorm", "RmsNorm_1"]
    expected = [formula(formula(formula(X, W, eps=1e-6), W, eps=1e-6), W, eps=0.5)]
    assert_same(runtime(model).run(None, {"x": X}), expected)
    assert_same(ReferenceEvaluator(model).run(None, {"x": X}), expected)
    without_the_op = load(model, tmp_path, registry=of.Registry())
    assert_same(of.Session(without_the_op).run(["y"], {"x": X}), expected)


def test_functions_nest_and_keep_integer_constants(rms_norm, save, tmp_path):
    rms_norm.decomposition(decomposed)
    op = of.register_op("Ns>Twice").input("x: float[n, d]").input("axis: int32[]")
    op = op.output("joined: float[_, _]").output("same: float[n, d]")
    op.decomposition(lambda x, axis: (of.ops.concat_v2([x, rms_norm(x, W)], axis), x))
    model, expected = save(lambda x: op(x, 1, name="y")), op(X, 1)
    assert_same(runtime(model).run(["y", "y:1"], {"x": X}), expected)
    assert_same(of.Session(load(model, tmp_path)).run(["y", "y:1"], {"x": X}), expected)


def test_an_endless_decomposition_is_refused(rms_norm, save):
    rms_norm.decomposition(lambda x, w: rms_norm(x, w))
    with pytest.raises(of.FormatError, match=r"RmsNorm .*nests more than 32 deep"):
        save(lambda x: rms_norm(x, W))


@needs_inference
def test_the_schema_comes_from_the_declaration(rms_norm):
    schema = register_schema(rms_norm)
    assert (schema.domain, schema.doc) == ("opforge", rms_norm.op_def.doc)
    assert [(formal.name, formal.type_str) for formal in schema.inputs] == [("x", "T"), ("w", "T")]
    assert set(schema.type_constraints[0].allowed_type_strs) == {"tensor(float)", "tensor(double)"}
    assert schema.attributes["eps"].default_value.f == np.float32(1e-6)


@needs_inference
def test_onnx_infers_and_checks_shapes_by_the_declaration(rms_norm, save):
    model = save(lambda x: -rms_norm(x, W, name="inner"))
    (info,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
    assert (info.name, info.type.tensor_type.shape.dim[1].dim_value) == ("inner", 2)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    with pytest.raises(
        onnx.shape_inference.InferenceError, match="RmsNorm: d is 3 in x but 2 in w"
    ):
        onnx.checker.check_model(model, full_check=True)


def test_every_kind_of_attr_and_list_survives(save, tmp_path):
    attrs = {
        "run": ("string", "caf\udce9"),
        "count": ("int", -(2**63)),
        "third": ("float", 1 / 3),
        "huge": ("float", 1e300),
        "flag": ("bool", True),
        "kind": ("type", of.as_dtype("uint16")),
        "form": ("shape", of.Shape([None, 0])),
        "floats": ("list(float)", (0.1, 1e-60)),
        "none": ("list(float)", ()),
        "words": ("list(string)", ()),
        "flags": ("list(bool)", (False, True)),
        "forms": ("list(shape)", (of.Shape(None), of.Shape([]))),
        "callee": ("func", "f"),
    }
    op = of.register_op("Kinds").attr("N: int").attr("Ts: list(type)").attr("table: tensor")
    for name, (spec, _) in attrs.items():
        op.attr(f"{name}: {spec}")
    op.input("xs: N * float").input("rest: Ts").output("ys: N * float[_, _]").output("n: int64[]")
    op.kernel(lambda xs, rest, *, table: ([x * table for x in xs], np.int64(len(rest))), label="b")
    values = {name: value for name, (_, value) in attrs.items()}

    def build(x):
        ys, n = op.using("b")([x, -x], [np.int8(1), x], table=W, name="y", **values)
        return [*ys, n]

    model, expected = save(build), [X * W, -X * W, np.array(2)]
    graph = load(model, tmp_path)
    (node,) = (node for node in graph if node.op is op)
    assert {name: node.attrs[name] for name in values} == {**values, "callee": node.attrs["callee"]}
    assert node.attrs["callee"].name == "f"
    assert_same(of.Session(graph).run(["y", "y:1", "y:2"], {"x": X}), expected)
    evaluator = ReferenceEvaluator(model, new_ops=reference_ops(model))
    assert_same(evaluator.run(None, {"x": X}), expected)


def test_an_edited_float_attribute_wins_over_its_exact_copy(rms_norm, save, tmp_path):
    model = save(lambda x: rms_norm(x, W, eps=1 / 3, name="y"))
    model.graph.node[0].attribute[0].f = 0.25
    assert load(model, tmp_path).node("y").attrs["eps"] == 0.25


def test_a_default_is_not_written(rms_norm, save):
    assert not save(lambda x: rms_norm(x, W, eps=1e-6)).graph.node[0].attribute


def test_a_gradient_kernel_saves_like_any_op(rms_norm, save, tmp_path):
    rms_norm.gradient_kernel(lambda ctx, dy: (dy * 7, None))

    def build(x):
        dx = of.gradients(rms_norm(x, W), x)
        return of.ops.identity(dx, name="dx")

    assert (of.Session(load(save(build), tmp_path)).run("dx", {"x": X}) == 7).all()


def foreign(call):
    return parse(f"g (float[n, 2] x, float[2] w) => (float[n, 2] y) {{ y = {call} }}")


def test_a_node_in_any_custom_domain_binds(rms_norm):
    result = Backend.run_model(foreign("custom.RmsNorm<eps = 0.5>(x, w)"), [X, W])
    assert_same([result["y"]], [formula(X, W, eps=0.5)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("RmsNorm<eps = -1.0>(x, w)", "attr eps is -1.0, but must be > 0"),
        ("RmsNorm<esp = 1.0>(x, w)", "there is no attr 'esp'"),
        ('RmsNorm<eps = "a">(x, w)', "must be a float"),
        ("RmsNorm(x, x)", "input w has shape"),
        ("RmsNorm(x)", "it has 1 input, but needs 2"),
    ],
)
def test_a_custom_node_is_validated(rms_norm, call, message):
    with pytest.raises(of.FormatError, match=rf"custom::RmsNorm \(node 'y'\): .*{message}"):
        Backend.prepare(foreign(f"custom.{call}"))


def test_a_runtimes_op_is_not_taken_for_the_standard_op_of_its_name():
    with pytest.raises(of.FormatError, match=r"com\.microsoft::Relu"):
        Backend.prepare(foreign("com.microsoft.Relu(x)"))


def test_a_shadowing_op_changes_no_file(save, tmp_path):
    standard = save(lambda x: of.ops.relu(x, name="y"))
    shadow = of.register_op("Relu").input("x: float[...]").output("y: float[...]")
    shadow.kernel(lambda x: x + 1)
    shadowed = save(lambda x: shadow(x, name="y"))
    for model, expected in (standard, X.clip(0)), (shadowed, X + 1):
        assert_same(of.Session(load(model, tmp_path)).run(["y"], {"x": X}), [expected])


def test_a_missing_op_is_reported_with_its_module(rms_norm, save, tmp_path):
    model = save(lambda x: rms_norm(x, W, eps=0.5))
    with pytest.raises(
        of.FormatError, match=r"(?s)RmsNorm .*by the module.*register_op.*eps: float"
    ):
        load(model, tmp_path, registry=of.Registry())


def test_loading_runs_no_custom_kernel(save, tmp_path):
    op = of.register_op("Loud").input("x: float[...]").output("y: float[...]")
    op.kernel(lambda x: pytest.fail("it ran"))
    assert op in [node.op for node in load(save(lambda x: x * op(W)), tmp_path)]


def test_the_file_gives_the_rank_that_a_declaration_lacks(save, tmp_path):
    op = of.register_op("Vague").input("x: float").output("y: float")
    op.kernel(lambda x: x + 1)
    model = save(lambda x: of.ops.neg(of.ops.ensure_shape(op(x), [None, 2]), name="y"))
    model.graph.node[-1].op_type = "Flatten"  # its converter needs the rank
    graph = load(model, tmp_path)
    assert_same(of.Session(graph).run(["y"], {"x": X}), [X + 1])
    of.save_graph(load(foreign("custom.Vague(x)"), tmp_path), tmp_path / "again.onnx")
    assert of.load_graph(tmp_path / "again.onnx").value("y").shape == [None, None]


def test_a_custom_node_may_lie_in_a_function(rms_norm, save, tmp_path):
    op = of.register_op("Outer").input("x: float[n, 2]").output("y: float[n, 2]")
    op.decomposition(lambda x: -rms_norm(x, W))
    model, expected = save(lambda x: op(x, name="y")), [-formula(X, W, eps=1e-6)]
    assert_same(of.Session(load(model, tmp_path)).run(["y"], {"x": X}), expected)
    model = inliner.inline_local_functions(model)
    evaluator = ReferenceEvaluator(model, new_ops=reference_ops(model))
    assert_same(evaluator.run(None, {"x": X}), expected)


def test_a_node_cannot_claim_far_more_outputs_than_it_lists():
    of.register_op("Many").attr("n: int").input("x: float").output("ys: n * float")
    with pytest.raises(of.FormatError, match="it has 1 output, but the op has 900000"):
        Backend.prepare(foreign("custom.Many<n = 900000>(x)"))


def test_an_effect_that_a_node_waits_for_is_not_dropped(save):
    op = of.register_op("Note").input("x: float[...]").output("y: float[...]").stateful()

    def build(x):
        with of.control_dependencies([op(x, name="note")]):
            return -x

    with pytest.raises(of.FormatError, match=r"control dependency on stateful Note \(node 'note'"):
        save(build)


def test_a_ref_input_is_refused(save):
    op = of.register_op("Bump").input("x: Ref(float)").output("y: float[]")
    with pytest.raises(of.FormatError, match=r"Bump .*Ref input"):
        save(op)


def test_users_add_and_shadow_importers():
    @importer("Softsign")
    @importer("Softsign", domain="custom")
    def softsign(x):
        return x / (abs(x) + 1)

    @importer("LeakyRelu")
    def only_the_default(x):
        return of.ops.leaky_relu(x, 0.01)

    for call in "Softsign(x)", "custom.Softsign(x)":
        assert_same(Backend.run_model(foreign(call), [X, W]), [X / (abs(X) + 1)])
    assert Backend.is_compatible(foreign("LeakyRelu<alpha = 0.01>(x)"))
    with pytest.raises(of.FormatError, match=r"attribute 'alpha' = 0\.5 is not supported"):
        Backend.prepare(foreign("LeakyRelu<alpha = 0.5>(x)"))
    with pytest.raises(of.RegistrationError, match="replace=True"):
        exec("importer('Softsign')(abs)", {"importer": importer, "__name__": "elsewhere"})


def test_users_add_exporters(rms_norm, save):
    @exporter(rms_norm)
    def _(onnx, x, w, *, eps):
        mean = onnx.ReduceMean(onnx.Mul(x, x), [-1])
        return onnx.Mul(onnx.Div(x, onnx.Sqrt(onnx.Add(mean, np.array(eps, x.dtype)))), w)

    model = save(lambda x: rms_norm(x, W, eps=0.5))
    assert_same(runtime(model).run(None, {"x": X}), [formula(X, W, eps=0.5)])


def test_onnx_loads_only_when_used_and_the_process_ends_cleanly(tmp_path):
    code = """
import sys, opforge as of
op = of.register_op("Same").input("x: float[...]").output("y: float[...]")
with of.Graph() as graph:
    op(of.ops.relu(of.placeholder("float32", [1])))
assert not any("onnx" in name for name in sys.modules)
of.save_graph(graph, "model.onnx")
"""
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")


def test_handles_and_their_types_are_refused(save, tmp_path):
    create = of.register_op("Create").output("h: variant")
    find = of.register_op("Find").attr("T: type").input("h: T").output("y: float[]")
    hidden = of.register_op("Hidden").input("x: float[...]").output("y: float[]")
    hidden.decomposition(lambda x: find(of.Handle({})))
    for build, message in [
        (lambda x: find(of.constant(of.Handle({}), name="h")), r"'h'.*Handle\(<dict>\)"),
        (lambda x: hidden(x, name="h"), r"'h'.*Handle\(<dict>\)"),
        (lambda x: find(create(name="h")), "'h'.*the type variant holds a Handle"),
        (lambda x: find(of.placeholder("resource", name="h")), "'h'.*the type resource holds a"),
    ]:
        with pytest.raises(of.FormatError, match=message):
            save(build)
    assert not list(tmp_path.iterdir())
