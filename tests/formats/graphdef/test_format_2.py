"""Absent inputs, attrs that are None, and named sizes."""

from pathlib import Path

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from graph_files import FLOAT, node, placeholder, run
from opforge.defs.values import Func
from opforge.formats.files import summarize

SAMPLES = Path(__file__).parents[1] / "samples"


def mixer():
    """Its kernel tells by a different term what each optional argument was."""
    registry = of.Registry()
    op = declare(
        name="Mix",
        attrs=["T: type", "U: type", "N: int >= 0", "scale: float = None"],
        inputs=["x: T[n]", "count: U[]?", "extra: N * T[n]?", "w: T[n]", "bias: T[n]?"],
        outputs=["y: T[n]"],
        registry=registry,
    )

    @op.kernel
    def mix(x, count, extra, w, bias, *, scale):
        terms = [count, 1000 if extra is None else sum(extra), bias, scale]
        return (x * w + sum(term for term in terms if term is not None)).astype(x.dtype)

    @op.gradient_kernel
    def _(ctx, dy):
        x, _, extra, w, bias = ctx.inputs
        return dy * w, None, extra and [dy] * len(extra), dy * x, None if bias is None else dy

    return op, registry


def sample_graph(op):
    with of.Graph() as graph:
        x = of.placeholder("float32", ["batch"], name="x")
        w = of.placeholder("float32", ["batch"], name="w")
        (dw,) = of.gradients(op(x, None, None, w, name="y"), [w])
        of.ops.identity(dw, name="dw")
    return graph


def version(path):
    return int(summarize(path).format.rpartition(" ")[2].rstrip(")"))


@pytest.mark.parametrize("length", [None, 0, 2])
@pytest.mark.parametrize("count", [None, 7])
@pytest.mark.parametrize("rest", [{}, {"bias": np.float32([5, 6]), "scale": 0.1}])
def test_optional_arguments_and_their_gradients_come_back(reload, length, count, rest):
    op, registry = mixer()
    with of.Graph() as graph:
        x = of.placeholder("float32", ["batch"], name="x")
        y = op(x, count, None if length is None else [x] * length, -x, **rest)
        fetches = [y.name, of.gradients(y, [x])[0].name]
    loaded = reload(graph, registry=registry)
    assert [n.binding.inputs.lengths for n in loaded] == [n.binding.inputs.lengths for n in graph]
    assert loaded.value(y.name).shape.named_dims == y.shape.named_dims
    assert run(loaded, fetches, {"x": [1, 2]}) == run(graph, fetches, {"x": [1, 2]})


@pytest.mark.parametrize(("has_bias", "expected"), [(False, 2), (True, 3)])
def test_a_gradient_node_that_marks_an_unused_output_comes_back(reload, has_bias, expected):
    registry = of.Registry()
    op = of.register_op("Two", registry=registry).input("x: float[n]").input("b: float[n]?")
    op.output("a: float[n]").output("root: float[n]")
    op.decomposition(lambda x, b: (2 * x if b is None else 2 * x + b, of.ops.sqrt(x)))
    op.gradient_kernel(lambda ctx, da, droot: (2 * da + droot / (2 * ctx.outputs[1]), da))
    with of.Graph() as graph:
        x = of.placeholder("float32", [1], name="x")
        (gradient,) = of.gradients(op(x, x if has_bias else None).a, [x])
    assert run(reload(graph, registry=registry), [gradient.name], {"x": [4]}) == [[expected]]


@pytest.mark.parametrize(
    ("spec", "value", "expected"),
    [
        ("shape", [None, 2], 1),
        ("int = None", 0, 1),
        ("list(int) = None", [], 1),
        *((f"{kind} = None", None, 2) for kind in ("int", "list(int)", "shape", "tensor", "type")),
        ("shape", ["batch", None, "é + 1", 2], 2),
        ("list(shape)", [None, [], ["n"]], 2),
        ("func", Func("f", (("a", 0.1), ("b", of.Shape(["n"])), ("c", 0.3))), 2),
    ],
)
def test_only_what_version_1_would_lose_gets_version_2(reload, path, spec, value, expected):
    registry = of.Registry()
    with of.Graph() as graph:
        of.constant(1)
        declare(attrs=[f"a: {spec}"], outputs=["y: float"], registry=registry)(a=value)
    reload(graph, registry=registry)
    assert version(path) == expected


@pytest.mark.parametrize(("bias", "expected"), [(1.0, 1), (None, 2)])
def test_an_absent_input_gets_version_2(path, bias, expected):
    with of.Graph() as graph:
        declare(inputs=["bias: float?"], outputs=["y: float"])(bias)
    of.save_graph(graph, path)
    assert version(path) == expected


@pytest.mark.parametrize("name", ["format2.pb", "format2.pbtxt"])
def test_a_file_of_format_2_still_loads(name):
    """The samples stand for users' stored graphs, so they are never written again."""
    graph = of.load_graph(SAMPLES / name, registry=mixer()[1])
    assert run(graph, ["y", "dw"], {"x": [1, 2], "w": [3, 4]}) == [[1003, 1008], [1, 2]]
    assert graph.node("y").attrs == {"T": "float32", "U": None, "N": None, "scale": None}
    with raises(of.ValidationError, "'batch' is 2"):
        run(graph, "y", {"x": [1, 2], "w": [3]})


def test_a_cut_and_a_survey_see_past_the_gaps(path):
    op, registry = mixer()
    graph = sample_graph(op)
    gradient = graph.node("dw").inputs[0]
    of.save_graph(graph, path, outputs=gradient)
    summary = summarize(path, registry)
    assert [terminal.description for terminal in summary.inputs] == ["float32[batch]"] * 2
    assert [x.description for x in summary.outputs] == ["float32 from Mix>Gradient"] * 2
    cut = of.load_graph(path, inputs={"w": "float32"}, outputs="y", registry=registry)
    assert cut.value("w").shape.named_dims == ("batch",)
    with raises(of.ValidationError, "is int32, but the file has float32"):
        of.load_graph(path, inputs={gradient.name: "int32"}, registry=registry)
    with raises(LookupError, "has 2 outputs"):
        of.load_graph(path, inputs={f"{gradient.node.name}:2": "float32"}, registry=registry)


def test_files_and_declarations_may_differ_by_trailing_optional_arguments(tmp_path):
    def saved(name, **more):
        registry = of.Registry()
        inputs = ["x: float", *more.pop("inputs", ())]
        op = declare(inputs=inputs, outputs=["y: float"], registry=registry, **more)
        op.kernel(lambda x, *rest: x * x)
        op.gradient_kernel(lambda ctx, dy: (2 * ctx.inputs[0] * dy, None, None)[: len(inputs)])
        with of.Graph() as graph:
            x = of.placeholder("float32", [], name="x")
            of.ops.identity(of.gradients(op(x), [x])[0], name="dx")
        of.save_graph(graph, tmp_path / name)
        return tmp_path / name, registry

    old_path, old = saved("old.pb")
    new_path, new = saved(
        "new.pb", attrs=["k: int = None", "N: int"], inputs=["b: float?", "c: N * float?"]
    )
    for path, registry in (old_path, new), (new_path, old):
        assert run(of.load_graph(path, registry=registry), "dx", {"x": 3}) == 6


def test_none_does_not_turn_into_a_later_default(path):
    with of.Graph() as graph:
        declare(attrs=["k: int = None"], outputs=["y: float"])()
    of.save_graph(graph, path)
    declare(attrs=["k: int = 3"], outputs=["y: float"], registry=(registry := of.Registry()))
    with raises(of.ValidationError, "attr k is None"):
        of.load_graph(path, registry=registry)


def test_an_absent_list_never_comes_back_as_an_empty_one(path):
    registry = of.Registry()
    op = declare(attrs=["N: int >= 0 = 0"], inputs=["xs: N * float?"], registry=registry)
    counted = declare(
        name="Counted", attrs=["N: int >= 0"], inputs=["xs: N * float?"], registry=registry
    )
    with of.Graph() as graph:
        op(None, name="a"), op([], name="b")
    of.save_graph(graph, path)
    loaded = of.load_graph(path, registry=registry)
    assert [loaded.node(name).binding.inputs.absent for name in "ab"] == [["xs"], []]
    with graph:
        counted(None, N=0, name="c")
    with raises(of.FormatError, "node 'c'", "absent input xs"):
        of.save_graph(graph, path)


@pytest.mark.parametrize(
    ("gaps", "error", "message"),
    [
        ("[0]", of.ValidationError, "its input 0 is left out, but xs is a list"),
        ("[1]", of.ValidationError, "its input 1 is left out, but y is not optional"),
        ("[3]", of.FormatError, "cannot have gaps at [3]"),
        ("[-1]", of.FormatError, "cannot have gaps"),
        ("[1, 1]", of.FormatError, "cannot have gaps"),
    ],
)
def test_a_gap_in_the_wrong_place_is_refused(load, gaps, error, message):
    registry = of.Registry()
    declare(attrs=["N: int"], inputs=["xs: N * float", "y: float"], registry=registry)
    bad = node("a", "My", "x", "x", N="i: 1", _opforge_gaps=f"list {{ i: {gaps} }}")
    with raises(error, "'a'", message):
        load(placeholder("x"), bad, registry=registry)


def test_tensorflows_names_for_axes_promise_nothing(load):
    graph = load(placeholder("x", FLOAT, shape='shape { dim { size: -1 name: "width" } }'))
    assert graph.value("x").shape.named_dims == (None,)
