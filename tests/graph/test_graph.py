import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, unary

Inc = unary(lambda x, *, by: x + by, "by: int > 0 = 1", name="Inc")


def names(graph):
    return [node.name for node in graph.nodes]


def test_names_and_scopes():
    with of.Graph() as graph:
        x = of.constant(1, name="Inc_1")
        for _ in range(2):
            Inc(x)
            with of.name_scope("block"), of.name_scope("inner"):
                Inc(x, name="out")
    assert names(graph) == ["Inc_1", "Inc", "block/inner/out", "Inc_2", "block_1/inner/out"]
    assert graph.value("Inc_1:0") is graph.value("Inc_1") is x


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"by": 0, "name": "step"}, "Inc (node 'step'): attr by is 0, but must be > 0"),
        ({"name": "x"}, "already has a node of this name"),
        ({"name": "a:0"}, "cannot start with '^', or end in ':'"),
        ({"name": ""}, "printable string"),
        ({"name": "a\x1b[0m"}, "printable string"),
    ],
)
def test_a_refused_node_leaves_the_graph_unchanged(keywords, message):
    with of.Graph() as graph:
        of.constant(1, name="x")
        with raises(of.ValidationError, message):
            Inc([1, 2], **keywords)
        assert names(graph) == ["x"]
        assert Inc(1).name == "Inc:0"


def test_values_of_two_graphs_do_not_mix():
    with of.Graph():
        a = of.constant(1)
    with of.Graph(), raises(of.ValidationError, "belongs to another graph"):
        a + of.constant(1)


def test_the_graph_comes_from_the_inputs_in_any_thread():
    with of.Graph() as graph, ThreadPoolExecutor(8) as pool:
        x = of.constant(0)
        values = list(pool.map(lambda n: Inc(x, n), range(1, 200)))
    assert len(set(names(graph))) == 200
    assert of.Session(graph).run(values) == list(range(1, 200))


def test_a_graph_is_active_only_in_its_own_thread():
    seen = []
    with of.Graph():
        thread = threading.Thread(target=lambda: seen.append(Inc(1)))
        thread.start()
        thread.join()
    assert isinstance(seen[0], of.Tensor)


def test_constants_are_snapshots():
    data = np.zeros(2)
    with of.Graph() as graph:
        values = [of.constant(data), Inc(data)]
    data[:] = 5
    for copy in (graph, pickle.loads(pickle.dumps(graph))):
        session = of.Session(copy)
        session.run("Const")[:] = 7
        assert [x.tolist() for x in session.run([v.name for v in values])] == [[0, 0], [1, 1]]


def test_a_value_has_no_data():
    with of.Graph():
        x = of.placeholder("float")
    for use in (bool, float, np.asarray, list):
        with raises(of.ValidationError, "no data until a Session runs it"):
            use(x)


def test_outside_a_graph():
    with of.name_scope("unused"), of.control_dependencies([Inc(1)]):
        assert of.constant([1], "uint8").dtype == "uint8"
    with raises(of.ValidationError, "with of.Graph()"):
        of.placeholder("float")


def test_control_dependencies_run_first_and_survive_pickling():
    order = []
    log = declare(name="Log", attrs=["n: int"]).stateful()
    log.kernel(lambda *, n: order.append(n))
    with of.Graph() as graph:
        first, _ = log(1), log(2)
        with of.control_dependencies([first]), of.control_dependencies([log(3)]):
            log(4, name="last")
    assert of.Session(graph).run("last") is None
    assert order == [1, 3, 4]
    with of.Graph() as graph, of.control_dependencies([of.constant(1, name="before")]):
        of.constant(2, name="after")
    (before,) = pickle.loads(pickle.dumps(graph)).node("after").control_inputs
    assert before.name == "before"


def test_a_long_chain_needs_no_recursion():
    with of.Graph() as graph:
        y = of.placeholder("float", [], "x")
        for _ in range(5000):
            y = of.ops.neg(y)
        (slope,) = of.gradients(y, [graph.value("x")])
    session, y, slope = pickle.loads(pickle.dumps((of.Session(graph), y, slope)))
    assert session.run([y, slope], {"x": 2}) == [2, 1]


@pytest.mark.parametrize("zero", [0, [0, 0], np.float32([0, 0]), of.Tensor(0.0)])
def test_comparing_a_value_with_data_adds_a_node(zero):
    with of.Graph() as graph:
        x = of.constant([0.0, 2.0])
        results = of.Session(graph).run([x == zero, zero == x, x != zero])
    assert [r.tolist() for r in results] == [[True, False], [True, False], [False, True]]


def test_comparing_two_values_is_identity_which_no_op_takes():
    with of.Graph():
        x, y = of.constant(1), of.constant(1)
        assert ([y, x].index(x), bool(x != y), x == "x") == (1, True, False)
        with raises(of.ValidationError, "of.ops.equal"):
            of.ops.select_v2(x == y, x, y)


def test_numpy_functions_point_to_ops():
    with of.Graph(), raises(of.ValidationError, "np.cos cannot take", "of.ops"):
        np.cos(of.constant(1.0))


def test_an_unchanged_array_is_held_once():
    table = np.zeros(1000)
    with of.Graph():
        first, again = (Inc(table).node.inputs[0].constant for _ in range(2))
        table[0] = 1
        changed = Inc(table).node.inputs[0].constant
    assert np.shares_memory(first, again)
    assert (first[0], changed[0]) == (0, 1)
