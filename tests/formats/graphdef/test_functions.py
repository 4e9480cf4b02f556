from pathlib import Path

import numpy as np
import pytest

import opforge as of
from declaring import raises
from function_ops import Repeat, registry
from graph_files import FLOAT, const, node, placeholder, run

ops = of.ops
SCALAR = "float32", []
SAMPLES = Path(__file__).parents[1] / "samples"


def controlled():
    """What the sample of format 3 holds."""
    rank = of.trace(lambda x: ops.top_k_v2(x, 1), ("float32", ["n"]))

    def step(i, x):
        ops.assert_(i < 5, ["too many steps"])  # noqa: PT009
        return i + 1, of.cond(x[0] > 2, lambda: x + rank(x)[0], lambda: x * 2)

    with of.Graph() as graph:
        x, n = of.placeholder("float32", ["size"], "x"), of.placeholder("int32", [], "n")
        ops.identity(of.while_loop(lambda i, _: i < n, step, (0, x))[1], name="y")
    return graph


def check_controlled(graph):
    assert graph.value("y").shape.named_dims == ("size",)
    assert run(graph, "y", {"x": [1, 3], "n": 3}) == [16, 24]
    with raises(of.KernelError, "too many steps"):
        run(graph, "y", {"x": [1], "n": 6})


class TestRoundTrip:
    def test_loops_branches_and_calls(self, reload):
        check_controlled(reload(controlled()))

    @pytest.mark.parametrize("suffix", ["pb", "pbtxt"])
    def test_a_stored_file_of_format_3(self, suffix):
        check_controlled(of.load_graph(SAMPLES / f"format3.{suffix}"))

    def test_gradients(self, reload):
        with of.Graph() as graph:
            x = of.placeholder(*SCALAR, "x")
            ops.identity(of.gradients(of.cond(x > 0, lambda: x * x, lambda: -x), x), name="dx")
        assert [run(reload(graph), "dx", {"x": x}) for x in (3, -3)] == [6, -1]

    def test_a_function_is_stored_once_and_a_bare_name_stays_one(self, reload, path):
        def twice(x):
            return x * 2

        first, second = of.trace(twice, SCALAR), of.trace(twice, ("float32", None))
        with of.Graph() as graph:
            for f in (first, "twice", first, second):
                Repeat(1, f)
        loaded = reload(graph, registry=registry)
        a, name, b, c = (node.attrs["f"] for node in loaded if node.op is Repeat)
        assert a is b is not c
        assert (isinstance(name, of.Function), name.name, c.name) == (False, "twice", "twice")

    def test_odd_names_and_forms(self, reload):
        def Größe(x, unused):
            with of.name_scope("a b"):
                return (ops.split(0, ops.neg(x, name="arg0_"), 2, name="_:c")[1],)

        functions = of.trace(Größe, ("int32", [2]), SCALAR), of.trace(lambda: None)
        with of.Graph() as graph:
            ops.identity(*functions[0]([1, 2], 0), name="y")
            functions[1]()
        assert run(reload(graph), "y") == [-2]

    def test_a_missing_op_is_found_inside(self, path):
        inner = of.trace(lambda x: Repeat(x, "name", name="mine"), SCALAR)
        with of.Graph() as graph:
            of.cond(True, inner, abs, 1.0)
            of.constant(1, name="one")
        of.save_graph(graph, path)
        with raises(of.FormatError, "Repeat (1 node: 'function/mine')", '.input("x: float")'):
            of.load_graph(path, registry=of.Registry())
        assert len(of.load_graph(path, outputs=["one"])) == 1

    def test_a_handle_inside_is_refused(self, path):
        with of.Graph() as graph:
            of.trace(lambda: of.constant(of.Handle(1), "variant"))()
        with raises(of.FormatError, "cannot store a Python object"):
            of.save_graph(graph, path)

    def test_constants_inside_count_against_max_bytes(self, path):
        with of.Graph() as graph:
            of.trace(lambda: np.ones(10_000))()
        of.save_graph(graph, path)
        with raises(of.FormatError, "max_bytes"):
            of.load_graph(path, max_bytes=50_000)


def function(name, result, *nodes):
    """From the float `x` to a float, as TensorFlow writes one."""
    args = f'input_arg {{ name: "x" {FLOAT} }} output_arg {{ name: "y" {FLOAT} }}'
    body = "".join(nodes).replace("node {", "node_def {")
    ret = f'ret {{ key: "y" value: "{result}" }}'
    return f'function {{ signature {{ name: "{name}" {args} }} {body} {ret} }}'


def call(name, f, source="x"):
    types = f"list {{ {FLOAT} }}"
    return node(name, "PartitionedCall", source, f=f'func {{ name: "{f}" }}', Tin=types, Tout=types)


def library(*functions):
    return f"library {{ {' '.join(functions)} }}"


def chain(length, width=1):
    """Each function calls the one before."""
    functions = [function("f0", "x")]
    for n in range(1, length):
        calls = [
            call(f"c{k}", f"f{n - 1}", f"c{k - 1}:output:0" if k else "x") for k in range(width)
        ]
        functions.append(function(f"f{n}", f"c{width - 1}:output:0", *calls))
    return placeholder("x"), call("y", f"f{length - 1}"), library(*functions)


class TestTensorFlowsFiles:
    NEGATE = function("negate", "n:y:0", node("n", "Neg", "x"))

    def test_a_function_gets_its_callers_shapes(self, load):
        graph = load(const("x", "float_val: 2", [3]), call("y", "negate"), library(self.NEGATE))
        assert (graph.value("y").shape, run(graph, "y")) == ([3], [-2] * 3)

    def test_a_function_may_be_called_as_an_op(self, load):
        graph = load(placeholder("x"), node("y", "negate", "x"), library(self.NEGATE))
        assert run(graph, "y", {"x": 1}) == -1

    @pytest.mark.parametrize(
        ("functions", "problem"),
        [
            ([], "node 'y' calls the function 'f', which is not in the file"),
            (
                [function("f", "c:output:0", call("c", "f"))],
                "recursion is not supported: 'f' -> 'f'",
            ),
            (
                [
                    function("f", "c:output:0", call("c", "g")),
                    function("g", "c:output:0", call("c", "f")),
                ],
                "recursion",
            ),
            ([function("f", "other:y:0")], "function 'f': dangling input: there is no 'other:y:0'"),
            ([function("f", "n:y:1", node("n", "Neg", "x"))], "needs 'n:1', but that node has 1"),
            (
                [function("f", "u:z:0", node("u", "Unique", "x"))],
                "outputs 'z' of 'Unique', which is declared with y, idx",
            ),
            ([function("f", "n:y:0", node("n", "Neg", "n:y:0"))], "cycle"),
            (
                ['function { signature { name: "f" input_arg { name: "x" type_attr: "T" } } }'],
                "attrs",
            ),
        ],
    )
    def test_a_bad_library(self, load, functions, problem):
        with raises(of.FormatError, problem):
            load(placeholder("x"), call("y", "f"), library(*functions))

    def test_nesting_has_a_limit(self, load):
        assert run(load(*chain(32)), "y", {"x": 1}) == 1
        for length in (33, 1500):
            with raises(of.FormatError, "nested more than 32 deep"):
                load(*chain(length))

    def test_a_function_that_many_call_is_built_once(self, load):
        assert len(load(*chain(30, width=2))) == 2

    def test_a_custom_op_gets_the_function_or_else_its_name(self, load):
        parts = placeholder("x"), node("y", "Repeat", "x", f='func { name: "negate" }')
        assert run(load(*parts, library(self.NEGATE), registry=registry), "y", {"x": 1}) == -1
        unknown = function("negate", "n:y:0", node("n", "Unknown", "x"))
        with pytest.warns(UserWarning, match="(?s)its name alone.*Unknown"):
            graph = load(*parts, library(unknown), registry=registry)
        assert graph.node("y").attrs["f"].name == "negate"

    def test_a_custom_ops_outputs_are_told_apart_by_name(self, load):
        body = node("p", "Parts", "x"), node("d", "Sub", "p:whole:0", "p:rest:0", T=FLOAT)
        parts = placeholder("x"), call("y", "f"), library(function("f", "d:z:0", *body))
        with raises(of.FormatError, '"whole: float"', '"rest: float"') as caught:
            load(*parts)
        source = str(caught.value).partition("fit the nodes:")[2]
        source = source.replace("raise NotImplementedError", "return x // 1, x % 1")
        own = of.Registry()
        exec(source.replace('"Parts"', '"Parts", registry=own'), {"own": own})
        assert run(load(*parts, registry=own), "y", {"x": 2.25}) == 1.75
        single = of.Registry()
        of.register_op("Parts", registry=single).input("x: float").output("whole: float")
        with raises(of.FormatError, "reads the outputs 'whole', 'rest'"):
            load(*parts, registry=single)
