"""Neither a cut nor a feed changes a type that the file gives."""

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import opforge as of
from onnx_models import load, parse
from opforge.cli import main

MODEL = """g (float[n] x, float[1] d, int64[n] i) => (float[n] y, bool[n] b)
    <float[1] d = {2}, float[1] w = {2}, float[n] noted> {
    ratio = Div(x, d) scaled = Div(ratio, w) y = Neg(scaled)
    unknown = custom.Unknown(i) cast = Cast<to = 1>(unknown) noted = custom.Unknown(cast)
    own = custom.Halve(i) b = Less(own, noted)
}"""


@pytest.fixture
def registry():
    registry = of.Registry()
    of.register_op("Halve", registry=registry).input("x: int64").output("y: float")
    return registry


def run(tmp_path, model, *options, **feeds):
    (tmp_path / "model.onnx").write_bytes(parse(model).SerializeToString())
    for name, array in feeds.items():
        np.save(tmp_path / f"{name}.npy", array)
        options += ("--feed", f"{name}={tmp_path / name}.npy")
    return CliRunner().invoke(main, ["run", str(tmp_path / "model.onnx"), *options])


@pytest.mark.parametrize("name", ["x", "d", "w", "ratio", "scaled", "y", "cast", "noted", "own"])
def test_a_cut_has_the_type_that_is_declared_or_follows(name, registry, tmp_path):
    options = {"outputs": name, "registry": registry}
    for dtype in "int64", "float64":
        with pytest.raises(
            of.ValidationError, match=f"'{name}' is {dtype}, but the file has float32"
        ):
            load(parse(MODEL), tmp_path, inputs={name: dtype}, **options)
    graph = load(parse(MODEL), tmp_path, inputs={name: "float32"}, **options)
    assert graph.value(name).dtype == "float32"


@pytest.mark.parametrize("output", ["y", "half"])
def test_what_follows_a_cut_of_unknown_type_must_be_as_declared(output, tmp_path):
    model = parse("""g (string[n] s) => (float[n] y) <float[n] half> {
        x = custom.Parse(s) half = Div(x, x) y = Neg(half)
    }""")
    with pytest.raises(of.FormatError, match="is int64, but is declared as float32"):
        load(model, tmp_path, inputs={"x": "int64"}, outputs=output)
    assert load(model, tmp_path, inputs={"x": "float32"}).value("y").dtype == "float32"


@pytest.mark.parametrize(
    ("declared", "words"), [("optional(float[2])", "optional"), ("seq(float[2])", "sequence")]
)
def test_an_input_of_an_unsupported_type_is_not_retyped(declared, words, tmp_path):
    model = parse(f"g ({declared} x) => (float[2] y) {{ y = Identity(x) }}")
    with pytest.raises(of.ValidationError, match=f"'x' is float32, but the file has .*{words}"):
        load(model, tmp_path, inputs={"x": "float32"})


def test_a_default_does_not_retype_its_input(tmp_path):
    model = parse("g (float[1] x) => (bool[1] y) <int64[1] x = {1}> { y = Equal(x, x) }")
    with pytest.raises(of.FormatError, match="'x' is int64, but is declared as float32"):
        load(model, tmp_path)


def test_the_command_refuses_a_feed_of_another_type(tmp_path):
    result = run(tmp_path, MODEL, "--fetch", "ratio", x=np.int64([1, 3]), d=np.int64([2]))
    assert result.exit_code == 1
    assert "input 'x' is int64, but the file has float32" in result.output
    result = run(tmp_path, MODEL, "--fetch", "ratio", x=np.float32([1, 3]))
    assert result.output == "ratio: float32[2]\n[0.5 1.5]\n"


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_the_command_feeds_a_type_that_npy_cannot_name(dtype, tmp_path):
    model = "g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }"
    assert run(tmp_path, model, x=np.array([1, 3], dtype)).output == "y: bfloat16[2]\n[2 6]\n"
