"""Names, cuts, functions and external data; damaged and oversized files; the command line."""

import contextlib
import os

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper

import opforge as of
from onnx_models import assert_same, load, parse, runtime
from opforge.cli import main
from opforge.formats.onnx import Backend

X = np.float32([1, -2])
SCALED = """g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> {
    scaled = Mul(x, w) y = Relu(scaled)
}"""


def run(graph, fetches, **feeds):
    return np.array(of.Session(graph).run(fetches, feeds)).tolist()


def renamed(model, names):
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for info in (*model.graph.input, *model.graph.output):
        info.name = names.get(info.name, info.name)
    return model


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"x": "in:0", "a": "split:0", "b": "split:1", "c": "split"},
        {"x": "^x", "a": "two\nlines", "b": "/a/b.0", "c": "x:1", "d": "Const"},
    ],
)
def test_inputs_and_outputs_keep_their_names_through_two_round_trips(names, tmp_path):
    model = parse("""g (float[2] x, float[n] unused)
        => (float[1] a, float[1] b, float[1] c, float[2] d) {
        a, b = Split<num_outputs = 2>(x) c = Neg(b) d = Dropout(x)
    }""")
    x, *outputs = (names.get(name, name) for name in "xabcd")
    graph = load(renamed(model, names), tmp_path)
    for _ in range(2):
        results = of.Session(graph).run(outputs, {x: X})
        assert [result.tolist() for result in results] == [[1], [-2], [2], [1, -2]]
        of.save_graph(graph, tmp_path / "again.onnx")
        session = runtime(tmp_path / "again.onnx")
        assert [info.name for info in session.get_inputs()] == [x, "unused"]
        assert [info.name for info in session.get_outputs()] == outputs
        graph = of.load_graph(tmp_path / "again.onnx")


def test_an_output_may_be_an_input_or_a_constant(tmp_path):
    model = parse("g (float[2] x) => (float[2] x, float[2] w) <float[2] w = {3, 4}> {}")
    graph = load(model, tmp_path)
    assert run(graph, ["x", "w"], x=X) == [[1, -2], [3, 4]]
    of.save_graph(graph, tmp_path / "again.onnx", outputs=["x", "w"])
    assert np.array(runtime(tmp_path / "again.onnx").run(None, {"x": X})).tolist() == [
        [1, -2],
        [3, 4],
    ]


def test_an_input_with_an_initializer_has_a_default(tmp_path):
    model = parse("""g (float[2] x, float[2] w = {3, 4}) => (float[2] y) {
        negated = Neg(w) y = Mul(x, negated)
    }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n"
    graph = load(model, tmp_path)
    assert (run(graph, "y", x=X), run(graph, "y", x=X, w=X[1:])) == ([-3, 8], [2, -4])
    of.save_graph(graph, tmp_path / "again.onnx")
    session = runtime(tmp_path / "again.onnx")
    assert session.run(None, {"x": X})[0].tolist() == [-3, 8]
    assert session.run(None, {"x": X, "w": X[1:]})[0].tolist() == [2, -4]
    assert "(optional)" in CliRunner().invoke(main, ["inspect", f"{tmp_path}/again.onnx"]).output


def test_a_shared_weight_is_held_and_saved_once(tmp_path):
    layers = " ".join(f"v{i + 1} = Conv(v{i}, w)" for i in range(8))
    model = parse(f"g (float[1, 64, 1, 1] v0) => (float[1, 64, 1, 1] v8) {{ {layers} }}")
    weight = np.eye(64, k=1, dtype=np.float32)[..., None, None]
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    graph = load(model, tmp_path)
    assert len({n.inputs[1].constant.ctypes.data for n in graph if n.op.name == "Conv2D"}) == 1
    of.save_graph(graph, tmp_path / "again.onnx")
    assert len(onnx.load(tmp_path / "again.onnx").graph.initializer) == 1
    feeds = {"v0": np.arange(64, dtype=np.float32).reshape(1, 64, 1, 1)}
    assert_same(runtime(tmp_path / "again.onnx").run(None, feeds), runtime(model).run(None, feeds))


def test_a_cut_leaves_out_unknown_ops_and_can_free_a_weight(tmp_path):
    model = parse("""g (string[1] text) => (float[2] z) <float[2] w = {3, 4}> {
        x = custom.Parse(text) y = Mul(x, w) z = ImageDecoder(y)
    }""")
    with pytest.raises(
        of.FormatError, match=r"(?s)2 ops .*ImageDecoder \(1 node: 'z'\).*custom::Parse"
    ):
        load(model, tmp_path)
    graph = load(model, tmp_path, inputs={"x": ("float32", [2]), "w": "float32"}, outputs="y")
    assert (graph.value("w").shape, run(graph, "y", x=X, w=X)) == ([2], [1, 4])
    with pytest.raises(of.FormatError, match=r"no value 'txet'\. Did you mean 'text'"):
        load(model, tmp_path, outputs="txet")


def test_nodes_may_come_in_any_order(tmp_path):
    model = parse("g (float[2] x) => (float[2] z) { z = Neg(y) y = Abs(x) }")
    assert run(load(model, tmp_path), "z", x=X) == [-1, -2]


def test_an_opset_from_the_future_is_refused(tmp_path):
    with pytest.raises(of.FormatError, match="opset 999"):
        load(parse(SCALED, opset=999), tmp_path)


def function(name, body, attributes="", opset=21):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    return f"{header} {name} {attributes} (x) => (y) {{ {body} }}"


def calling(call, *functions):
    return parse(
        f"g (float[2] x) => (float[2] y) {{ y = local.{call}(x) }}", 21, "".join(functions)
    )


def test_functions_are_inlined_with_their_defaults(tmp_path):
    inner = function("Inner", "y = LeakyRelu<alpha: float = @a>(x)", "<a: float = 0.5>", opset=17)
    outer = function("Outer", "y = local.Inner<a: float = @b>(x)", "<b>")
    assert run(load(calling("Outer", inner, outer), tmp_path), "y", x=X) == [1, -1]
    assert run(load(calling("Outer<b = 2.0>", inner, outer), tmp_path), "y", x=X) == [1, -4]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([function("F0", "y = local.F0(x)")], "cycle: function 'F0' -> function 'F0'"),
        ([function("F0", "y = Softmax(x)", opset=11)], "'Softmax' from opset 11"),
        ([function("F0", "y = Neg(x)").replace("(x) =>", "() =>")], "cannot be inlined"),
        (
            [function(f"F{i}", f"t = local.F{i + 1}(x) y = local.F{i + 1}(t)") for i in range(30)],
            "would expand past the limits",
        ),
    ],
)
def test_bad_functions_are_refused(functions, message, tmp_path):
    with pytest.raises(of.FormatError, match=message):
        load(calling("F0", *functions), tmp_path)


def with_external_data(folder, **entries):
    model = parse(SCALED)
    (weight,) = model.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return load(model, folder)


@pytest.fixture
def folder(tmp_path):
    """It has data in sub/data, and so has the folder above it."""
    (tmp_path / "model" / "sub").mkdir(parents=True)
    for path in tmp_path / "outside", tmp_path / "model" / "sub" / "data":
        path.write_bytes(np.float32([0, 3, 4]).tobytes())
    (tmp_path / "model" / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(tmp_path / "model" / "pipe")
    return tmp_path / "model"


def test_external_data(folder):
    assert run(with_external_data(folder, location="sub/data", offset=4), "y", x=X) == [3, 0]


def test_external_data_in_a_download_cache(folder, tmp_path):
    with_external_data(folder / "sub", location="data", offset=4)
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "data":
        (tmp_path / "snapshot" / name).symlink_to(folder / "sub" / name)
    assert run(of.load_graph(tmp_path / "snapshot" / "model.onnx"), "y", x=X) == [3, 0]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "must lie inside the model's folder"),
        ({"location": "{}/outside"}, "must lie inside the model's folder"),
        ({"location": "link"}, "must lie inside the model's folder"),
        ({"location": "absent"}, "is missing"),
        ({"location": "pipe"}, "not a regular file"),
        ({}, "not a regular file"),
        ({"location": "sub/data", "offset": 8}, "has no 8 bytes at offset 8"),
        ({"location": "sub/data", "offset": -1}, "has no 8 bytes at offset -1"),
        ({"location": "sub/data", "offset": "x"}, "must be integers"),
        ({"location": "sub/data", "length": 10**15}, "but it needs 8"),
    ],
)
def test_bad_external_data(entries, message, folder):
    entries = {key: str(value).format(folder.parent) for key, value in entries.items()}
    with pytest.raises(of.FormatError, match=f"initializer 'w': .*{message}"):
        with_external_data(folder, **entries)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z) z = Neg(y)", "cycle"),
        ("y = Neg(z)", "reads 'z', which nothing defines"),
        ("y = Neg(x) y = Abs(x)", "'y', which is already defined"),
        ("z = Neg(x)", "no value 'y'"),
        ("y = Shape(x)", "'y' is int64, but is declared as float32"),
    ],
)
def test_a_malformed_graph(body, message, tmp_path):
    with pytest.raises(of.FormatError, match=rf"model\.onnx: .*{message}"):
        load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), tmp_path)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([2**20, 2**20], "past the limit"),
        ([3], r"does not fit float32\[3\]"),
        ([-2], "negative size"),
        ([1] * 65, "at most 64 axes"),
    ],
)
def test_a_tensor_that_is_not_what_it_claims(dims, message, tmp_path):
    model = parse(SCALED)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(of.FormatError, match=f"initializer 'w'.*{message}"):
        load(model, tmp_path)


def test_limits(tmp_path):
    with pytest.raises(of.FormatError, match="past the limit of 7"):
        load(parse(SCALED), tmp_path, max_bytes=7)
    for size, message in (0, "is empty"), (2**31 + 1, "at most 2 GiB"):
        os.truncate(tmp_path / "model.onnx", size)
        with pytest.raises(of.FormatError, match=message):
            of.load_graph(tmp_path / "model.onnx")


def test_folding_does_not_inflate_a_small_file(tmp_path):
    doublings = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(40))
    model = parse(f"""g () => (float[a] c40, float[b, b] y)
        <float[1] c0 = {{1}}, int64[2] s = {{1000000, 1000000}}>
        {{ {doublings} y = ConstantOfShape(s) }}""")
    constants = [node.attrs["value"] for node in load(model, tmp_path) if node.op.name == "Const"]
    assert sum(array.nbytes for array in constants) < 2**25


def test_a_damaged_file_loads_or_gives_a_format_error(tmp_path):
    model = parse(
        """g (float[n, 1, 4, 4] x) => (double[n, m] y)
        <float[1, 1, 1, 2] w = {1, 2}, float[4] s = {1, 1, 2, 2}, int64[2] to = {0, -1}> {
        a = Conv<pads = [0, 1, 0, 1], auto_pad = "NOTSET">(x, w) b = Resize<mode = "linear">(a, , s)
        c = MaxPool<kernel_shape = [2, 2]>(b) d = Reshape(c, to) e = Cast<to = 11>(d) y = local.F(e)
        }""",
        functions=function("F", "k = Constant<value = double {2}>() y = Pow(x, k)"),
    )
    content, random, path = model.SerializeToString(), np.random.default_rng(0), tmp_path / "m.onnx"
    assert load(model, tmp_path).value("y").dtype == "float64"
    variants = [content[:end] for end in range(0, len(content), 5)]
    for position, byte in zip(
        random.integers(len(content), size=800), random.bytes(800), strict=True
    ):
        variants.append(content[:position] + bytes([byte]) + content[position + 1 :])
    loaded = []
    for variant in variants:
        path.write_bytes(variant)
        with contextlib.suppress(of.FormatError):
            loaded.append(of.load_graph(path))
    assert 0 < len(loaded) < len(variants) / 2


def test_the_backend_runs_one_node_and_only_on_the_cpu():
    (result,) = Backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, X[1]])
    assert result.tolist() == [-2, -2]
    assert (Backend.supports_device("CPU"), Backend.supports_device("CUDA")) == (True, False)
    with pytest.raises(of.ValidationError, match=r"takes 1 input \(x\), not 2"):
        Backend.run_model(parse(SCALED), [X, X])


def test_the_command_line(tmp_path):
    def output(*arguments):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        return result.output

    with contextlib.chdir(tmp_path):
        onnx.save(parse(SCALED), "m.onnx")
        np.save("x.npy", X)
        assert "[3. 0.]" in output("run", "m.onnx", "--feed", "x=x.npy", "--fetch", "y")
        assert "Relu" in output("draw", "m.onnx")
        onnx.save(parse(SCALED.replace("Relu", "custom.Odd")), "m.onnx")
        summary = output("inspect", "m.onnx")
        assert all(word in summary for word in ("opset 21", "float32[2]", "Mul", "custom::Odd"))


@pytest.mark.needs(program="dot")
def test_the_command_line_draws_a_picture(tmp_path):
    with contextlib.chdir(tmp_path):
        onnx.save(parse(SCALED), "m.onnx")
        assert CliRunner().invoke(main, ["draw", "m.onnx", "--out", "m.svg"]).exit_code == 0
    assert "Relu" in (tmp_path / "m.svg").read_text()
