"""Absent inputs, which are empty names, and attrs that are None."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import opforge as of
from declaring import declare, raises
from onnx_models import assert_same, load, needs_inference, parse, runtime
from opforge.formats.onnx import Backend, exporter, importer, reference_ops, register_schema

X = np.float32([1, 2])


def formula(x, bias, extra, w, last, *, scale):
    y = x * w if scale is None else x * w * scale
    for weight, term in enumerate([bias, last, *(extra or ())], 2):
        y = y if term is None else y + term * weight
    return y + 100 if extra is None else y


@pytest.fixture
def mix():
    op = of.register_op("Mix").attr("N: int >= 0").attr("scale: float = None")
    op.input("x: float[n]").input("bias: float[n]?").input("extra: N * float[n]?")
    op.input("w: float[n]").input("last: float[n]?").output("y: float[n]")
    op.kernel(formula)
    return op


@pytest.fixture
def save(tmp_path):
    def save(build):
        with of.Graph() as graph:
            y = of.ops.identity(build(of.placeholder("float32", ["batch"], "x")), name="y")
        of.save_graph(graph, tmp_path / "model.onnx", outputs=y)
        return onnx.load(tmp_path / "model.onnx"), of.Session(graph).run([y], {"x": X})

    return save


def foreign(body, functions=""):
    return parse(f"g (float[2] x, int64[2] i) => (float[2] y) {{ {body} }}", functions=functions)


@pytest.mark.parametrize("form", ["custom", "function"])
@pytest.mark.parametrize("length", [None, 0, 2])
@pytest.mark.parametrize(("bias", "rest"), [(None, {}), (X, {}), (None, {"last": X, "scale": 3})])
def test_a_call_and_its_gradient_come_back(mix, save, tmp_path, form, length, bias, rest):
    if form == "function":
        mix.decomposition(formula)
    else:

        @mix.gradient_kernel
        def _(ctx, dy):
            _, bias, extra, _, last = ctx.inputs
            d_bias, d_last = (None if x is None else dy for x in (bias, last))
            return 2 * dy, d_bias, extra and [3 * dy] * len(extra), 7 * dy, d_last

    def build(x):
        if form == "function":  # ONNX has no op for the gradient of a broadcast to unknown sizes
            x = of.ops.ensure_shape(x, [2])
        y = mix(x, bias, None if length is None else [x] * length, -x, **rest)
        return y + of.gradients(y, x)

    model, expected = save(build)
    assert_same(of.Session(load(model, tmp_path)).run(["y"], {"x": X}), expected)
    if form == "function":
        runner = runtime(model)
    else:
        runner = ReferenceEvaluator(model, new_ops=reference_ops(model))
    assert_same(runner.run(None, {"x": X}), expected)


def test_what_is_absent_is_an_empty_name_or_no_attribute(mix, save):
    node = save(lambda x: mix(x, None, None, x))[0].graph.node[0]
    assert (node.input, node.attribute) == (["x", "", "", "x", ""], [])


def test_a_type_that_no_input_shows_is_written(save, tmp_path):
    op = of.register_op("Like").attr("T: type").input("x: float[n]").input("like: T?")
    op.output("y: T[n]").kernel(lambda x, like, *, T: x.astype(T.numpy))
    model, expected = save(lambda x: op(x, T="int32"))
    assert_same(of.Session(load(model, tmp_path)).run(["y"], {"x": X}), expected)


@needs_inference
def test_the_schema_has_optional_parameters_and_infers_past_gaps():
    op = of.register_op("Sized").attr("k: int = None").input("x: float[n]").input("b: float[n]?")
    op.input("size: int64[1]").input("c: float[3]?").output("y: float")
    op.shape_fn(lambda x, b, size, c, *, size_value: x + list(size_value))
    schema = register_schema(op)
    assert [x.option.name for x in schema.inputs] == ["Single", "Optional"] * 2
    assert not schema.attributes["k"].required

    def infer(inputs):
        head = "g (float[n] x, float[2] z) => () <int64[1] s = {4}>"
        model = parse(f"{head} {{ y = opforge.Sized({inputs}) }}")
        model.opset_import.append(helper.make_opsetid("opforge", 1))
        return onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info

    assert helper.printable_type(infer('x, "", s')[0].type) == "FLOAT, nx4"
    with raises(onnx.shape_inference.InferenceError, "Sized", "input c"):
        infer('x, "", s, z')


def test_converters_get_none(mix, save):
    exporter(mix)(lambda onnx, x, bias, extra, w, last, *, scale: onnx.Clip(x, bias, X[0]))
    model, _ = save(lambda x: mix(x, None, None, x))
    assert runtime(model).run(None, {"x": X})[0].tolist() == [1, 1]
    importer("Pick", domain="custom")(lambda a, b, c, d=3: b * d if a is c is None else a)
    model = foreign('y = custom.Pick("", x, "", "")')
    assert_same(Backend.run_model(model, [X, [0, 0]]), [3 * X])


def test_a_function_passes_a_gap_on(mix):
    header = '<domain: "local", opset_import: ["custom": 1]>'
    function = f'{header} F (a, b, c) => (r) {{ r = custom.Mix(a, b, "", c) }}'
    model = foreign('y = local.F(x, "", x)', function)
    assert_same(Backend.run_model(model, [X, [0, 0]]), [X * X + 100])


def test_a_file_from_before_the_op_gained_optional_arguments_loads(save, tmp_path):
    def version(*more, **options):
        registry = of.Registry()
        inputs = ["x: float[n]", *more]
        op = declare(inputs=inputs, outputs=["y: float[n]"], registry=registry, **options)
        op.kernel(lambda x, *rest: x * x)
        op.gradient_kernel(lambda ctx, dy: (2 * ctx.inputs[0] * dy, None)[: len(inputs)])
        return op, registry

    old, new = version(), version("b: float?", attrs=["k: int = None"])
    for (op, _), (_, registry) in (old, new), (new, old):
        model, expected = save(lambda x, op=op: of.gradients(op(x), x))
        graph = load(model, tmp_path, registry=registry)
        assert_same(of.Session(graph).run(["y"], {"x": X}), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('Mix("", x, "", x)', "its input 0 is left out, but x is not optional"),
        ('Mix<N = 2>(x, "", x, "", x)', "its input 3 is left out, but extra is a list"),
        ('Mix(x, "", x, x, x)', "no value was given for attr 'N"),
        ("Mix(x)", "it has 1 input, but needs 2"),
    ],
)
def test_gaps_are_validated(mix, call, message):
    with raises(of.FormatError, "Mix (node 'y')", message):
        Backend.prepare(foreign(f"y = custom.{call}"))


@pytest.mark.parametrize("xs", [None, []])
def test_an_absent_list_is_not_an_empty_one(save, tmp_path, xs):
    op = of.register_op("My").attr("N: int >= 0 = 0").input("xs: N * float?").input("x: float[2]")
    op.output("y: float[2]").kernel(lambda xs, x: -x if xs is None else x)
    model, expected = save(lambda x: op(xs, x))
    assert_same(of.Session(load(model, tmp_path)).run(["y"], {"x": X}), expected)


@pytest.mark.parametrize(
    ("body", "specs"),
    [
        ('y = custom.My(x, "", i)', ['"x0: float"', '"x1: T?"', '"x2: int64"']),
        (
            "a = custom.My<k = 1>(x, i) y = custom.My(x)",
            ["k: int = None", '"x0: float"', '"x1: int64?"'],
        ),
        ('a = custom.My<N = 2>(x, x, i) y = custom.My("", i)', ["N * float?", '"x1: int64"']),
        (
            " ".join(f"a{n} = custom.My(x, i)" for n in range(150)) + ' y = custom.My("", i)',
            ['"x0: float?"', '"x1: int64"'],
        ),
    ],
    ids=["gap", "trailing", "list", "late"],
)
def test_the_starter_declaration_makes_the_file_load(tmp_path, body, specs):
    model = foreign(body)
    outputs = [node.output[0] for node in model.graph.node]
    with raises(of.FormatError, *specs) as caught:
        load(model, tmp_path, outputs=outputs)
    exec(str(caught.value).partition("fit the nodes:")[2], {})
    assert load(model, tmp_path, outputs=outputs).value("y").dtype == "float32"


def test_a_starter_takes_an_output_type_from_the_nodes_that_read_it(tmp_path):
    model = parse("""g (float[2] x) => (float[2] y) <float scale = {1}, uint8 zero = {0}> {
        q = custom.My(x)
        t = Transpose(q)
        y = DequantizeLinear(t, scale, zero)
    }""")
    with raises(of.FormatError, '.output("y: uint8")\n') as caught:
        load(model, tmp_path)
    exec(str(caught.value).partition("fit the nodes:")[2].replace("y: uint8", "y: uint8[2]"), {})
    assert load(model, tmp_path).value("y").dtype == "float32"


def test_an_error_about_a_guessed_type_names_the_declaration(tmp_path):
    of.register_op("My").input("x: float[2]").output("y: float[2]")
    model = parse("g (float[2] x) => (bool[2] y) { q = custom.My(x) y = Not(q) }")
    with raises(of.FormatError, "float32 by the declaration of My at", "wrong guess"):
        load(model, tmp_path)
