import codecs

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from graph_files import FLOAT, INT32, const, node, placeholder, run

NEGATION = placeholder("x") + node("y", "Neg", "x", T=FLOAT)
SPLIT = [
    placeholder("x"),
    const("axis", "int_val: 0", dtype="DT_INT32"),
    node("split", "Split", "axis", "x", T=FLOAT, num_split="i: 2"),
    node("y", "Sub", "split", "split:1", T=FLOAT),
    node("z", "Neg", "split:1", T=FLOAT),
]


def names(graph):
    return [node.name for node in graph]


def test_nodes_may_come_in_any_order(load):
    assert run(load(*reversed(SPLIT)), "y", {"x": [5, 2]}) == [3]


def test_defaults_are_filled_and_foreign_private_attrs_are_ignored(load):
    graph = load(placeholder("x"), node("y", "LeakyRelu", "x", _class='list { s: "loc:@gone" }'))
    assert graph.node("y").attrs == {"alpha": pytest.approx(0.2), "T": "float32"}


def test_a_node_is_validated_as_when_it_is_built(load):
    pool = node(
        "pool1",
        "MaxPool",
        "x",
        ksize="list { i: 1 }",
        strides="list { i: [1, 1, 1, 1] }",
        padding='s: "SAME"',
    )
    with raises(of.ValidationError, "MaxPool (node 'pool1'): attr ksize has 1", "model.pbtxt"):
        load(placeholder("x"), pool)
    with raises(of.ValidationError, "Neg (node 'y')", "input x is float32, but must be int32"):
        load(placeholder("x"), node("y", "Neg", "x", T=INT32))
    with raises(of.ValidationError, "Neg (node 'y')", "2 inputs, but needs 1"):
        load(placeholder("x"), node("y", "Neg", "x", "x"))


def test_a_float_at_its_bound_is_not_pushed_past_it_by_rounding(load):
    registry = of.Registry()
    declare(attrs=["rate: float <= 0.1"], registry=registry)
    assert load(node("a", "My", rate="f: 0.1"), registry=registry).node("a").attrs["rate"] == 0.1
    with raises(of.ValidationError, "must be <= 0.1"):
        load(node("a", "My", rate="f: 0.1000001"), registry=registry)


@pytest.mark.parametrize(("producer", "shape"), [(0, None), (21, None), (22, [])])
def test_an_early_placeholder_without_sizes_has_an_unknown_shape(load, producer, shape):
    graph = load(placeholder("x", shape="shape {}"), f"versions {{ producer: {producer} }}")
    assert graph.value("x").shape == of.Shape(shape)


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "expected"),
    [
        ("DT_FLOAT", [4], "float_val: [1, 2]", [1, 2, 2, 2]),
        ("DT_INT64", [2], "", [0, 0]),
        ("DT_FLOAT", [0], "float_val: 1", []),
        ("DT_HALF", [], "half_val: 15872", 1.5),
        ("DT_STRING", [2], "", [b"", b""]),
        ("DT_STRING", [2], r'tensor_content: "\002\001abc"', [b"ab", b"c"]),
        ("DT_STRING", [], rf'tensor_content: "\202\001{"a" * 130}"', b"a" * 130),
    ],
)
def test_tensorflows_ways_to_write_a_tensor(load, dtype, shape, fields, expected):
    assert run(load(const("c", fields, shape, dtype)), "c") == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_loads_as_editors_save_it(tmp_path, encoding, newline):
    path = tmp_path / "Model.PBTXT"
    path.write_text(f"# é\n{NEGATION}", encoding, newline=newline)
    assert run(of.load_graph(str(path)), "y", {"x": 1}) == -1


def test_text_loads_from_a_pb_file_as_tensorflow_writes_it_by_default(tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(codecs.BOM_UTF8 + NEGATION.replace("node { ", "node {\r\n").encode())
    assert names(of.load_graph(path)) == ["x", "y"]


class TestCutting:
    def test_what_lies_outside_need_not_be_valid(self, load):
        parts = [
            node("features", "Unknown", "nowhere"),
            node("y", "Neg", "features", "^features", T=FLOAT),
            node("after", "Switch", "y", "after"),
            const("huge", "", [2**40]),
        ]
        graph = load(*parts, inputs={"features:0": "float32"}, outputs=["y:0"])
        assert names(graph) == ["features", "y"]
        assert run(graph, "y", {"features:0": [1]}) == [-1]

    def test_inputs_alone_drop_only_what_computed_them(self, load):
        parts = [placeholder("wav"), node("x", "Unknown", "wav"), placeholder("other")]
        graph = load(*parts, node("y", "Neg", "x"), inputs={"x": (np.int32, [None, 3])})
        assert names(graph) == ["x", "other", "y"]
        assert repr(graph.value("y")) == "<Value 'y:0' int32[?, 3]>"

    def test_a_placeholder_keeps_its_shape_unless_given_one(self, load):
        x = placeholder("x", shape="shape { dim { size: 2 } }")
        assert load(x, inputs={"x": "float32"}).value("x").shape == [2]
        assert load(x, inputs={"x": ("float32", [5])}).value("x").shape == [5]

    def test_at_a_later_output(self, load, reload):
        graph = reload(load(*SPLIT, inputs={"split:1": "float32"}, outputs="z"))
        assert names(graph) == ["split_1", "z"]
        assert run(graph, "z", {"split:1": [4]}) == [-4]

    def test_at_every_output(self, load):
        graph = load(*SPLIT, inputs={"split:1": "float32", "split:0": "float32"})
        assert "x" not in graph
        assert run(graph, "y", {"split:0": [4], "split:1": [1]}) == [3]

    def test_at_one_output_of_a_node_that_is_still_needed(self, load):
        graph = load(*reversed(SPLIT), inputs={"split:1": "float32"})
        assert run(graph, "y", {"x": [5, 2], "split:1": [1]}) == [4]
        with raises(of.ValidationError, "'split:1' is int32, but the file has float32"):
            load(*SPLIT, inputs={"split:1": "int32"})

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("z", "input 'z' is int32, but the file has float32"),
            ("optional", "input 'optional' is int32, but the file has float32"),
            ("unknown", "input 'unknown:0' is int32, but the file has float32"),
            ("effect", "input 'effect' is not in the file: that NoOp node has 0 outputs"),
            ("split:5", "input 'split:5' is not in the file: that Split node has 2 outputs"),
        ],
    )
    def test_a_cut_that_contradicts_the_file_is_blamed(self, load, name, message):
        parts = [
            node("optional", "PlaceholderWithDefault", "x", dtype=FLOAT, shape="shape {}"),
            node("effect", "NoOp"),
            node("unknown", "Unknown"),
            node("reader", "Neg", "unknown", T=FLOAT),
        ]
        with raises(of.ValidationError, message):
            load(*SPLIT, *parts, inputs={name: "int32"})

    def test_a_cut_far_down_a_long_list(self, load):
        parts = [*SPLIT[:2], node("split", "Split", "axis", "x", T=FLOAT, num_split="i: 3000")]
        assert names(load(*parts, inputs={"split:2999": "float32"})) == ["split_2999"]

    def test_an_input_may_be_an_output_or_unused(self, load):
        graph = load(NEGATION, inputs={"y": "float32", "x": "float32"}, outputs=["y"])
        assert run(graph, "y", {"x": 1, "y": 2}) == 2

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"outputs": ["splitt"]}, "no node 'splitt'. Did you mean 'split'?"),
            ({"outputs": ["split:2"]}, "has 2 outputs"),
            ({"outputs": [3]}, "named by a string, not 3"),
            ({"inputs": {"x": "float64"}}, "'x' is float64, but the file has float32"),
            ({"inputs": {"x:1": "float32"}}, "a placeholder has 1 output"),
            ({"inputs": {"x": "flaot"}}, "input 'x': unknown type"),
            ({"inputs": {"x": "float32", "x:0": "float32"}}, "given twice"),
            ({"inputs": ["x"]}, "a dict from names to dtypes"),
            ({"registry": "ops"}, "must be an of.Registry"),
            ({"max_bytes": -1}, "max_bytes is an int >= 0"),
        ],
    )
    def test_a_bad_request(self, load, options, message):
        with raises(of.ValidationError, message):
            load(*SPLIT, **options)
