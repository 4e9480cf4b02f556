"""A recorded inference says what the op's rules say, or nothing."""

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from growth import assert_bounded
from opforge.data.terms import Record
from opforge.dispatch.inferring import Inference, _function
from opforge_ops import fused, fused_arrays

ops = of.ops


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(*items):
    return np.array(items, np.int32)


def count(n):
    return np.array(n, np.int32)


CALLS = {
    "AddV2": (ops.add_v2, lambda a, b, c: (ones(a, b), ones(c))),
    "MatMul": (ops.mat_mul, lambda a, b, c: (ones(a, b), ones(c, 2))),
    "BatchMatMulV2": (ops.batch_mat_mul_v2, lambda a, b, c: (ones(a, 2, b), ones(c, b, 3))),
    "ConcatV2": (lambda x, y: ops.concat_v2([x, y], 1), lambda a, b, c: (ones(a, b), ones(c, 1))),
    "Transpose": (lambda x: ops.transpose(x, [2, 0, 1]), lambda a, b, c: (ones(a, b, c),)),
    "Reshape": (ops.reshape, lambda a, b, c: (ones(a, b), ints(c - 1, a))),
    "BroadcastTo": (ops.broadcast_to, lambda a, b, c: (ones(a, 1), ints(b - 1, c))),
    "Fill": (lambda dims: ops.fill(dims, 1.0), lambda a, b, c: (ints(a - 1, b, c),)),
    "Range": (ops.range, lambda a, b, c: (count(a), count(b), count(c - 2))),
    "Slice": (ops.slice, lambda a, b, c: (ones(a), ints(b), ints(c - 1))),
    "StridedSlice": (
        ops.strided_slice,
        lambda a, b, c: (ones(a), ints(b - 2), ints(c - 1), ints(1)),
    ),
    "Split": (lambda x: ops.split(0, x, 2), lambda a, b, c: (ones(a, b),)),
    "Squeeze": (ops.squeeze, lambda a, b, c: (ones(a, b, c),)),
    "Sum": (lambda x: ops.sum(x, 1), lambda a, b, c: (ones(a, b, c),)),
    "MaxPool": (
        lambda x: ops.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
        lambda a, b, c: (ones(1, a, b, c),),
    ),
    "Attention": (
        lambda q, k, v, mask: fused.Attention(q, k, v, [mask]),
        lambda a, b, c: (ones(2, 3), ones(3, a), ones(b, 3), ones(c)),
    ),
    "Regroup": (
        lambda x, y: fused_arrays.Regroup(x, [y], sizes=["1:0 0:0 Maximum", "-1"]),
        lambda a, b, c: (ones(a, b), ones(c)),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_agrees_with_the_rules(name):
    function, inputs = CALLS[name]
    with of.Graph() as graph:
        function(*(of.placeholder(x.dtype, [None] * x.ndim) for x in inputs(1, 1, 1)))
    node = graph.nodes[-1]
    inference, answers = Inference(node.binding), 0
    for sizes in np.random.default_rng(0).integers(5, size=(500, 3)).tolist():
        given = iter(inputs(*sizes))
        arrays = [next(given) if x.constant is None else x.constant for x in node.inputs]
        replayed = inference.replay(None, *arrays)
        try:
            expected = inference.by_rules(tuple(sizes), *arrays)
        except of.ValidationError:
            expected = None
        assert replayed in (None, expected)
        answers += replayed is not None
    assert answers


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + b, 7 - a, a * b // 2, 9 % b, -a, abs(a - b)),
        lambda a, b: (max(a, b), min(a, 2), a if b else 5),
        lambda a, b: (len(range(a)), int(b * 0.5), [4, 5, 6, 7, 8][b]),
        lambda a, b: (np.int64(2) * a, len(f"{b * 4}"), int(a in (1, 3)), int(isinstance(a, int))),
    ],
)
def test_a_record_holds_wherever_its_conditions_do(function):
    record = Record()
    results = function(*record.unpack("x0", (3, 2), [True, True]))
    replay = _function(record, 1, [results], lambda key, sizes: None, {})
    assert replay(None, (3, 2)) == [function(3, 2)]
    for a, b in np.ndindex(5, 5):
        assert (found := replay(None, (a, b))) is None or found == [function(a, b)]
    assert replay(None, (3,)) is None


def test_a_run_still_refuses_sizes_after_many_that_fit():
    with of.Graph() as graph:
        x, y = (of.placeholder("float32", [None, None]) for _ in range(2))
        z = ops.concat_v2([x, y], 1, name="joined")
    session = of.Session(graph)
    for n in range(2, 40):
        assert session.run(z, {x: ones(n, n), y: ones(n, 1)}).shape == (n, n + 1)
    with raises(of.ValidationError, "ConcatV2 (node 'joined')"):
        session.run(z, {x: ones(50, 50), y: ones(49, 1)})


def test_a_kernel_is_still_held_to_its_shape_after_many_sizes():
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n + 1]"])
    op.kernel(lambda x: ones(min(len(x) + 1, 40)))
    for n in range(40):
        op(ones(n))
    with raises(of.KernelError, "shape [40]", "[41]"):
        op(ones(40))


def test_a_users_rule_sees_every_new_size_as_an_int():
    seen = []
    op = declare(inputs=["x: float"], outputs=["y: float"]).shape_fn(lambda x: seen.extend(x) or x)
    op.kernel(lambda x: x + 1)
    for n in range(20):
        op(ones(n))
    assert [n for n in seen if type(n) is int] == seen == list(range(20))


def test_sizes_that_never_repeat_leave_nothing_behind():
    with of.Graph() as graph:
        x = of.placeholder("float32", [None])
        y = ops.concat_v2([x, x], 0)[::2]
    session = of.Session(graph)
    assert_bounded(lambda n: session.run(y, {x: ones(n)}))
