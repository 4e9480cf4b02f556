import _thread
import threading
import tracemalloc

import numpy as np
import pytest

import opforge as of
from declaring import raises
from function_ops import spy

ops = of.ops


def in_graph(function, *args, **options):
    """The result of a Session, with a placeholder for each argument."""
    arrays = [np.asarray(of.Tensor(arg)) for arg in args]
    with of.Graph() as graph:
        inputs = [of.placeholder(x.dtype, [None] * x.ndim) for x in arrays]
        result = function(*inputs)
    return of.Session(graph, **options).run(result, dict(zip(inputs, arrays, strict=True)))


def unoptimised(function, *args):
    return in_graph(function, *args, optimise=False)


def eagerly(function, *args):
    return function(*map(of.Tensor, args))


def traced(function, *args):
    return of.trace(function, *[(of.dtype_of(x), of.shape_of(x)) for x in args])(*args)


everywhere = pytest.mark.parametrize("run", [eagerly, in_graph, unoptimised, traced])


class TestCond:
    @everywhere
    @pytest.mark.parametrize(("x", "expected"), [(2.0, 23), (-2.0, -30)])
    def test_operands_and_values_from_outside(self, run, x, expected):
        def function(x, a, b):
            return of.cond(x > 0, lambda y: y * a + 3, lambda y: y * b, x)

        assert run(function, x, 10.0, 15.0) == expected

    @everywhere
    def test_only_the_branch_that_is_taken_runs(self, run):
        op, seen = spy()

        def function(p, x):
            return of.cond(p, lambda: op(x), lambda: op(-x) + op(5.0))

        assert (run(function, True, 1.0), seen) == (1, [1])

    @everywhere
    def test_an_effect_belongs_to_its_branch(self, run):
        def function(p, x):
            return of.cond(p, lambda: ops.assert_(False, ["taken"]) and x, lambda: x)  # noqa: PT009

        assert run(function, False, 1.0) == 1
        with raises(of.KernelError, "taken"):
            run(function, True, 1.0)

    def test_branches_without_results_give_their_node(self):
        with of.Graph() as graph:
            p = of.placeholder("bool", [])
            guard = of.cond(p, lambda: ops.assert_(False, ["taken"]), lambda: None)  # noqa: PT009
            with of.control_dependencies([guard]):
                y = ops.identity(1)
        assert of.Session(graph).run(y, {p: False}) == 1
        with raises(of.KernelError, "taken"):
            of.Session(graph).run(y, {p: True})

    def test_a_control_dependency_from_outside_is_kept(self):
        op, seen = spy(stateful=True)

        def function(p, x):
            first = op(1.0)

            def if_true():
                with of.control_dependencies([first]):
                    return op(x)

            return of.cond(p, if_true, lambda: x)

        assert (in_graph(function, True, 2.0), in_graph(function, False, 3.0)) == (2, 3)
        assert seen == [1, 2, 1]

    @pytest.mark.parametrize("run", [eagerly, in_graph])
    def test_results_keep_their_structure(self, run):
        def function(p, x):
            return of.cond(
                p, lambda: {"a": x, "b": (x, [1, 2])}, lambda: {"b": (-x, [3, 4]), "a": x * 5}
            )

        found = run(function, False, 1.0)
        assert (found["a"], found["b"][0], np.asarray(found["b"][1]).tolist()) == (5, -1, [3, 4])

    def test_shapes_are_those_that_both_branches_have(self):
        with of.Graph():
            p, axis = of.placeholder("bool", []), of.constant(1)
            x, y = of.placeholder("float32", ["b", 3]), of.placeholder("float32", [None, 3])
            found = of.cond(p, lambda: (x, x, ops.sum(x, axis)), lambda: (-x, y, x[:, 0]))
            assert [v.shape.named_dims for v in found] == [("b", 3), (None, 3), ("b",)]
            assert of.cond(p, lambda: x, lambda: x[0], fixed_shapes=False).shape.rank is None
        with raises(of.ValidationError, "Make it a placeholder"):
            of.Session(p.graph).run(found, {p: True, x: [[1, 2, 3]], y: [[1, 2, 3]], axis: 0})

    def test_a_constant_from_outside_can_be_fed(self):
        with of.Graph() as graph:
            w = of.constant(2.0)
            y = of.cond(True, lambda: w * 3, lambda: w)
        assert [of.Session(graph).run(y, feeds) for feeds in ({}, {w: 5})] == [6, 15]

    @pytest.mark.parametrize(
        ("pred", "other", "problem"),
        [
            (True, lambda: 1, "result 0 is float32[2] from if_true, but int32[] from if_false"),
            (True, lambda: [1.0, 2.0, 3.0], "fixed_shapes=False"),
            (True, lambda: (1.0, 2.0), "returns value, but if_false returns (value, value)"),
            (1.0, lambda: [1.0, 2.0], "pred must be a bool scalar, not float32[]"),
            ([True], lambda: [1.0, 2.0], "pred must be a bool scalar, not bool[1]"),
            (True, 7, "expected a function"),
        ],
    )
    def test_a_refused_node_leaves_the_graph_as_it_was(self, pred, other, problem):
        with of.Graph() as graph, raises(of.ValidationError, problem):
            of.cond(pred, lambda: [1.0, 2.0], other)
        assert len(graph) == 0

    def test_a_condition_of_unknown_rank_is_checked_when_it_runs(self):
        with of.Graph() as graph:
            p = of.placeholder("bool")
            y = of.cond(p, lambda: 1, lambda: 2)
        assert of.Session(graph).run(y, {p: False}) == 2
        with raises(of.ValidationError, "[1]"):
            of.Session(graph).run(y, {p: [False]})

    def test_an_error_names_the_node_inside(self):
        def function(p, x):
            return nested(p, x, 8)

        def nested(p, x, depth):
            if depth == 0:
                return ops.gather_v2(x, 9, 0, name="picked") + x
            return of.cond(p, lambda: nested(p, x, depth - 1), lambda: x)

        with raises(of.KernelError, "StatelessIf", "GatherV2 (node 'picked')", "9"):
            in_graph(function, True, [1.0])


class TestWhileLoop:
    @everywhere
    @pytest.mark.parametrize("n", [0, 1, 4])
    def test_values_and_those_from_outside(self, run, n):
        def power(x, n):
            return of.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, 1.0))

        assert run(power, 3.0, n) == (n, 3**n)

    @everywhere
    def test_loops_and_branches_nest(self, run):
        def collatz(n):
            def step(n, count):
                return of.cond(ops.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), count + 1

            return of.while_loop(lambda n, _: n > 1, step, (n, 0))[1]

        def total(limit):
            return of.while_loop(
                lambda n, _: n <= limit, lambda n, s: (n + 1, s + collatz(n)), (1, 0)
            )[1]

        assert run(total, 7) == 0 + 1 + 7 + 2 + 5 + 8 + 16

    @everywhere
    def test_one_value_may_be_returned_bare(self, run):
        assert run(lambda x: of.while_loop(lambda x: x < 9, lambda x: x * 2, [x]), 1) == (16,)

    @everywhere
    def test_a_value_may_grow(self, run):
        def function(x):
            grow = lambda x: ops.concat_v2([x, x[-1:] + 1], 0)  # noqa: E731
            return of.while_loop(lambda x: ops.size(x) < 4, grow, [x], fixed_shapes=False)[0]

        assert np.asarray(run(function, [1])).tolist() == [1, 2, 3, 4]

    def test_a_shape_is_what_every_step_keeps(self):
        with of.Graph():
            x = of.placeholder("float32", ["b", "past", 2])
            step = lambda x, y, z: (ops.concat_v2([x, x], 1), x, z)  # noqa: E731
            found = of.while_loop(lambda *_: False, step, (x, x, x))
        assert [v.shape.named_dims for v in found] == [("b", None, 2)] * 2 + [("b", "past", 2)]

    @pytest.mark.parametrize(
        ("condition", "body", "values", "problem"),
        [
            (lambda x: True, lambda x: (x, x), [1], "returns 2 values, but the loop has 1"),
            (lambda x: True, lambda x: x > 0, [1], "value 0 is int32, but the body returns bool"),
            (lambda x: True, lambda x: x[1:], [[1, 2]], "int32[2], but the body returns int32[1]"),
            (lambda x: x, lambda x: x, [1], "the condition must be a bool scalar, not int32[]"),
            (lambda x: None, lambda x: x, [1], "the condition must be a bool scalar, not None"),
            (lambda x: True, lambda x: x, 1, "values is a flat tuple"),
            (lambda x: True, lambda x: x, [{"a": 1}], "values is a flat tuple"),
        ],
    )
    def test_a_refused_node_leaves_the_graph_as_it_was(self, condition, body, values, problem):
        with of.Graph() as graph, raises(of.ValidationError, problem):
            of.while_loop(condition, body, values)
        assert len(graph) == 0

    @pytest.mark.parametrize("run", [in_graph, unoptimised])
    def test_an_effect_happens_at_each_step(self, run):
        op, seen = spy(stateful=True)

        def step(x):
            op(x)
            return x + 1

        run(lambda x: of.while_loop(lambda x: x < 3, step, [x]), 0.0)
        assert seen == [0, 1, 2]

    def test_memory_does_not_grow_and_what_stays_is_not_copied(self):
        big = np.ones(1 << 20, np.float32)
        with of.Graph() as graph:
            n, x = of.placeholder("int32", []), of.placeholder("float32", [None])
            step = lambda i, y, kept: (i + 1, y + x[:1000], ops.identity(kept))  # noqa: E731
            _, y, _ = of.while_loop(lambda i, *_: i < n, step, (0, x[:1000], x))
        session = of.Session(graph)
        session.run(y, {n: 2, x: big})
        tracemalloc.start()
        assert session.run(y, {n: 1000, x: big})[0] == 1001
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 100_000

    def test_a_list_collects_the_steps(self):
        def squares(n):
            empty = ops.tensor_list_reserve(np.int32([]), n, element_dtype="int32")
            step = lambda i, items: (i + 1, ops.tensor_list_set_item(items, i, i * i))  # noqa: E731
            _, items = of.while_loop(lambda i, _: i < n, step, (0, empty))
            return ops.tensor_list_stack(items, np.int32([]), element_dtype="int32")

        for run in (eagerly, in_graph):
            assert np.asarray(run(squares, 4)).tolist() == [0, 1, 4, 9]

    @pytest.mark.parametrize("start", [of.constant, lambda n: of.placeholder("int32", [], "n")])
    def test_ctrl_c_stops_it(self, start):
        with of.Graph() as graph:
            (y,) = of.while_loop(lambda n: n >= 0, lambda n: n * 1, [start(0)])

        def run():
            threading.Timer(0.1, _thread.interrupt_main).start()
            of.Session(graph).run(y, {"n": 0} if "n" in graph else {})

        with pytest.raises(KeyboardInterrupt):
            run()
        assert ops.add(1, 2) == 3


class TestCase:
    @pytest.mark.parametrize(("index", "expected"), [(0, 1), (1, 4), (2, 9), (3, 9), (-1, 9)])
    def test_an_index_out_of_range_picks_the_last(self, index, expected):
        branches = [of.trace(lambda x, k=k: x * k * k, ("float32", [])) for k in (1, 2, 3)]

        def function(x):
            return ops.stateless_case(index, [x], Tout=["float32"], branches=branches)[0]

        assert function(1.0) == of.grad(function)(1.0) == expected

    def test_the_functions_must_fit_the_node(self):
        f = of.trace(lambda x: x, ("float32", [2]))
        for arguments, problem in [
            (([[1.0, 2.0]], ["int32"], [f]), "returns [float32], but must return [int32]"),
            (([[1.0]], ["float32"], [f]), "must be float32[2], but is float32[1]"),
            (([[1.0, 2.0]], ["float32"], ["f"]), "only a name"),
        ]:
            with of.Graph(), raises(of.ValidationError, problem):
                ops.case(0, *arguments)


class TestSessions:
    def test_a_users_op_in_a_function_is_neither_folded_nor_merged(self):
        op, seen = spy()
        f = of.trace(op, ("float32", []))
        with of.Graph() as graph:
            y = f(1.0) + f(1.0)
        session = of.Session(graph)
        assert (session.run(y), session.run(y), len(seen)) == (2, 2, 4)

    def test_state_in_a_function_is_the_sessions_own(self):
        f = of.trace(lambda: ops.random_uniform([4], dtype="float32", seed=1))
        with of.Graph() as graph:
            y = f()
        runs = [[s.run(y).tolist() for _ in "ab"] for s in (of.Session(graph), of.Session(graph))]
        assert runs[0] == runs[1]
        assert runs[0][0] != runs[0][1]

    def test_a_call_is_optimised_with_the_nodes_around_it(self):
        f = of.trace(lambda x, w: x * ops.exp(w), *[("float32", [])] * 2)
        with of.Graph() as graph:
            y = f(of.placeholder("float32", []), 0.5)
        plan = of.Session(graph).explain(y)
        assert "Mul" in plan
        assert "Exp" not in plan

    @pytest.mark.parametrize("shape", [[2], ["n"]])
    def test_a_call_still_checks_sizes_that_only_a_run_shows(self, shape):
        f = of.trace(lambda x, y: x + y, *[("float32", shape)] * 2)
        with raises(of.ValidationError, "argument 1", "[1]", "made at", "test_control.py"):
            in_graph(f, [1.0, 2.0], [3.0])

    def test_a_session_that_does_not_optimise_leaves_functions_alone_too(self):
        with of.Graph() as graph:
            x = of.placeholder("float16", [])
            y = of.cond(True, lambda: (x + 2048) - 2048, lambda: x)
        assert of.Session(graph, optimise=False).run(y, {x: 0.5}) == 0
