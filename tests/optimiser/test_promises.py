"""What no pass may take away. Each test runs on a formula that each pass would rewrite."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, unary
from opforge.optimiser.request import REWRITING_PASSES
from planning import assert_same, noise, override, planned
from standard_kernels import spare_table

ops = of.ops
DATA = noise(2, 4, 4, 4)
FILTER = noise(1, 1, 4, 4)


def convolve(x, **options):
    return ops.conv2d(x, FILTER, [1] * 4, "SAME", **options)


def normalise(centred):
    return centred / ops.sqrt(ops.mean(ops.square(centred), -1, keep_dims=True) + 0.1)


# Each marks, by `inner(op, ...)`, a node that the pass would do away with.
FORMULAS = {
    "identities": lambda x, inner: ops.sin(inner(ops.identity, x)),
    "constants": lambda x, inner: x + ops.sin(inner(ops.cos, of.constant(DATA))),
    "duplicates": lambda x, inner: ops.cos(x) * ops.sin(inner(ops.cos, x)),
    "reshapes": lambda x, inner: ops.reshape(x, ops.pack([inner(ops.shape, x)[0], 64])),
    "transposes": lambda x, inner: ops.transpose(
        inner(ops.transpose, x, [1, 0, 2, 3]), [1, 0, 2, 3]
    ),
    "batch_norm": lambda x, inner: inner(ops.conv2d, x, FILTER, [1] * 4, "SAME") * noise(4),
    "layer_norm": lambda x, inner: normalise(x - inner(ops.mean, x, -1, True)),
    "gelu": lambda x, inner: x * (1 + inner(ops.erf, x / math.sqrt(2))) / 2,
    "attention": lambda x, inner: inner(ops.softmax, x @ x) @ x,
    "linear": lambda x, inner: ops.relu(inner(ops.bias_add, convolve(x), noise(4))),
    "elementwise": lambda x, inner: inner(ops.relu, x * 1.5 + 0.25) * x - 2,
}


class Case:
    def __init__(self, name):
        self.name, self.label = name, ""
        self.build()

    def build(self, after=list):
        def inner(op, *inputs):
            with of.control_dependencies(after()):
                self.inner = op.using(self.label)(*inputs, name="inner")
            return self.inner

        with of.Graph() as self.graph:
            self.x = of.placeholder("float64", [None, 4, 4, 4])
            self.y = FORMULAS[self.name](self.x, inner)
        self.op = self.inner.node.op
        others = [name for name in REWRITING_PASSES if name != self.name]
        self.sessions = [of.Session(self.graph, without=names) for names in ([], others)]
        self.plain = of.Session(self.graph, optimise=False)

    def spy(self, calls):
        """A kernel that does what the standard one does, and counts its calls."""
        standard = self.op.launcher(self.inner.node.binding, self.inner.node.device, "").prepare(
            "anything"
        )

        def spy(*inputs):
            calls.append(1)
            return standard(*inputs)

        return spy

    def check(self, fetches, feeds=()):
        feeds = {self.x: DATA, **dict(feeds)}
        for session in self.sessions:
            assert_same(session.run(fetches, feeds), self.plain.run(fetches, feeds))

    def count(self, calls, **request):
        """How often the spy is called in two runs, by each Session and by the plain one."""
        counts = []
        for session in (*self.sessions, self.plain):
            calls.clear()
            for _ in range(2):
                session.run(self.y, {self.x: DATA}, **request)
            counts.append(len(calls))
        return counts


@pytest.fixture(params=FORMULAS)
def case(request):
    return Case(request.param)


def test_the_pass_alone_does_away_with_the_inner_node(case):
    case.check([case.y])
    assert " inner " in case.plain.explain(case.y)
    assert " inner " not in case.sessions[1].explain(case.y)


def test_a_fetched_value_is_what_it_would_have_been(case):
    case.check([case.y, case.inner])


def test_a_fed_value_is_used(case):
    computed = case.plain.run(case.inner, {case.x: DATA})
    if case.name == "reshapes":
        for session in case.sessions:
            with raises(of.ValidationError, "do not fit"):
                session.run(case.y, {case.x: DATA, case.inner: computed + 1})
    else:
        case.check([case.y], {case.inner: computed + 1})


def test_a_kernel_registered_over_a_standard_one_runs_at_once(case, monkeypatch):
    case.check([case.y])
    calls = []
    override(monkeypatch, case.op, case.spy(calls))
    *counts, expected = case.count(calls)
    assert counts == [expected] * 2
    assert expected >= 2


def test_a_labelled_kernel_runs(case, monkeypatch):
    calls = []
    monkeypatch.setattr(case.op, "_table", spare_table(case.op))
    case.op.kernel(case.spy(calls), label="mine")
    case.label = "mine"
    case.build()
    assert case.count(calls) == [2, 2, 2]


@pytest.mark.parametrize("is_stateful", [False, True])
def test_what_a_node_waits_for_runs_each_time(case, is_stateful):
    calls = []
    count = declare(inputs=["x: int32"], outputs=["y: int32"])
    count = count.stateful() if is_stateful else count
    count.kernel(lambda x: calls.append(1) or x)
    case.build(after=lambda: [count(1), count(1)])
    assert case.count(calls) == [4, 4, 4]


def test_a_write_to_a_ref_is_seen_by_later_nodes_only(case):
    double = declare(inputs=["x: Ref(double)"], outputs=[]).stateful()

    @double.kernel
    def _(x):
        x *= 2

    case.build(after=lambda: [double(case.x)])
    results = [s.run([case.y, case.x], {case.x: DATA.copy()}) for s in (*case.sessions, case.plain)]
    for found in results:
        assert_same(found, [results[-1][0], 2 * DATA])


def test_a_rewrite_brings_in_no_kernel_of_a_users(monkeypatch):
    override(monkeypatch, ops.transpose, lambda x, perm: 1 / 0)
    with of.Graph() as graph:
        y = convolve(of.placeholder("float64", [2, 4, 4, 4]), data_format="NCHW")
    assert planned(of.Session(graph), y) == ["Conv2D"]


def test_a_target_is_checked_though_nothing_reads_it():
    with of.Graph() as graph:
        x = of.placeholder("float64", [None])
        target = ops.identity(ops.relu(ops.add_v2(x, noise(3), name="sum")))
    with raises(of.ValidationError, "AddV2 (node 'sum')"):
        of.Session(graph).run([], {x: noise(2)}, targets=target)


def test_a_value_that_is_passed_on_to_nobody_is_still_computed():
    calls = []
    spy = unary(lambda x: calls.append(1) or x)
    with of.Graph() as graph:
        x = of.placeholder("int32")
        unread = spy(x)
        y, *_ = ops.identity_n([x, unread, unread])
        z, *_ = ops.identity_n([-x, x, 1])
    session = of.Session(graph)
    assert (session.run(y, {x: 3}), calls) == (3, [1])
    assert planned(session, z) == ["Neg"]


def test_a_value_that_is_only_measured_is_still_checked():
    with of.Graph() as graph:
        x = of.placeholder("float64", [None])
        shapes = [ops.shape(ops.add_v2(x, noise(3)), dtype) for dtype in ("int32", "int64")]
    with raises(of.ValidationError, "AddV2"):
        of.Session(graph).run(shapes, {x: noise(2)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.relu(convolve(x) * noise(4) + 1),
        lambda x: ops.relu(convolve(ops.transpose(x, [0, 3, 1, 2]), data_format="NCHW")),
        lambda x: ops.relu(x @ noise(4, 2) + 1),
        lambda x: ops.tanh(ops.relu(x * 2) + noise(4)) - 1,
        lambda x: ops.softmax(x @ x) @ x,
        lambda x: ops.reshape(x, ops.pack([ops.shape(x)[0], 7])),
    ],
)
def test_an_error_in_a_fused_node_is_that_of_the_users_node(function):
    with of.Graph() as graph:
        x = of.placeholder("float64", [None] * 4)
        y = function(x)
    messages = []
    for session in (of.Session(graph), of.Session(graph, optimise=False)):
        with pytest.raises(of.ValidationError) as caught:
            session.run(y, {x: noise(2, 4, 4, 3)})
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert len(planned(of.Session(graph), y)) < len(planned(session, y))


@pytest.mark.parametrize(("data_format", "blamed"), [("NHWC", "conv"), ("NCHW", "relu")])
def test_no_users_kernel_runs_twice_to_explain_an_error(data_format, blamed):
    calls = []
    spy = unary(lambda x: calls.append(1) or x)
    with of.Graph() as graph:
        x = of.placeholder("float32")
        filter = FILTER.astype(np.float32)
        y = ops.conv2d(spy(x), filter, [1] * 4, "SAME", data_format=data_format, name="conv")
        y = ops.relu(y, name="relu")
    with raises(of.ValidationError, f"(node '{blamed}')", "3 channels", "test_promises.py"):
        of.Session(graph).run(y, {x: np.zeros((1, 3, 3, 3), np.float32)})
    assert calls == [1]


def test_plans_that_fuse_alike_share_their_weights():
    with of.Graph() as graph:
        x = of.placeholder("float64", [None, 64])
        weights = noise(64, 64)
        other = weights.copy()
        other[0, 1] += 1  # which a sample of the elements does not show
        y, z = (x @ w * 2 for w in (weights, other))
        fetches = [y, ops.sin(y), z]
    session = of.Session(graph)
    results = [session.run(fetch, {x: noise(2, 64)}) for fetch in fetches]
    first, second, third = (p.plan.steps[0].node.attrs for p in session._programs.values())
    assert first["weights"] is second["weights"] is not third["weights"]
    assert_same(results[2:], [noise(2, 64) @ other * 2])


def test_threads_may_plan_and_run_at_once(case):
    session = case.sessions[0]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: session.run(case.y, {case.x: DATA + n}), range(16)))
    assert_same(found, [case.plain.run(case.y, {case.x: DATA + n}) for n in range(16)])


def test_a_pickled_session_keeps_its_passes():
    with of.Graph() as graph:
        ops.sin(ops.identity(of.constant(1.0)), name="y")
    for options, steps in [({}, 0), ({"without": "constants"}, 1), ({"optimise": False}, 2)]:
        assert len(planned(pickle.loads(pickle.dumps(of.Session(graph, **options))), "y")) == steps
