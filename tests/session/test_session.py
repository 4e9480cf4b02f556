import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, unary

Inc = unary(lambda x: x + 1, name="Inc")
Fail = unary(lambda x: 1 / 0, name="Fail")


@pytest.fixture
def session():
    with of.Graph() as graph:
        x = of.placeholder("int32", [None], name="x")
        Inc(Inc(x, name="a"), name="b")
        Fail(x, name="bad")
    return of.Session(graph)


def test_results_have_the_structure_of_the_fetches(session):
    b = session.graph.value("b")
    result = session.run({"one": "a:0", "more": [b, ("x", b.node)]}, {"x": [1]})
    assert result == {"one": [2], "more": [[3], ([1], None)]}
    assert session.run([]) == []


def test_feeding_a_value_cuts_the_graph_there(session):
    assert session.run("b", {"a": [10]}) == [11]
    assert session.run("bad", {"bad": [1]}) == [1]


def test_targets_run_and_an_error_names_the_line_that_made_the_node(session):
    line = session.graph.node("bad").made_at.line
    with raises(of.KernelError, "Fail (node 'bad')", "ZeroDivisionError", f"session.py:{line}"):
        session.run("a", {"x": [1]}, targets=["bad"])


@pytest.mark.parametrize(
    ("fetch", "feeds", "message"),
    [
        ("b", {}, "(node 'x'): it must be fed a value of int32[?]"),
        ("b", {"x": np.int64([1])}, "feed for 'x:0': the data is int64, but must be int32"),
        ("b", {"x": [1.5]}, "not a whole number"),
        ("b", {"x": [[1]]}, "has shape [1, 1], but must have [?]"),
        ("b", {"x": [1], "x:0": [2]}, "given twice"),
        ("b", {"y": [1]}, "no node 'y'"),
        ("b", [1], "feeds is a dict"),
        ("baad", {}, "Did you mean 'bad'?"),
        ("b:1", {}, "node 'b' has 1 output"),
        (3, {}, "not a node or a value"),
    ],
)
def test_bad_runs(session, fetch, feeds, message):
    with raises(of.ValidationError, message):
        session.run(fetch, feeds)


def test_results_share_nothing_with_feeds_or_each_other(session):
    data = np.int32([1])
    results = [data, *session.run(["x", "a", "a"], {"x": data})]
    assert not any(np.shares_memory(a, b) for a in results for b in results if a is not b)
    assert len(set(map(id, results))) == 4


def test_a_fed_output_outranks_the_computed_one():
    both = declare(outputs=["a: int32", "b: int32"])
    both.kernel(lambda: (np.int32(1), np.int32(2)))
    with of.Graph() as graph:
        a, b = both()
        total = a + b
    assert of.Session(graph).run(total, {b: 10}) == 11


def test_nodes_may_be_added_to_an_open_session(session):
    session.run("b", {"x": [1]})
    assert session.run(Inc(session.graph.value("b")), {"x": [1]}) == [4]


def test_a_class_kernel_is_constructed_once_for_each_node():
    made = []

    class Counted(of.OpKernel):
        def __init__(self, ctx):
            made.append(self)

        def compute(self, ctx):
            ctx.set_output(0, ctx.input(0) + 1)

    op = unary(Counted)
    with of.Graph() as graph:
        x = of.placeholder("int32")
        first = op(x)
        second = op(first)
    session = of.Session(graph)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: session.run(second, {x: n}), range(200)))
    op.kernel(T="float")(lambda x: x)
    assert (results, session.run(first, {x: 1})) == (list(range(2, 202)), 2)
    assert len(made) == 2


def test_intermediates_are_freed_after_their_last_use():
    made, alive = [], []

    def kernel(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(result := x + 1))
        return result

    op = unary(kernel)
    with of.Graph() as graph:
        y, unused = of.constant([0]), []
        for _ in range(5):
            unused.append(op(y))
            y = op(y)
    assert of.Session(graph).run(y, targets=unused) == [5]
    assert max(alive) == 1


def test_a_shape_that_follows_from_a_fed_value_is_checked_on_every_run():
    with of.Graph() as graph:
        x, sizes = of.placeholder("int32", [None]), of.placeholder("int32", [None])
        y = of.ops.shape(of.ops.reshape(x, sizes) + 1)
    session = of.Session(graph, optimise=False)
    for wanted in ([2, 3], [3, 2], [2, 3]):
        assert session.run(y, {x: [0] * 6, sizes: wanted}).tolist() == wanted
    with pytest.raises(of.ValidationError, match="Reshape"):
        session.run(y, {x: [0] * 6, sizes: [2, 2]})


@pytest.mark.parametrize("is_fetched", [False, True])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_kernel_cannot_write_to_what_another_node_gave_it(outputs, is_fetched):
    source = declare(inputs=["x: double"], outputs=[f"y{i}: double" for i in range(outputs)])
    source.kernel(lambda x: x + 1 if outputs == 1 else (x + 1, x + 2))
    spoil = unary(lambda x: np.negative(x, out=x), name="Spoil")
    with of.Graph() as graph:
        x = of.placeholder("double", [2])
        source(x, name="source")
        intermediate = graph.node("source").outputs[-1]
        fetches = [Inc(spoil(intermediate)), *([intermediate] if is_fetched else [])]
    session = of.Session(graph)
    for _ in range(2):  # the second run uses what the first one cached
        with raises(of.KernelError, "Spoil", "read-only"):
            session.run(fetches, {x: np.ones(2)})
