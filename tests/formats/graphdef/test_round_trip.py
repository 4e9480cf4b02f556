import math
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opforge as of
import strict_device  # noqa: F401 (it registers the device)
from declaring import declare, raises, run_module
from graph_files import contents, run
from opforge.data import dtypes
from opforge.defs.values import Func

SAMPLES = Path(__file__).parents[1] / "samples"
NUMERIC = [dtype for dtype in dtypes.ALL if dtype.kind not in ("opaque", "string")]


def one_node(spec, value):
    registry = of.Registry()
    with of.Graph() as graph:
        declare(attrs=[f"a: {spec}"], outputs=["y: float"], registry=registry)(a=value)
    return graph, registry


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        *(("float", x) for x in (0.1, -0.0, 1e300, 5e-324, math.inf, math.nan)),
        ("list(float)", [0.5, 0.1, -1e-50]),
        *((f"list({kind})", []) for kind in ("float", "string", "int", "type", "shape", "tensor")),
        *(("string", x) for x in ("", 'é\n"\\', b"\xff\0")),
        *(("int", x) for x in (0, -(2**63), 2**63 - 1)),
        ("bool", False),
        ("list(bool)", [True, False]),
        ("list(type)", ["bfloat16", "string"]),
        ("list(shape)", [None, [], [0, None]]),
        ("shape", []),
        ("list(tensor)", [np.int8([1]), np.array(["a"]), np.array([b"a"])]),
        ("func", Func("f", (("a", 0.1), ("b", (0.5, 0.3))))),
        ("func", ""),
    ],
)
def test_an_attr_comes_back_exactly(reload, spec, value):
    graph, registry = one_node(spec, value)
    reload(graph, registry=registry)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats()))
def test_any_floats_come_back_exactly(reload, numbers):
    graph, registry = one_node("list(float)", numbers)
    reload(graph, registry=registry)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_constants_come_back_bit_for_bit(reload, dtype):
    noise = np.random.default_rng(0).integers(0, 256, 40 * dtype.numpy.itemsize, np.uint8)
    data = (noise % 2 if dtype.kind == "bool" else noise).view(dtype.numpy)
    with of.Graph() as graph:
        for array in (data, data[:6].reshape(2, 3).T, data[:0], data[0:1].reshape(())):
            of.constant(array)
        of.constant(data[:1].repeat(40))
        of.constant(np.zeros((5, 5), dtype.numpy))
    reload(graph)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_special_floats_come_back(reload, dtype):
    with of.Graph() as graph:
        for values in ([np.inf, -np.inf, -0.0], [-np.nan], [0.0] * 20 + [-0.0], [-0.0] * 20):
            of.constant(np.array(values, dtype))
    reload(graph)


@pytest.mark.parametrize("items", [["é", ""], [b"\xff", b"a\0"], ["a", b"a", b"", "b"], [""], []])
def test_strings_stay_str_and_bytes_stay_bytes(reload, items):
    with of.Graph() as graph:
        of.constant(np.array(items, object), name="s")
    assert run(reload(graph), "s") == items


def test_a_constant_of_one_repeated_value_makes_a_small_file(path):
    with of.Graph() as graph:
        of.constant(np.full((500, 500), 2.5))
    of.save_graph(graph, path)
    assert path.stat().st_size < 1000


def test_structure_comes_back(reload):
    registry = of.Registry()
    labelled = declare(inputs=["x: float"], outputs=["y: float"], registry=registry)
    labelled.kernel(label="fast")(lambda x: x + 1)
    with of.Graph() as graph:
        x = of.placeholder("float32", [None, 2], name="x")
        scalar = of.placeholder("float32", [], name="scalar")
        left, right = of.ops.split(1, x, 2)
        with of.control_dependencies([of.ops.no_op(), left]):
            y = labelled.using("fast")(right, name="y")
        graph.add_node(scalar.node.op, [], {"dtype": "float32"}, "far", device="strict")
        of.ops.identity(graph.value("far"))
    y.node.placement = "/job:worker/device:GPU:1"
    graph.add_alias("right:7", right)
    loaded = reload(graph, registry=registry)
    assert run(loaded, "y", {"x": [[1, 2]]}) == [[3]]
    assert run(cloudpickle.loads(cloudpickle.dumps(loaded)), "right:7", {"x": [[1, 2]]}) == [[2]]


def test_names_that_tensorflow_refuses_come_back(reload):
    with of.Graph() as graph:
        value = of.constant(1.0, name="a b")
        for name in ("a_b", "a:b", "_x", "node_x", "/conv/Conv", "é"):
            with of.control_dependencies([value]):
                value = of.ops.neg(value, name=name)
    assert run(reload(graph), "é") == 1


def test_an_empty_graph_comes_back(reload):
    assert len(reload(of.Graph())) == 0


def test_a_long_chain_comes_back(tmp_path):
    with of.Graph() as graph:
        value = of.constant(1)
        for _ in range(3000):
            value = -value
    of.save_graph(graph, tmp_path / "chain.pb")
    assert run(of.load_graph(tmp_path / "chain.pb", outputs=value.name), value.name) == 1


def test_outputs_choose_what_is_saved(path):
    with of.Graph() as graph:
        x = of.constant(2.0, name="x")
        with of.control_dependencies([of.ops.no_op(name="first")]):
            y = of.ops.neg(x, name="y")
        of.ops.no_op(name="effect")
        of.ops.exp(y, name="unwanted")
    of.save_graph(graph, path, outputs=[y, "effect"])
    assert [node.name for node in of.load_graph(path)] == ["x", "first", "y", "effect"]
    of.save_graph(graph, path, outputs=x)
    assert len(of.load_graph(path)) == 1


def test_saving_is_repeatable(path):
    graph = of.load_graph(SAMPLES / "format1.pb", registry=sample_ops())
    of.save_graph(graph, path)
    first = path.read_bytes()
    of.save_graph(of.load_graph(path, registry=graph.node("y").op._registry), path)
    assert path.read_bytes() == first


def test_an_edited_float_wins_over_its_exact_form(tmp_path):
    graph, registry = one_node("float", 0.1)
    path = tmp_path / "model.pbtxt"
    of.save_graph(graph, path)
    path.write_text(path.read_text().replace("f: 0.1", "f: 0.25"))
    assert of.load_graph(path, registry=registry).node("My").attrs["a"] == 0.25


def test_a_gradient_kernel_saves_like_any_op(reload, path):
    registry = of.Registry()
    cube = declare(name="Cube", inputs=["x: float"], outputs=["y: float"], registry=registry)
    cube.kernel(lambda x: x**3)
    cube.gradient_kernel(lambda ctx, dy: 3 * ctx.inputs[0] ** 2 * dy)
    with of.Graph() as graph:
        x = of.placeholder("float32", [], name="x")
        (dx,) = of.gradients(cube(x), [x])
    assert run(reload(graph, registry=registry), dx.name, {"x": 2}) == 12
    declare(name="Cube", inputs=["x: float"], outputs=["y: float"], registry=registry)
    with raises(of.FormatError, "Cube>Gradient", "gradient_kernel"):
        of.load_graph(path, registry=registry)


def test_shadowing_never_changes_what_a_file_means(path):
    standard = of.get_op("Relu")
    source = "of.register_op('Relu', registry=registry).input('x: float').output('y: float')"
    registry = of.Registry()
    run_module("shadows", source, registry=registry)
    with of.Graph() as graph:
        registry.get("Relu")(standard(1.0, name="theirs"), name="ours")
    of.save_graph(graph, path)
    loaded = of.load_graph(path, registry=registry)
    assert (loaded.node("theirs").op, loaded.node("ours").op) == (standard, registry.get("Relu"))
    with raises(of.FormatError, "Relu (1 node: 'ours'), declared by the module 'shadows'"):
        of.load_graph(path)


def test_an_attr_added_with_a_default_stops_neither_old_nor_new_files(path):
    def version(*attrs):
        registry = of.Registry()
        return declare(attrs=attrs, outputs=["y: float"], registry=registry), registry

    def save(op, **attrs):
        with of.Graph() as graph:
            op(**attrs)
        of.save_graph(graph, path)

    (old, old_registry), (new, new_registry) = version(), version("eps: float = 0.1")
    save(old)
    assert of.load_graph(path, registry=new_registry).node("My").attrs == {"eps": 0.1}
    save(new, eps=0.1)
    assert of.load_graph(path, registry=old_registry).node("My").attrs == {}
    _, changed_default = version("eps: float = 0.5")
    assert of.load_graph(path, registry=changed_default).node("My").attrs == {"eps": 0.1}
    save(new, eps=0.2)
    with raises(of.ValidationError, "My (node 'My')", "no attr 'eps'"):
        of.load_graph(path, registry=old_registry)


def sample_ops():
    registry = of.Registry()
    attrs = ["factor: float", "tags: list(string) = []"]
    scale = declare(
        name="Scale", attrs=attrs, inputs=["x: double"], outputs=["y: double"], registry=registry
    )
    scale.kernel(label="plain")(lambda x, *, factor: x * factor)
    return registry


@pytest.mark.parametrize("name", ["format1.pb", "format1.pbtxt"])
def test_a_file_of_format_1_still_loads(name):
    """The samples stand for users' stored graphs, so they are never written again."""
    registry = sample_ops()
    graph = of.load_graph(SAMPLES / name, registry=registry)
    assert run(graph, "result:3", {"the input": [[1, 2]]}) == [[0.1 * 5.0]]
    assert run(graph, "words") == ["é", b"\xff"]
    assert run(graph, "narrow") == [1.5, -2]
    assert graph.value("narrow").dtype == "bfloat16"
    assert graph.value("the input").shape == [None, 2]
    y = graph.node("y")
    assert y.attrs == {"factor": 0.1, "tags": ()}  # without `added`, which had its default
    assert (y.label, y.placement) == ("plain", "/device:GPU:0")
    assert y.control_inputs == (graph.node("first"),)
    assert graph.node("far").device.name == "strict"
    assert contents(graph) == contents(of.load_graph(SAMPLES / "format1.pb", registry=registry))
