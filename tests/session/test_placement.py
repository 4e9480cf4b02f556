import re

import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises, unary
from strict_device import back, standard_kernels, there, xp

pytestmark = pytest.mark.usefixtures("_kernels")


@pytest.fixture(scope="module")
def _kernels():
    with standard_kernels():
        yield


def steps(graph, fetches, feeds=(), **options):
    """The op and the device of each step that the plan shows."""
    rows = of.Session(graph, **options).explain(fetches, feeds).splitlines()[1:]
    cells = [re.split(r"  +", row) for row in rows]
    return [f"{row[2].partition('(')[0]}@{row[-2]}" for row in cells]


@pytest.fixture
def mixed():
    with of.Graph() as graph:
        x = of.placeholder("float32", [None], name="x")
        with of.device("strict"):
            y = of.ops.mul(x + 1, x, name="y")
        with of.device("cpu"):
            of.ops.neg(y, name="z")
    return graph


@pytest.mark.parametrize("optimise", [False, True])
def test_a_session_moves_each_value_once_and_shows_it(mixed, optimise):
    expected = ["Move@strict", "AddV2@strict", "Mul@strict", "Move@cpu", "Neg@cpu"]
    assert steps(mixed, "z", optimise=optimise) == expected
    y, z = of.Session(mixed, optimise=optimise).run(["y", "z"], {"x": [1, 2]})
    assert (back(y).tolist(), type(z), z.tolist()) == ([2, 6], np.ndarray, [-2, -6])


def test_a_fed_value_is_moved_like_a_computed_one(mixed):
    assert steps(mixed, "z", ["y"]) == ["Move@cpu", "Neg@cpu"]
    assert of.Session(mixed).run("z", {"y": there(np.float32([4]))}).tolist() == [-4]


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_a_graphdef_keeps_the_placement(mixed, suffix, tmp_path):
    of.save_graph(mixed, tmp_path / f"graph{suffix}")
    again = of.load_graph(tmp_path / f"graph{suffix}")
    assert {n.name: n.device for n in again} == {n.name: n.device for n in mixed}


def test_a_graph_is_loaded_onto_the_device(tmp_path):
    with of.Graph() as graph:
        of.ops.relu(of.placeholder("float32", name="x") - 1, name="y")
    of.save_graph(graph, tmp_path / "graph.pb")
    with of.device("strict"):
        loaded = of.load_graph(tmp_path / "graph.pb")
    assert steps(loaded, "y") == ["Sub@strict", "Relu@strict"]
    assert back(of.Session(loaded).run("y", {"x": [0, 3]})).tolist() == [0, 2]


def test_scopes_nest_and_may_enclose_the_graph():
    with of.device("strict"), of.Graph():
        outer = of.placeholder("float32")
        named = of.placeholder("float32", device="cpu")
        with of.device("CPU"):
            inner = of.constant(xp.ones(1))
        after = of.constant(1.0)
    follower = -outer
    devices = [value.node.device.name for value in (outer, named, inner, after, follower)]
    assert devices == ["strict", "cpu", "cpu", "strict", "strict"]


def test_eager_calls_and_sessions_ignore_the_scope():
    with of.Graph() as graph:
        x = of.placeholder("float32", [2])
        y = of.ops.relu(x * (of.constant(2.0) + 1) + 1)
    with of.device("strict"):
        assert of.ops.neg([1]).device == "cpu"
        assert of.Session(graph).run(y, {x: [1, -1]}).tolist() == [4, 0]
        with raises(of.ValidationError, "x is on strict, y is on cpu"):
            of.ops.add_v2(xp.ones(1), np.ones(1))


def test_an_unknown_device_is_refused():
    with raises(of.ValidationError, "unknown device 'cdua'", "Did you mean 'cuda'"):
        of.device("cdua")


def test_a_missing_kernel_is_an_error_unless_fallback_is_asked_for():
    cpu_only = unary(lambda x: x + 1)

    def build(**options):
        with of.device("strict", **options), of.Graph() as graph:
            of.ops.neg(cpu_only(of.constant([1.0]) * 2, name="mine"), name="y")
            of.ops.identity(of.constant("text"), name="text")
        return graph

    with raises(of.DispatchError, "My (node 'mine') has no kernel for device strict"):
        of.Session(build()).run("y")
    with raises(of.ValidationError, "device strict has no dtype string", "made at"):
        of.Session(build()).run("text")
    graph = build(fallback=True)
    assert steps(graph, "y") == ["Mul@strict", "Move@cpu", "My@cpu", "Move@strict", "Neg@strict"]
    y, text = of.Session(graph).run(["y", "text"])
    assert (back(y).tolist(), text.item()) == ([-3], "text")


def test_a_constant_needs_no_move():
    with of.Graph() as graph:
        c = of.constant([1.0, 2.0])
        with of.device("strict"):
            y = c * c
    assert steps(graph, y, optimise=False) == ["Mul@strict"]
    assert back(of.Session(graph).run(y)).tolist() == [1, 4]


def test_a_moved_result_shares_no_memory_with_the_feed():
    with of.Graph() as graph:
        x = of.placeholder("float32")
        with of.device("strict"):
            y = of.ops.identity(x)
    data = np.float32([1])
    of.Session(graph).run(y, {x: data})[0] = 5
    assert data[0] == 1


@both_ways
def test_an_input_that_decides_a_shape_is_an_ndarray_on_any_device(call):
    op = declare(inputs=["x: double", "count: int32"], outputs=["y: double"])
    op.shape_fn(
        lambda x, count, *, count_value: [None if count_value is None else int(count_value)]
    )
    seen = []
    op.kernel(device="strict")(lambda x, count: seen.append(type(count)) or x[: int(count)])
    for count in 2, np.int32(2), xp.asarray(2, dtype=xp.int32):
        assert call(op, xp.ones(3), count).shape == (2,)
    assert seen == [np.ndarray] * 3


def test_sizes_are_worked_out_on_the_host():
    with of.device("strict"), of.Graph() as graph:
        x = of.placeholder("float32", [None, None], name="x")
        count = of.ops.prod(of.ops.shape(x), 0)
        y = of.ops.reshape(x, of.ops.pack([1, count]))
        z = y * of.ops.cast(count, "float32")
    assert steps(graph, y) == ["Shape@strict", "Prod@cpu", "Pack@cpu", "Reshape@strict"]
    assert steps(graph, z)[4:] == ["Move@strict", "Cast@strict", "Mul@strict"]
    results = of.Session(graph).run([z, count], {x: [[1], [2]]})
    assert [back(result).tolist() for result in results] == [[[2, 4]], 2]


def test_sizes_that_come_from_the_data_are_fetched():
    with of.Graph() as graph:
        x = of.placeholder("float32", [1, 2], name="x")
        with of.device("strict"):
            largest = of.ops.cast(of.ops.max(x * 2, 1), "int32")
            y = of.ops.fill(largest, 7)
    work = ["Move@strict", "Mul@strict", "Max@strict", "Cast@strict", "Move@cpu", "Fill@strict"]
    assert steps(graph, y) == work
    assert back(of.Session(graph).run(y, {x: [[0, 1]]})).tolist() == [7, 7]


def test_an_eager_shape_is_on_the_host():
    x = xp.ones((2, 3))
    assert type(of.ops.shape(x)) is np.ndarray
    assert of.ops.reshape(x, of.ops.shape(x)[::-1]).shape == (3, 2)


@pytest.fixture
def increment():
    op = declare(inputs=["x: Ref(double)"]).stateful()
    for device in "cpu", "strict":
        op.kernel(device=device)(lambda x: x.__iadd__(1) and None)
    return op


def test_a_ref_is_never_moved(increment):
    with of.Graph() as graph:
        x = of.placeholder("double")
        with of.device("strict"):
            node = increment(x, name="write")
    with raises(of.ValidationError, "'write'", "x is a Ref on cpu", "cannot run on strict"):
        of.Session(graph).run(node, {x: np.ones(1)})


def test_a_move_sees_the_writes_before_it(increment):
    with of.Graph() as graph:
        x = of.placeholder("double")
        with of.device("strict"):
            before = x * 1
        with of.control_dependencies([before]):
            write = increment(x)
        with of.device("strict"), of.control_dependencies([write]):
            after = x * 1
    results = of.Session(graph).run([before, after], {x: np.ones(1)})
    assert [back(result).tolist() for result in results] == [[1], [2]]


def test_gradients_run_where_their_nodes_do(mixed):
    x = mixed.value("x")
    gradient = of.gradients(mixed.value("z") + x, x)
    made = {(n.op.name, n.device.name) for n in mixed if n.name.startswith("gradients/")}
    assert {pair for pair in made if pair[0] in ("Mul", "Neg")} == {
        ("Mul", "strict"),
        ("Neg", "cpu"),
    }
    assert of.Session(mixed).run(gradient, {x: [1, 2]}).tolist() == [-2, -4]


def test_a_gradient_without_a_kernel_can_fall_back():
    with of.device("strict"), of.Graph() as graph:
        x = of.constant([1.0, 2.0, 3.0])
        y = of.ops.gather_v2(x, [2, 2], 0) * 3
    with raises(of.DispatchError, "UnsortedSegmentSum", "no kernel for device strict"):
        of.Session(graph).run(of.gradients(y, x))
    with of.device("strict", fallback=True):
        gradient = of.gradients(y, x)
    assert back(of.Session(graph).run(gradient)).tolist() == [0, 0, 6]


def test_an_eager_gradient_stays_on_its_device():
    def function(x, b):
        return of.ops.mean(of.ops.square(x * 3 + b), [0, 1])

    x, b = np.float32([[1, 2], [3, 4]]), np.float32([1, -1])
    found = of.grad(function, (0, 1))(there(x), there(b))
    for ours, theirs in zip(found, of.grad(function, (0, 1))(x, b), strict=True):
        np.testing.assert_allclose(back(ours), theirs)


def test_a_decomposition_may_use_ndarrays_on_any_device():
    op = unary()
    op.decomposition(lambda x: of.ops.mul(x, np.float64([1, 2])))
    assert back(op(xp.ones(2))).tolist() == [1, 2]


def test_random_placements_change_no_result():
    random = np.random.default_rng(0)
    recipes = [
        lambda a, b: a + b,
        lambda a, b: of.ops.identity(a),
        lambda a, b: of.ops.transpose(a, [1, 0]),
        lambda a, b: b * b,
        lambda a, b: of.ops.tanh(a) * b,
        lambda a, b: a @ of.ops.transpose(b, [1, 0]) * 0.1,
        lambda a, b: of.ops.reshape(a, of.ops.shape(b)) - of.ops.cast(of.ops.size(a), "double"),
    ]

    def run(choices, devices):
        with of.Graph() as graph:
            values = [of.placeholder("double", [None, None]), of.constant(np.eye(2))]
            for (recipe, a, b), device in zip(choices, devices, strict=True):
                with of.device(device):
                    values.append(recipes[recipe](values[a % len(values)], values[~b]))
        fetches = [*values[-3:], of.gradients(values[-1], values[0])]
        results = list(map(of.Tensor, of.Session(graph).run(fetches, {values[0]: np.tri(2)})))
        assert [x.device for x in results] == [value.node.device.name for value in fetches]
        return [x.to("cpu").data for x in results]

    for _ in range(40):
        choices = random.integers([len(recipes), 99, 2], size=(8, 3)).tolist()
        found = run(choices, random.choice(["cpu", "strict"], 8).tolist())
        np.testing.assert_allclose(found, run(choices, ["cpu"] * 8), 1e-9, 1e-12)
