import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import opforge as of
from declaring import raises
from function_ops import Repeat, repeat, spy
from growth import assert_bounded

VECTOR, SCALAR = ("float32", [None]), ("float32", [])


@pytest.fixture
def affine():
    return of.trace(lambda x, b: x * 2 + b, VECTOR, SCALAR)


class TestCalling:
    def test_results_are_of_the_kind_that_an_op_would_give(self, affine):
        x, b = np.float32([1, 2]), np.array(1, np.float32)
        for args, kind in [
            ((x, b), np.ndarray),
            ((x, b), np.ndarray),
            ((x, 1), np.ndarray),
            ((x, np.float32(1)), np.ndarray),
            ((of.Tensor(x), b), of.Tensor),
            (([1, 2], 1), of.Tensor),
        ]:
            result = affine(*args)
            assert type(result) is kind
            assert np.asarray(result).tolist() == [3, 5]

    def test_python_runs_once(self):
        calls = []
        f = of.trace(lambda x: calls.append(x) or -x, VECTOR)
        assert [f(np.ones(n, "f")).shape for n in range(3)] == [(0,), (1,), (2,)]
        assert len(calls) == 1

    @pytest.mark.parametrize(
        ("function", "expected"),
        [
            (lambda x: x, 1),
            (lambda x: (x,), (1,)),
            (lambda x: [x, 2.0], (1, 2)),
            (lambda x: None, ()),
        ],
    )
    def test_one_result_is_bare_and_several_are_a_tuple(self, function, expected):
        f = of.trace(function, SCALAR)
        for found in (f(np.array(1, "f")), f.inline(np.array(1, "f"))):
            assert isinstance(found, tuple) == isinstance(expected, tuple)
            assert np.array(found).tolist() == np.array(expected).tolist()

    def test_results_are_the_callers_to_write_to(self):
        f = of.trace(lambda x: (x, x, x[:1], of.constant([5.0])), VECTOR)
        x = np.float32([1, 2])
        for _ in range(2):
            results = f(x)
            assert [y.tolist() for y in results] == [[1, 2], [1, 2], [1], [5]]
            for y in results:
                y += 1
            assert results[1].tolist() == [2, 3]

    @pytest.mark.parametrize(
        ("args", "problem"),
        [
            ((np.ones(2, "f"),), "takes 2 arguments, but got 1"),
            ((np.ones(2), 1), "argument 0 of function 'function' must be float32[?]"),
            ((np.ones((2, 2), "f"), 1), "but is float32[2, 2]"),
            ((np.ones(2, "f"), "one"), "argument 1"),
        ],
    )
    def test_arguments_are_checked_everywhere(self, affine, args, problem):
        affine(np.ones(2, "f"), np.ones((), "f"))
        for call in (affine, affine.inline):
            with raises(of.ValidationError, problem):
                call(*args)
        with of.Graph(), raises(of.ValidationError, problem):
            affine(*args)

    def test_a_named_size_is_the_functions_own(self):
        f = of.trace(lambda x, y: (x + y, of.ops.where(x > y)), *[("float32", ["n"])] * 2)
        assert f.output_shapes(["float32"] * 2, [[None], [4]]) == [[4], [None, 1]]
        with raises(of.ValidationError, "n = 1"):
            f([1], [1, 2])
        with of.Graph():
            rows, three = of.placeholder("float32", ["rows"]), of.placeholder("float32", [3])
            assert [y.shape.named_dims for y in f(rows, rows)] == [("rows",), (None, 1)]
            assert f(rows, three)[0].shape == [3]

    def test_a_call_has_the_shapes_that_its_arguments_imply(self):
        f = of.trace(lambda x, y: of.ops.sum(x @ y, 0), ("float32", None), ("float32", None))
        with of.Graph():
            x = of.placeholder("float32", ["b", 2])
            assert f(x[None], np.ones((2, 5), "f")).shape.named_dims == ("b", 5)
            assert f(x, np.ones((2, 5), "f")).shape == [5]
            with raises(of.ValidationError, "PartitionedCall", "BatchMatMulV2"):
                f(x, np.ones((3, 5), "f"))

    def test_in_a_graph_it_is_one_node(self, affine):
        with of.Graph() as graph:
            x, b = of.placeholder(*VECTOR), of.placeholder(*SCALAR)
        y = affine(x, b)
        assert [node.op.name for node in graph] == [*["Placeholder"] * 2, "PartitionedCall"]
        assert of.Session(graph).run(y, {x: [1], b: 3}).tolist() == [5]

    def test_an_assert_runs_though_nothing_reads_it(self):
        def root(x):
            of.ops.assert_(x >= 0, ["negative"])  # noqa: PT009
            return of.ops.sqrt(x)

        f = of.trace(root, SCALAR)
        with of.Graph() as graph:
            x = of.placeholder(*SCALAR)
            results = f(x), f.inline(x)
        assert results[0].node.op.name == "StatefulPartitionedCall"
        for y in results:
            assert of.Session(graph).run(y, {x: 4}) == 2
            with raises(of.KernelError, "negative"):
                of.Session(graph).run(y, {x: -1})

    def test_a_kernel_that_comes_later_is_used(self):
        op, _ = spy()
        f = of.trace(op, SCALAR)
        assert f(1) == 1
        op.kernel(lambda x: x + 1, priority=1)
        assert f(1) == 2

    def test_threads_may_share_it(self, affine):
        found = {}

        def work(n):
            found[n] = [affine(np.full(n, n, "f"), np.array(k, "f"))[0] for k in range(50)]

        threads = [threading.Thread(target=work, args=[n]) for n in range(1, 5)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert found == {n: [2 * n + k for k in range(50)] for n in range(1, 5)}


class TestTracing:
    @pytest.mark.parametrize(
        ("arguments", "problem"),
        [
            ((3,), "expected a function"),
            ((abs, "float32"), "parameter 0: give a dtype and a shape"),
            ((abs, ("flaot", [])), "parameter 0"),
            ((lambda: {"a": 1},), "a value or a flat tuple"),
            ((lambda: (1, (2, 3)),), "a value or a flat tuple"),
            ((lambda: of.placeholder("int32"),), "Make it a parameter"),
        ],
    )
    def test_what_cannot_be_traced(self, arguments, problem):
        with raises(of.ValidationError, problem):
            of.trace(*arguments)

    def test_it_captures_nothing_that_could_vary(self):
        with of.Graph():
            w = of.constant(2.0, name="w")
            with raises(of.ValidationError, "'w:0'", "Make it a parameter"):
                of.trace(lambda x: x * w, SCALAR)
        with raises(of.ValidationError, "Make it a parameter"):
            of.grad(lambda w: of.trace(lambda x: x * w, SCALAR)(1))(2.0)

    def test_it_keeps_a_copy_of_an_array(self):
        w = np.float32([2])
        f = of.trace(lambda x: x * w, VECTOR)
        w[0] = 3
        assert f([1]) == 2

    def test_it_adds_nothing_to_the_graph_around_it(self):
        with of.Graph() as graph, of.name_scope("outer"):
            f = of.trace(lambda: of.ops.add(1, 2))
        assert (len(graph), f.outputs[0].name) == (0, "Add:0")

    def test_a_value_that_leaks_is_refused(self):
        leaked = []
        of.trace(lambda x: leaked.append(x) or x, SCALAR)
        with raises(of.ValidationError, "tracing is over"):
            leaked[0] + 1

    def test_it_may_not_change_its_argument(self):
        Bump = of.register_op("Bump", registry=of.Registry()).input("x: Ref(float)")
        with raises(of.ValidationError, "may not change its arguments"):
            of.trace(Bump, SCALAR)

    def test_nesting_has_a_limit_below_which_it_runs(self):
        f = of.trace(lambda x: x + 1, SCALAR)
        for _ in range(31):
            f = of.trace(lambda x, f=f: Repeat(x, f), SCALAR)
        assert f(1) == 2
        with raises(of.ValidationError, "nested more than 32 deep"):
            of.trace(f, SCALAR)


class TestAsAttr:
    def test_a_kernel_calls_it_on_arrays(self):
        twice, half = of.trace(lambda x: x * 2, VECTOR), of.trace(lambda x: x / 2, VECTOR)
        assert [float(Repeat([8], f, 3)[0]) for f in (twice, half, twice)] == [64, 1, 64]
        with of.Graph() as graph:
            y = Repeat([8], twice, 2) + Repeat([8], half, 2)
        assert of.Session(graph).run(y).tolist() == [34]

    def test_a_name_is_valid_but_cannot_be_called(self):
        assert Repeat([1], "anything", 0) == 1
        with raises(of.KernelError, "only the name of a function"):
            Repeat([1], "anything")

    def test_a_python_function_must_be_traced(self):
        with raises(of.ValidationError, "attr f", "of.trace"):
            Repeat([1], lambda x: x)

    def test_check_op_takes_it_in_a_sample(self):
        op = of.register_op(Repeat.op_def, registry=of.Registry())
        op.kernel(repeat)
        op.gradient(Repeat.gradient_rule.function)
        of.check_op(op.sample([0.5, 1.0], of.trace(of.ops.sin, ("float32", None)), 2))

    def test_a_pickle_holds_it(self):
        f = of.trace(lambda x: (x * 3,), ("float32", ["n"]))
        with of.Graph() as graph:
            of.ops.add(*f([1]), *f([2]), name="y")
        copy = pickle.loads(pickle.dumps(graph))
        assert of.Session(copy).run("y").tolist() == [9]
        (function,) = {node.attrs["f"] for node in copy if "f" in node.attrs}
        assert repr(function) == "<Function function(float32[n]) -> (float32[n])>"

    def test_no_cache_keeps_its_weights_alive(self):
        f = of.trace(lambda x: x * np.ones(1000, "f"), VECTOR)
        assert Repeat(np.ones(1000, "f"), f).sum() == 1000
        alive = weakref.ref(f.graph)
        del f
        gc.collect()
        assert alive() is None

    def test_ever_new_shapes_leave_nothing_behind(self, affine):
        assert_bounded(lambda n: affine(np.ones(n, "f"), np.ones((), "f")))
