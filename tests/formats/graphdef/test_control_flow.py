"""Switch, Merge and loop frames, in graphs written by hand."""

import itertools

import pytest

import opforge as of
from declaring import raises
from graph_files import FLOAT, const, node, placeholder, run
from opforge.formats.files import summarize

BOOL, INT = "type: DT_BOOL", "type: DT_INT32"
INPUTS = placeholder("x") + placeholder("p", BOOL) + placeholder("q", BOOL)
TRUE = const("true", "bool_val: true", dtype="DT_BOOL")


@pytest.fixture
def load(tmp_path):
    def load(*parts, **options):
        (tmp_path / "graph.pbtxt").write_text(INPUTS + "".join(parts))
        return of.load_graph(tmp_path / "graph.pbtxt", **options)

    return load


def cond(name, value, flag, if_false="Neg", if_true="Square"):
    return (
        node(f"{name}/switch", "Switch", value, flag)
        + node(f"{name}/false", if_false, f"{name}/switch")
        + node(f"{name}/true", if_true, f"{name}/switch:1")
        + node(name, "Merge", f"{name}/false", f"{name}/true")
    )


def enter(name, value, frame="loop", **attrs):
    return node(name, "Enter", value, frame_name=f's: "{frame}"', **attrs)


def loop(**changes):
    """Doubles `x` until it reaches 10."""
    nodes = {
        "ten": const("ten", "float_val: 10"),
        "limit": enter("limit", "ten", is_constant="b: true"),
        "enter": enter("enter", "x"),
        "merge": node("merge", "Merge", "enter", "next"),
        "less": node("less", "Less", "merge", "limit"),
        "go": node("go", "LoopCond", "less"),
        "switch": node("switch", "Switch", "merge", "go"),
        "step": node("step", "AddV2", "switch:1", "switch:1"),
        "next": node("next", "NextIteration", "step"),
        "exit": node("exit", "Exit", "switch"),
    }
    return "".join((nodes | changes).values())


def nested_conds(depth):
    parts, value = [], "x"
    for level in range(depth):
        parts += [placeholder(f"p{level}", BOOL), node(f"s{level}", "Switch", value, f"p{level}")]
        value = f"s{level}:1"
    for level in reversed(range(depth)):
        parts.append(node(f"m{level}", "Merge", f"s{level}", value))
        value = f"m{level}"
    return parts


def nested_loops(depth):
    """Each takes one step."""
    parts, value = [], "p"
    for k in range(depth):
        parts += [enter(f"e{k}", value, f"loop{k}"), node(f"m{k}", "Merge", f"e{k}", f"n{k}")]
        parts += [node(f"c{k}", "LoopCond", f"m{k}"), node(f"s{k}", "Switch", f"m{k}", f"c{k}")]
        parts.append(node(f"exit{k}", "Exit", f"s{k}"))
        parts.append(node(f"n{k}", "NextIteration", f"exit{k + 1}"))
        value = f"s{k}:1"
    return [*parts, node(f"exit{depth}", "LogicalNot", value)]


def ops(graph):
    return [node.op.name for node in graph]


class TestBranches:
    def test_a_merge_keeps_its_name_and_its_value_index(self, load):
        graph = load(cond("y", "x", "p"))
        assert run(graph, ["y", "y:1"], {"x": 3, "p": False}) == [-3, 0]
        assert run(graph, ["y", "y:1"], {"x": 3, "p": True}) == [9, 1]

    def test_a_merge_of_three_branches_in_any_order(self, load):
        inner = node("t", "Switch", "s:1", "q") + node("a", "Neg", "t:1") + node("b", "Square", "t")
        graph = load(node("s", "Switch", "x", "p"), inner, node("y", "Merge", "a", "s", "b"))
        found = [
            run(graph, ["y", "y:1"], {"x": 3, "p": p, "q": q})
            for p, q in itertools.product([False, True], repeat=2)
        ]
        assert found == [[3, 1], [3, 1], [9, 2], [-3, 0]]

    def test_a_cond_inside_a_cond_on_the_same_predicate(self, load):
        outer = node("s", "Switch", "x", "p") + node("y", "Merge", "s", "inner")
        graph = load(outer, cond("inner", "s:1", "p", if_false="Unknown"))
        assert [run(graph, "y", {"x": 3, "p": p}) for p in (False, True)] == [3, 9]

    def test_conds_that_share_a_switch_and_feed_each_other(self, load):
        second = node("t", "Switch", "a", "p") + node("sum", "AddV2", "t:1", "a/true")
        graph = load(cond("a", "x", "p"), second, node("y", "Merge", "a/switch", "sum"))
        assert [run(graph, "y", {"x": 3, "p": p}) for p in (False, True)] == [3, 18]

    def test_a_stateful_op_runs_once_and_only_in_its_branch(self, load):
        registry, calls = of.Registry(), []
        op = (
            of.register_op("Note", registry=registry)
            .input("x: float")
            .output("y: float")
            .stateful()
        )
        op.kernel(lambda x: calls.append(x) or x)
        parts = cond("a", "x", "p", if_true="Note"), node("b", "Merge", "a/true", "a/switch")
        graph = load(*parts, registry=registry)
        assert (run(graph, ["a", "b"], {"x": 3, "p": False}), calls) == ([-3, 3], [])
        assert (run(graph, ["a", "b"], {"x": 3, "p": True}), calls) == ([3, 3], [3])
        second = node("t", "Switch", "a", "p") + node("sum", "AddV2", "t:1", "a/true")
        with raises(of.FormatError, "share a stateful op"):
            load(*parts, second, node("y", "Merge", "t", "sum"), registry=registry)

    def test_an_index_out_of_range_picks_the_last_case(self, load):
        switch = placeholder("i", INT) + node("s", "_SwitchN", "x", "i", num_outs="i: 3")
        branches = node("a", "Neg", "s") + node("b", "Square", "s:1")
        graph = load(switch, branches, node("y", "Merge", "a", "b", "s:2"))
        assert [run(graph, "y", {"x": 3, "i": i}) for i in (0, 1, 2, 7, -1)] == [-3, 9, 3, 3, 3]

    def test_a_switch_alone_fails_where_it_has_no_value(self, load, tmp_path):
        of.save_graph(
            load(node("s", "Switch", "x", "p"), node("y", "Neg", "s:1")), tmp_path / "a.pb"
        )
        graph = of.load_graph(tmp_path / "a.pb")
        assert run(graph, ["y", "s:1"], {"x": 3, "p": True}) == [-3, 3]
        assert run(graph, "s", {"x": 3, "p": False}) == 3
        with raises(of.KernelError, "its Switch took another branch"):
            run(graph, "y", {"x": 3, "p": False})

    def test_a_constant_predicate_drops_the_other_branch(self, load):
        parts = TRUE, node("flag", "Identity", "true"), cond("y", "x", "flag", if_false="Unknown")
        graph = load(*parts, node("other", "LogicalNot", "flag"))
        assert run(graph, ["y", "y:1"], {"x": 3}) == [9, 1]
        assert "StatelessIf" not in ops(graph)
        for name in "true", "flag":
            with raises(of.ValidationError, "built for this constant"):
                run(graph, "y", {"x": 3, name: False})
        with raises(of.FormatError, "'y/false:0' is in a branch that is never taken"):
            load(*parts, outputs=["y/false"])

    def test_an_assert_runs_though_only_a_dropped_branch_waits_for_it(self, load):
        check = node("check", "Assert", "p", "x", T="list { type: DT_FLOAT }")
        check += node("checked", "Neg", "x", "^check")
        switches = node("s", "Switch", "checked", "true") + node("t", "Switch", "x", "true")
        graph = load(TRUE, check, switches, node("y", "Merge", "s", "t:1"))
        assert run(graph, "y", {"x": 3, "p": True}) == 3
        with raises(of.KernelError, "assertion failed"):
            run(graph, "y", {"x": 3, "p": False})

    def test_a_constant_predicate_can_be_made_an_input(self, load):
        graph = load(TRUE, cond("y", "x", "true"), inputs={"true": "bool"})
        assert run(graph, "y", {"x": 3, "true": False}) == -3

    def test_a_predicate_is_one_bool(self, load):
        with raises(of.OpForgeError, "y/predicate"):
            run(load(cond("y", "x", "p"), outputs="y"), "y", {"x": 3, "p": [False]})
        with raises(of.ValidationError, "y/predicate", "bool"):
            load(cond("y", "x", "x"), outputs="y")


class TestLoops:
    def test_an_exit_keeps_its_name(self, load):
        graph = load(loop())
        assert [run(graph, "exit", {"x": x}) for x in (1, 3, 11)] == [16, 12, 11]

    def test_the_body_may_read_what_the_condition_computes(self, load):
        step = node("step", "Mul", "half", "switch:1") + node("half", "Sqrt", "merge")
        graph = load(loop(less=node("less", "Less", "half", "limit"), step=step))
        assert run(graph, "exit", {"x": 64}) == 512

    def test_the_value_index_tells_the_first_step_from_the_rest(self, load):
        index = node("index", "Cast", "merge:1", DstT=FLOAT) + node("up", "Add", "index", "index")
        step = index + node("twice", "Add", "switch:1", "switch:1")
        graph = load(loop(step=step + node("step", "Add", "twice", "up")))
        assert run(graph, "exit", {"x": 3}) == 14

    def test_a_constant_predicate_from_outside_drops_a_branch(self, load):
        step = TRUE + enter("flag", "true", is_constant="b: true")
        graph = load(loop(step=step + cond("step", "switch:1", "flag", if_false="Unknown")))
        assert run(graph, "exit", {"x": 2}) == 16


class TestCuts:
    def test_before_and_after(self, load):
        parts = loop(), cond("y", "exit", "p"), node("z", "Neg", "y")
        assert run(load(*parts, inputs={"exit": "float32"}), "z", {"exit": 2, "p": True}) == -4
        assert ops(load(*parts, inputs={"y": "float32"}, outputs="z")) == ["Placeholder", "Neg"]

    def test_a_part_of_a_branch_or_a_body_loads_alone(self, load):
        graph = load(loop(), inputs={"switch:1": "float32"}, outputs="step")
        assert run(graph, "step", {"switch:1": 2}) == 4
        graph = load(cond("y", "x", "p"), outputs="y/true")
        assert run(graph, "y/true", {"x": 3, "p": True}) == 9

    @pytest.mark.parametrize(
        ("cut", "output", "message"),
        [
            ("y/true", "y", "is inside a branch or a loop"),
            ("y/switch:1", "y", "is inside a branch or a loop"),
            ("step", "exit", "is inside a branch or a loop"),
            ("x", "step", "output 'step:0' is inside a loop"),
        ],
    )
    def test_one_that_cannot_work_is_refused(self, load, cut, output, message):
        with raises(of.FormatError, message):
            load(loop(), cond("y", "x", "p"), inputs={cut: "float32"}, outputs=output)


SWITCH = node("s", "Switch", "x", "p")
BAD = [
    (node("m", "Merge", "x", "x"), "not the branches of one predicate"),
    (SWITCH + node("m", "Merge", "s", "x"), "not the branches of one predicate"),
    (SWITCH + node("t", "Switch", "x", "q") + node("m", "Merge", "s", "t:1"), "of one predicate"),
    (SWITCH + node("t", "Switch", "s:1", "q") + node("m", "Merge", "s", "t"), "none of its inputs"),
    (node("m", "Merge"), "it has 0 inputs"),
    (node("s", "Switch", "x"), "it has 1 input, but needs 2"),
    (SWITCH + node("y", "Neg", "s:2"), "needs 's:2', but that node has 2 outputs"),
    (node("s", "_SwitchN", "x", "p", num_outs="i: 1000000000"), "num_outs must be from 1 to"),
    (node("s", "Switch", "m", "p") + node("m", "Merge", "s", "s:1"), "cycle"),
    (node("t", "ControlTrigger", "^x"), "ControlTrigger (node 't')"),
    (node("e", "Exit", "x"), "it is in no loop"),
    (node("e", "Enter", "x"), "it has no frame_name"),
    (enter("e", "x") + node("y", "Exit", "e"), "has 0 LoopConds"),
    (loop(less=node("less", "Less", "merge", "ten")), "needs 'ten', which is in no loop"),
    (loop(step=node("step", "Add", "switch:1", "enter")), "only a Merge may read"),
    (loop(step=node("step", "Neg", "switch")), "only an Exit may read its output 0"),
    (loop(exit=node("exit", "Exit", "switch:1")), "it does not read output 0"),
    (loop(exit=node("exit", "Exit", "merge")), "it does not read output 0"),
    (loop(merge=node("merge", "Merge", "limit", "next")), "one Enter that is not constant"),
    (loop(step=node("step", "Switch", "switch:1", "less")), "it does not always run"),
    (
        loop(
            less=node("less", "Less", "noise", "limit") + node("noise", "RandomUniform", "merge"),
            step=node("step", "Add", "switch:1", "noise"),
        ),
        "would have to run in two places",
    ),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message for _, message in BAD])
def test_what_no_if_or_while_can_express_is_refused(load, tmp_path, text, message):
    with raises(of.FormatError, message):
        load(text)
    missing = summarize(tmp_path / "graph.pbtxt").missing
    assert missing
    assert all(message in op.remark and not op.starter for op in missing)


def test_inspect_calls_nothing_missing_that_loads(load, tmp_path):
    pivot = node("pivot", "Identity", "y/switch:1")
    load(loop(), TRUE, cond("y", "exit", "p"), cond("z", "y", "true", if_false="Unknown"), pivot)
    summary = summarize(tmp_path / "graph.pbtxt")
    assert summary.missing == []
    assert [output.name for output in summary.outputs] == ["z"]


def test_a_function_of_the_file_may_hold_a_cond(load):
    body = (
        node("s", "Switch", "x", "p")
        + node("a", "Neg", "s:output_true:0")
        + node("m", "Merge", "s:output_false:0", "a:y:0")
    )
    library = f"""library {{ function {{
        signature {{
            name: "f"
            input_arg [{{ name: "x" {FLOAT} }}, {{ name: "p" {BOOL} }}]
            output_arg [{{ name: "y" {FLOAT} }}, {{ name: "i" {INT} }}]
        }}
        {body.replace("node {", "node_def {")}
        ret [{{ key: "y" value: "m:output:0" }}, {{ key: "i" value: "m:value_index:0" }}]
    }} }}"""
    graph = load(node("y", "f", "x", "p"), library)
    assert [run(graph, ["y", "y:1"], {"x": 3, "p": p}) for p in (False, True)] == [[3, 0], [-3, 1]]


def test_nesting_up_to_the_limit(load):
    feeds = {"x": 3} | {f"p{level}": True for level in range(32)}
    assert run(load(*nested_conds(32)), "m0", feeds) == 3
    assert run(load(*nested_loops(32)), "exit0", {"p": True}) is False
    for parts in nested_conds(33), nested_loops(33), nested_conds(1000):
        with raises(of.FormatError, "nested more than 32 deep"):
            load(*parts)


def test_chains_longer_than_pythons_stack(load):
    chain = [node(f"a{k + 1}", "Identity", f"a{k}") for k in range(1500)]
    start = node("s", "Switch", "x", "p") + node("a0", "Neg", "s:1")
    graph = load(start, *chain, node("y", "Merge", "s", "a1500"))
    assert run(graph, "y", {"x": 3, "p": True}) == -3
