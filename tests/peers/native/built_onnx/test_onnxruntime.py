"""Libraries from `opforge build`, in an ONNX Runtime that has no opforge."""

import doctest
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import opforge as of
from declaring import raises
from opforge.cli import main
from opforge.cli.loading import load_module

pytestmark = pytest.mark.needs(program="c++")

HERE = Path(__file__).parent
X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(scope="module")
def ops():
    return load_module(str(HERE / "built_ops.py"))


def build(path, *options):
    words = ["build", str(HERE / "built_ops.py"), "--for", "onnxruntime", "--out", str(path)]
    result = CliRunner().invoke(main, [*words, *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return str(path)


@pytest.fixture(scope="module")
def library(ops, tmp_path_factory):
    return build(tmp_path_factory.mktemp("built") / "ops.so")


def in_host(*jobs):
    """For each job its outputs, its error's text, or with None for feeds its outputs' shapes."""
    command = [sys.executable, HERE / "host.py"]
    done = subprocess.run(command, input=pickle.dumps(jobs), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.fixture
def run(library):
    return lambda *models, x=X: in_host(*(([library], model, {"x": x}) for model in models))


@pytest.fixture
def saved(tmp_path):
    def save(function, shape=("rows", 3)):
        with of.Graph() as graph:
            results = function(of.placeholder("float32", shape, name="x"))
        of.save_graph(graph, tmp_path / "model.onnx", outputs=results)
        return (tmp_path / "model.onnx").read_bytes()

    return save


def written(name, *constants, shape=None, dtype=TensorProto.FLOAT, **attributes):
    """A model of one node, as another tool might write it: unchecked, and with no output type."""
    tensors = [numpy_helper.from_array(x, f"c{i}") for i, x in enumerate(constants)]
    inputs = ["x", *(x.name for x in tensors)]
    outputs = ["y", "count"] if name == "Affine" else ["y"]
    node = helper.make_node(name, inputs, outputs, domain="opforge", **attributes)
    x, y = helper.make_tensor_value_info("x", dtype, shape), onnx.ValueInfoProto(name="y")
    graph = helper.make_graph([node], "graph", [x], [y], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("opforge", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def test_optional_inputs_and_several_outputs(ops, run, saved):
    row = np.float32([2, 3, 4])
    cases = [{}, {"scale": row}, {"shift": row}, {"scale": row, "shift": row}]
    models = [saved(lambda x, case=case: list(ops.Affine(x, **case))) for case in cases]
    for case, (y, count) in zip(cases, run(*models), strict=True):
        assert_array_equal(y, X * case.get("scale", 1) + case.get("shift", 0), strict=True)
        assert_array_equal(count, np.int64(6), strict=True)
    [[y, count]] = run(models[3], x=X[:0])
    assert (y.shape, count) == ((0, 3), 0)


def test_the_16_bit_floats(ops, run, saved):
    def squares(x):
        rows = [of.ops.cast(np.float32([101, 1, 1]), dtype) for dtype in ("float16", "bfloat16")]
        ys = [ops.Affine(of.ops.cast(x, row.dtype), row)[0] for row in rows]
        return [of.ops.cast(y, "float32") for y in ys]

    [[half, brain]] = run(saved(squares), x=np.float32([[101, 2, 3]]))
    assert (half.tolist(), brain.tolist()) == ([[10200, 2, 3]], [[10176, 2, 3]])


def test_gradient_nodes_with_residuals_and_outlines(ops, run, saved):
    def gradients(x, name):
        row = of.constant(np.float32([2, 3, 4]))
        return of.gradients(ops.Affine(x, **{name: row})[0], [x, row])

    models = [saved(lambda x, name=name: gradients(x, name)) for name in ("scale", "shift")]
    scaled, shifted = ([x.tolist() for x in outputs] for outputs in run(*models))
    assert scaled == [[[2, 3, 4]] * 2, [5, 7, 9]]
    assert shifted == [[[1, 1, 1]] * 2, [2, 2, 2]]


def test_every_kind_of_attr_arrives_exactly(ops, run, saved):
    given = {"i": -(2**40), "f": 1 / 3, "b": False, "s": "é\0", "ints": [], "maybe": 1e-300}
    results = run(
        saved(ops.Echo),
        saved(lambda x: ops.Echo(x, **given, floats=[0.7, np.pi, -np.inf])),
        saved(lambda x: ops.Echo(x, f=1e-5, s="", ints=[1, 2], floats=[])),
        written("Echo", f=0.7, __f="0.25", s="", ints=[3], floats=[np.nan, 0.1], __floats="x"),
    )
    expected = [
        [7, 0.1, 1, -1, *b'"\\??/\0', 5, 0.3],
        [-(2**40), 1 / 3, 0, 1e-300, *"é\0".encode(), 0.7, np.pi, -np.inf],
        [7, 1e-5, 1, -1, 1, 2],
        [7, 0.7, 1, -1, 3, np.nan, 0.1],
    ]
    for [y], numbers in zip(results, expected, strict=True):
        assert_array_equal(y, numbers + [0] * (16 - len(numbers)))


def test_an_attr_gives_an_outputs_type_and_size(ops, run, saved):
    [[floats, ints]] = run(saved(lambda x: [ops.Repeat(x), ops.Repeat(x, U="int32", times=3)]))
    assert_array_equal(floats, X.repeat(2, 1), strict=True)
    assert_array_equal(ints, X.repeat(3, 1).astype(np.int32), strict=True)


def test_the_graph_knows_the_outputs_shapes(library, run):
    shapes = [["rows", 3], [None, "columns"], None]
    models = [written("Repeat", shape=shape, times=3) for shape in shapes]
    known, unknown, _ = in_host(*(([library], model, None) for model in models))
    assert known == [["rows", 9]]
    assert [type(size) for size in unknown[0]] == [str, str]
    assert [y.shape for [y] in run(*models)] == [(2, 9)] * 3


def test_each_fault_is_an_error_that_says_why(ops, library, saved):
    half, text = {"dtype": TensorProto.FLOAT16}, np.array(["a"] * 3, object)
    faults = {
        "Echo: attr f must be an attribute of type FLOAT": written("Echo", f=1),
        "Echo: attr i must be an attribute of type INT": written("Echo", i=[1]),
        "Echo: attr s must be an attribute of type STRING": written("Echo", s=1),
        "Echo: attr ints must be an attribute of type INTS": written("Echo", ints=[1.0]),
        "Echo: attr floats must be an attribute of type FLOATS": written("Echo", floats=1.0),
        "attr ints must be an attribute": written("Echo", ints=numpy_helper.from_array(X)),
        "Echo: attr maybe must be an attribute of type FLOAT": written("Echo", maybe=["a"]),
        "Echo: attr b is 2, but must be a bool": written("Echo", b=2),
        "Echo: kernel echo raised: as asked": written("Echo", s="throw"),
        "Repeat: attr times is 0, but must be >= 1": written("Repeat", shape=[2, 3], times=0),
        "Repeat: attr U is string, which compiled code lacks": written("Repeat", U=8),
        "Repeat: attr U is int64, but must be one of": written("Repeat", U=7),
        "Repeat: output y would be too large": written("Repeat", times=2**60),
        "Repeat: output y is int32, but ONNX Runtime has inferred float32": written("Repeat", U=6),
        "Affine: d is 3 in x but 2 in scale": written("Affine", X[0, :2]),
        "Affine: input scale is float64, but must be float32": written("Affine", np.ones(3)),
        "Affine: input scale is string, which compiled code lacks": written("Affine", text),
        "Affine: the node asks for a kernel with a label": saved(
            lambda x: ops.Affine.using("other")(x)[0]
        ),
    }
    jobs = {message: (model, X) for message, model in faults.items()} | {
        "no compiled kernel for device cpu with T=float16": (
            written("Repeat", **half),
            X.astype("e"),
        ),
        "attr T is int32, but must be one of": (written("Affine", dtype=6), X.astype("i")),
    }
    errors = in_host(*(([library], model, {"x": x}) for model, x in jobs.values()))
    for message, error in zip(jobs, errors, strict=True):
        assert message in str(error)


def test_kernels_and_libraries_share_no_definitions(library, tmp_path):
    copy, feeds = shutil.copy(library, tmp_path / "copy.so"), {"x": X}
    jobs = [(library, "One"), (library, "Two"), (str(copy), "One")]
    results = in_host(*(([path], written(name), feeds) for path, name in jobs))
    assert [y.tolist() for [y] in results] == [[1, 1], [2, 1], [1, 1]]


def test_a_deployable_file_may_have_a_node_that_a_library_runs(ops, run, saved):
    with of.deployable():
        model = saved(ops.Repeat)
        with raises(of.FormatError, "an op whose kernels all need Python"):
            saved(lambda x: ops.Repeat(of.ops.cast(x, "float16")))
    assert_array_equal(run(model)[0][0], X.repeat(2, 1))


def test_an_op_with_a_decomposition_is_saved_to_run_without_a_library(ops, saved):
    op = of.register_op("Twice").input("x: float[...]").output("y: float[...]")
    op.kernel(ops.cpp("marked"))
    op.decomposition(lambda x: x + x)
    assert_array_equal(in_host(([], saved(op), {"x": X}))[0][0], 2 * X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_from_pytorch(ops, run, tmp_path):
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            y, _ = ops.Affine(x, None, x[0])
            return ops.Repeat(y, U="int32"), ops.Echo(x, f=1 / 3, b=False, s="a", floats=[0.7])

    path, options = tmp_path / "model.onnx", {"input_names": ["x"], "verbose": False}
    torch.onnx.export(Model().eval(), (torch.ones(2, 3),), path, **options)
    [[repeated, echoed]] = run(path.read_bytes())
    assert_array_equal(repeated, (X + X[0]).repeat(2, 1).astype(np.int32), strict=True)
    assert echoed[:7].tolist() == [7, 1 / 3, 0, -1, ord("a"), 5, 0.7]


def test_a_c_program_runs_it(library, tmp_path):
    host, model = tmp_path / "host", tmp_path / "model.onnx"
    model.write_bytes(written("Repeat"))
    subprocess.run(["c++", "-x", "c", HERE / "host.c", "-ldl", "-o", host], check=True)
    [runtime] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    done = subprocess.run([host, runtime, library, model], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1 1 2 2 3 3 "), done.stderr


def test_the_tutorial(tmp_path, monkeypatch):
    root = HERE.parents[3]
    page = (root / "docs" / "building.md").read_text()
    declare, save, console, session = re.findall(r"```(?:python|console)\n(.*?)```", page, re.S)
    monkeypatch.chdir(shutil.copytree(root / "examples", tmp_path / "examples"))
    exec(declare + save, {"__name__": "page"})
    command, printed = console.removeprefix("$ ").split("\n", 1)
    assert subprocess.check_output([sys.executable, "-m", *command.split()], text=True) == printed
    examples = doctest.DocTestParser().get_doctest(session, {}, "building", None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert runner.run(examples)[:2] == (0, 7)
