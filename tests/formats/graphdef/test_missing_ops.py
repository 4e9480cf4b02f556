import random
import sys

import pytest

import opforge as of
from declaring import raises
from graph_files import FLOAT, INT32, node, placeholder

INT64 = "type: DT_INT64"
INPUTS = [placeholder("x"), placeholder("i", INT32)]


class TestMissingOps:
    def test_one_error_lists_them_all_and_nothing_is_imported(self, load, tmp_path, monkeypatch):
        (tmp_path / "named_by_file.py").write_text("")
        monkeypatch.syspath_prepend(tmp_path)
        parts = [
            node("a", "Warp"),
            node("b", "Warp"),
            node("c", "Blur", "a", _opforge_module='s: "named_by_file"'),
        ]
        with raises(
            of.FormatError,
            "model.pbtxt: the graph uses 2 ops",
            "Blur (1 node: 'c'), declared by the module 'named_by_file'",
            "Warp (2 nodes: 'a', 'b')",
        ):
            load(*parts)
        assert "named_by_file" not in sys.modules

    @pytest.mark.parametrize(
        ("parts", "specs"),
        [
            (
                [node("a", "My", "x", "i", T=FLOAT, axis="i: 2"), node("b", "Neg", "a:1", T=INT32)],
                ["T: type", "axis: int", "x0: T", "x1: int32", "y0: T", "y1: int32"],
            ),
            (
                [node("a", "My", "x", "x", N="i: 2"), node("b", "My", "x", N="i: 1")],
                ["N: int", "xs: N * float", "does not show"],
            ),
            (
                [node("a", "My", "x", "i", Tin="list { type: [DT_FLOAT, DT_INT32] }")],
                ["Tin: list(type)", "xs: Tin"],
            ),
            (
                [node("a", "My", "x"), node("b", "My", "i"), node("c", "Neg", "b", T=INT32)],
                ["T: type", "x: T", "y: T"],
            ),
            (
                [node("a", "My", mode=r's: "\")\nexit()"', pads="list {}"), node("b", "My")],
                ["mode: string = None", "pads: list(int) = None"],
            ),
            (
                [node("a", "Ns>None", "x", **{"from": "f: 1", "x": "b: true"})],
                ["x_: float", "(x_, *, from_, x)"],
            ),
            (
                [node("a", "My", table="tensor { dtype: DT_BOOL }"), node("b", "Other", "a")],
                ["table: tensor", "Other", "x: T"],
            ),
            (
                [node("a", "MyArgMax", "x", T=FLOAT, output_type=INT64)],
                ['"x: T")\n', '"y: output_type")  # a guess'],
            ),
            (
                [node("a", "My", "x", T=FLOAT), node("b", "Neg", "a", T=FLOAT)],
                ['"y: T")\n'],
            ),
            (
                [node("a", "My", "x", T=FLOAT, out=INT64), node("b", "Other", "a", T=FLOAT)],
                ["y: out", "x: T1"],
            ),
            (
                [
                    node("a", "MyShapeN", "x", "x", N="i: 2", T=FLOAT, out_type=INT32),
                    node("b", "Neg", "a:1", T=INT32),
                ],
                ["xs: N * T", "ys: N * out_type"],
            ),
            (
                [node("a", "MyShapeN", "x", "x", N="i: 2", T=FLOAT, out_type=INT32)],
                ["if this is a list, N * out_type"],
            ),
            (
                [node("a", "MyPartition", "x", "i", T=FLOAT, num_partitions="i: 3")],
                ['"ys: num_partitions * T")  # a guess'],
            ),
            (
                [node("a", "My", "x", T=FLOAT, num_heads="i: 8")],
                ['"y: T"'],
            ),
            (
                [node("a", "My", N="i: 2", _output_shapes="list { shape {} shape {} shape {} }")],
                ["ys0: N * float", "y1: float"],
            ),
            (
                [node("a", "My", "x", Tout="list { type: [DT_BOOL, DT_INT32] }")],
                ["ys: Tout"],
            ),
            (
                [node("a", "My", *"xxi", N="i: 2"), node("b", "My", *"xxxi", N="i: 3")],
                ["xs0: N * float", "x1: int32"],
            ),
            (
                [node("a", "My", *"iixx", N="i: 2", T=FLOAT)],
                ["xs0: N * int32", "xs1: N * T"],
            ),
            ([node("a", "My", N="i: 0")], ["N: int >= 0", "xs: N * T"]),
            ([node("a", "My"), node("b", "My", *"xi")], ["T: list(type) >= 0", "xs: T"]),
            (
                [node("a", "My", *"xi", _opforge_gaps="list { i: 1 }")],
                ['"x0: float"', '"x1: T?"', '"x2: int32"'],
            ),
            (
                [node("a", "My", "x"), node("b", "My", *"xi")],
                ['"x0: float"', '"x1: int32?"'],
            ),
            (
                [
                    node("a", "My", *"xxi", N="i: 2"),
                    node("b", "My", "i", _opforge_gaps="list { i: 0 }"),
                ],
                ['"xs0: N * float?"', '"x1: int32"'],
            ),
        ],
    )
    def test_the_starter_declarations_make_the_file_load(self, load, parts, specs):
        parts = [*INPUTS, *parts]
        with raises(of.FormatError, *specs) as caught:
            load(*parts)
        exec(str(caught.value).partition("fit the nodes:")[2], {})
        assert len(load(*parts)) == len(parts)

    @pytest.mark.parametrize("seed", range(60))
    @pytest.mark.parametrize("most_gaps", [0, 2])
    def test_the_starters_of_a_random_graph_make_it_load(self, load, seed, most_gaps):
        draw, parts, values = random.Random(seed), list(INPUTS), ["x", "i"]
        choices = {"N": ["i: 0", "i: 1", "i: 2"], "T": [FLOAT, INT32], "U": [FLOAT, INT64]}
        for name in "abcd":
            attrs = {key: draw.choice(choices[key]) for key in choices if draw.random() < 0.8}
            inputs = draw.choices(values, k=draw.randint(0, 3))
            if count := most_gaps and draw.randint(0, most_gaps):
                gaps = sorted(draw.sample(range(len(inputs) + count), count))
                attrs["_opforge_gaps"] = f"list {{ i: {gaps} }}"
            parts.append(node(name, draw.choice(["My", "Other"]), *inputs, **attrs))
            values += [name, f"{name}:1"]
        with raises(of.FormatError, "fit the nodes:") as caught:
            load(*parts)
        exec(str(caught.value).partition("fit the nodes:")[2], {})
        assert len(load(*parts)) == len(parts)

    @pytest.mark.parametrize("name", ["LSTM", "GRU", "MatMulInteger"])
    def test_a_name_of_onnxs_is_left_to_the_user(self, load, name):
        parts, registry = [placeholder("x"), node("y", name, "x")], of.Registry()
        with raises(of.FormatError, f"{name} (1 node"):
            load(*parts, registry=registry)
        op = of.register_op(name, registry=registry).input("x: float").output("y: float")
        assert load(*parts, registry=registry).node("y").op is op

    def test_a_name_that_no_op_could_have_stays_text(self, load):
        with raises(of.FormatError, r"x\x1b[2J (1 node") as caught:
            load(node("a", r"x\033[2J"))
        assert "register_op" not in str(caught.value)

    @pytest.mark.parametrize(
        ("op", "remark"),
        [
            ("VariableV2", "freeze it"),
            ("AssignAddVariableOp", "changes a variable"),
            ("ResourceStridedSliceAssign", "changes a variable"),
            ("ResourceApplyAdam", "changes a variable"),
        ],
    )
    def test_an_op_that_declaring_would_not_supply_is_explained(self, load, op, remark):
        with raises(of.FormatError, op, remark) as caught:
            load(node("a", op))
        assert "register_op" not in str(caught.value)
        assert "Import or declare" not in str(caught.value)

    def test_the_advice_names_the_ops_that_it_holds_for(self, load):
        with raises(of.FormatError, "Import or declare My before"):
            load(node("a", "My"), node("b", "AssignVariableOp"))
