import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from declaring import unary
from opforge.dispatch.buffers import MIN_BYTES

DATA = np.arange(MIN_BYTES, dtype=np.int32)


def incrementer(seen):
    class Increment(of.OpKernel):
        def compute(self, ctx):
            y = ctx.allocate_output(0, ctx.input(0).shape)
            np.add(ctx.input(0), 1, out=y)
            seen(y)

    return unary(Increment)


def chain(op, length=6, **options):
    with of.Graph() as graph:
        y = of.placeholder("int32", name="x")
        for _ in range(length):
            y = op(y)
        of.ops.identity(y, name="y")
    return of.Session(graph, **options)


def test_a_chain_takes_turns_with_two_buffers_from_run_to_run():
    blocks = []
    session = chain(
        incrementer(lambda y: blocks.append(y.base.base.obj if y.base is not None else None))
    )
    results = [session.run("y", {"x": DATA + n}) for n in range(3)]
    assert len({id(block) for block in blocks if block is not None}) == 2
    assert [block is None for block in blocks] == ([False] * 5 + [True]) * 3
    assert all((result == DATA + n + 6).all() for n, result in enumerate(results))


@pytest.mark.parametrize("options", [{"without": "buffers"}, {"optimise": False}])
def test_it_can_be_turned_off(options):
    owns = []
    chain(incrementer(lambda y: owns.append(y.flags.owndata)), **options).run("y", {"x": DATA})
    assert owns == [True] * 6


def test_a_buffer_is_not_used_again_while_any_view_of_it_lives():
    kept = []
    session = chain(incrementer(lambda y: kept.append(y[::2].reshape(2, -1).T)))
    for n in (0, 6):
        session.run("y", {"x": DATA + n})
    assert [view[0, 0] for view in kept] == list(range(1, 13))


def test_a_result_that_is_a_view_of_a_buffer_outlives_the_next_run():
    session = chain(incrementer(lambda y: None))
    view = of.ops.reshape(session.graph.value("y"), [2, -1])
    first, _ = (session.run(view, {"x": DATA + n}) for n in (0, 100))
    assert (first.ravel() == DATA + 6).all()


def test_threads_have_buffers_of_their_own():
    session = chain(incrementer(lambda y: None))
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: session.run("y", {"x": DATA + n}), range(64))
    assert all((result == DATA + n + 6).all() for n, result in enumerate(results))


def test_memory_follows_what_runs_need():
    session = chain(incrementer(lambda y: None))
    session.run("y", {"x": 0})
    tracemalloc.start()
    try:
        for size in [*range(MIN_BYTES, MIN_BYTES + 100), 20 * MIN_BYTES, MIN_BYTES]:
            session.run("y", {"x": np.zeros(size, np.int32)})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 3 * DATA.nbytes
