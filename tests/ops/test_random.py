"""When random ops repeat their numbers, and when they do not."""

import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from opforge import ops

DRAWS = {
    "uniform": lambda **seeds: ops.random_uniform([20], "float32", **seeds),
    "normal": lambda **seeds: ops.random_standard_normal([20], "float64", **seeds),
    "integers": lambda **seeds: ops.random_uniform_int([20], 0, 1000, **seeds),
    "classes": lambda **seeds: ops.multinomial(np.zeros((1, 1000)), 20, **seeds),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def three_runs(graph, value, **options):
    session = of.Session(graph, **options)
    return [session.run(value).tobytes() for _ in range(3)]


@each_draw
def test_without_a_seed_nothing_is_folded_merged_or_repeated(draw):
    with of.Graph() as graph:
        gap = draw() - draw()
    assert len({*three_runs(graph, gap), *three_runs(graph, gap)}) == 6


@each_draw
def test_a_new_session_repeats_the_sequence_of_its_seeds(draw):
    with of.Graph() as graph:
        values = [draw(seed=a, seed2=b) + 1 for a, b in [(1, 0), (0, 1), (-1, 0), (1, 1)]]
    runs = [three_runs(graph, value) for value in values]
    assert len({result for results in runs for result in results}) == 12
    assert three_runs(graph, values[0]) == three_runs(graph, values[0], optimise=False) == runs[0]


def test_the_sequence_goes_on_from_plan_to_plan():
    """Also where the optimiser folds the shape, and so runs a copy of the node."""
    with of.Graph() as graph:
        x = ops.random_uniform(of.constant([2]) * 2, "float32", seed=5)
        y = x + 1
    session = of.Session(graph)
    found = [session.run(x), session.run([x, y])[0], session.run(x)]
    assert [x.tobytes() for x in found] == three_runs(graph, x)


def test_eager_calls_follow_the_sequence_in_each_process():
    with of.Graph() as graph:
        x = ops.random_uniform([4], "float32", seed=7)
    program = """
import opforge as of
for _ in range(3):
    print(of.ops.random_uniform([4], "float32", seed=7).data.tobytes().hex())
    of.ops.random_uniform([4], "float32", seed=8)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert list(map(bytes.fromhex, output.split())) == three_runs(graph, x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_uniform_values_stay_below_one(dtype):
    x = np.asarray(ops.random_uniform([100_000], dtype, seed=1), np.float64)
    assert (x.min(), x.max()) == (0, 1 - float(of.as_dtype(dtype).limits.eps) / 2)


def test_a_row_of_logits_needs_a_finite_one():
    with pytest.raises(of.KernelError, match="row 1 of logits has no finite value"):
        ops.multinomial([[0.0, 0.0], [-np.inf, np.nan]], 1)
