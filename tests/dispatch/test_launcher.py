import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, eagerly, in_graph, raises, unary


def mid_graph(op, x):
    """A Session takes a quicker route for a node whose result is not fetched."""
    with of.Graph() as graph:
        fed = of.placeholder(x.dtype)
        result = unary(lambda x: x, name="Pass")(op(fed))
    return of.Session(graph).run(result, {fed: x})


def on_tensor(op, x):
    return op(of.Tensor.from_dlpack(x)).data


def named(op, x):
    return op(x, name="ignored")


every_route = pytest.mark.parametrize("call", [eagerly, on_tensor, named, in_graph, mid_graph])


@every_route
@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros(2), "float64 for output y, which must be int64"),
        (np.zeros(3, np.int64), "shape [3] for output y, which must be [2]"),
        (np.int64(0), "shape [] for output y"),
        (None, "nothing for output y"),
        ([1, 2], "the list [1, 2] for output y"),
        ((np.zeros(2, np.int64),) * 2, "2 values, but the op has 1 output (y)"),
    ],
)
def test_a_wrong_output_names_op_kernel_and_output(call, result, message):
    op = declare(inputs=["x: int64[n]"], outputs=["y: int64[n]"])

    @op.kernel
    def wrong(x):
        return result

    with raises(of.KernelError, "My", "kernel wrong at ", message):
        call(op, np.zeros(2, np.int64))


@every_route
def test_an_exception_keeps_its_cause(call):
    with raises(of.KernelError, "My", "kernel <lambda>", "raised KeyError") as caught:
        call(unary(lambda x: {}["k"]), np.ones(1))
    assert isinstance(caught.value.__cause__, KeyError)


@every_route
def test_inputs_are_read_only(call):
    x = np.ones(2)
    with raises(of.KernelError, "read-only", "Ref(T)"):
        call(unary(lambda x: np.negative(x, out=x)), x)
    assert x.tolist() == [1, 1]
    assert x.flags.writeable


@every_route
@pytest.mark.parametrize("kernel", [lambda x: x, lambda x: x[::-1], lambda x: x.view()[:1]])
def test_a_result_never_shares_memory_with_an_input(call, kernel):
    x = np.ones(2)
    call(unary(kernel), x)[...] = 5
    assert x.tolist() == [1, 1]


@every_route
def test_a_numpy_scalar_becomes_an_array(call):
    result = call(unary(lambda x: x + 1), np.ones(()))
    assert (type(result), result.shape) == (np.ndarray, ())


@both_ways
def test_outputs_share_nothing_with_each_other(call):
    op = declare(inputs=["x: double"], outputs=["a: double", "b: double"])
    op.kernel(lambda x: (x + 1,) * 2)
    assert not np.shares_memory(*call(op, np.ones(2)))


def test_byte_order_and_subclasses_do_not_reach_kernels():
    op = unary(lambda x: x * (type(x) is np.ndarray and x.dtype.isnative))
    assert op(np.ones(1, ">f4")).tolist() == [1]
    assert op(np.ones(1).view(np.recarray)).tolist() == [1]


@pytest.fixture
def increment():
    op = declare(inputs=["x: Ref(double)", "by: double"], outputs=["y: Ref(double)"])
    op.kernel(lambda x, by: np.add(x, by, out=x))
    return op


def test_a_ref_input_is_written_to(increment):
    x = np.zeros(1)
    result = increment(x, 2)
    assert (x.tolist(), result.tolist(), np.shares_memory(x, result)) == ([2], [2], False)


@pytest.mark.parametrize("x", [[0.0], np.broadcast_to(0.0, (1,)), np.zeros(1, ">f8")])
def test_a_write_that_nobody_would_see_is_refused(increment, x):
    with raises(of.ValidationError, "input x is a Ref"):
        increment(x, 1)


def test_refs_in_a_session_reach_feeds_but_not_constants(increment):
    with of.Graph() as graph:
        x = of.placeholder("double")
        twice = increment(increment(x, 1), 1)
        from_constant = increment(of.constant(np.zeros(1)), 1)
    session, data = of.Session(graph), np.zeros(1)
    assert (session.run(twice, {x: data}).tolist(), data.tolist()) == ([2], [2])
    assert [session.run(from_constant).item() for _ in range(2)] == [1, 1]


@both_ways
def test_a_class_kernel_with_lists_and_names(call):
    op = declare(attrs=["N: int"], inputs=["xs: N * int32"], outputs=["ys: N * int32", "n: int32"])

    @op.kernel
    class Doubler(of.OpKernel):
        def compute(self, ctx):
            for index, x in enumerate(ctx.input("xs")):
                ctx.allocate_output(0, x.shape, index)[...] = 2 * x
            ctx.set_output("n", np.int32(ctx.attr("N")))

    result = call(op, [[1], [2, 3]])
    assert ([y.tolist() for y in result.ys], result.n.item()) == ([[2], [4, 6]], 2)


@both_ways
def test_faults_in_a_class_kernel(call):
    class Idle(of.OpKernel):
        def compute(self, ctx):
            pass

    class Misspelt(Idle):
        def __init__(self, ctx):
            ctx.attr("t")

    with raises(of.KernelError, "kernel Idle", "nothing for output y"):
        call(unary(Idle), np.ones(1))
    with raises(of.KernelError, "My", "kernel Misspelt", "there is no attr 't'"):
        call(unary(Misspelt), np.ones(1))
