import numpy as np

import opforge as of
from planning import noise, optimised

ops = of.ops
X = noise(6, 4)


def test_a_formula_becomes_one_node():
    x = np.array([np.nan, np.inf, -np.inf, -0.0, *noise(5)], np.float32)
    assert optimised(lambda x: ops.relu(x * 1.5 + 0.25) * x - 2, x) == ["Elementwise"]


def test_a_value_may_be_read_twice_inside_but_not_outside():
    def function(x):
        y = ops.leaky_relu(x, 0.3) ** 2
        return ops.tanh(y) / (1 + y), y

    assert optimised(lambda x: function(x)[0], X) == ["Elementwise"]
    assert optimised(function, X) == ["Elementwise"] * 2


def test_an_op_that_programs_lack_splits_the_chain():
    assert optimised(lambda x: -((ops.exp(x) + 1) ** 4) * x, X) == [
        "Elementwise",
        "Pow",
        "Elementwise",
    ]


def test_a_cube_is_part_of_a_chain():
    assert optimised(lambda x: ops.tanh(x + 0.5 * x**3), X) == ["Elementwise"]


def test_work_on_a_smaller_operand_is_not_repeated():
    def function(x, row):
        return (x + ops.exp(row)) * 2

    assert optimised(function, X, noise(4)) == ["Exp", "Elementwise"]


def test_a_constant_that_adds_axes_stays_a_tensor():
    assert optimised(lambda x: (x + [[[2.0]]]) * x, X) == ["Elementwise"]  # noqa: RUF005


def test_small_tensors_are_left_alone():
    assert optimised(lambda x: x * 2 + 1, X, shapes=[X.shape]) == ["Mul", "AddV2"]


def test_long_chains_and_many_inputs_are_cut_into_pieces():
    def long(x):
        y = x
        for _ in range(3200):
            y = y + x
        return y

    assert optimised(long, X) == ["Elementwise"] * 100
    inputs = [noise(3, seed=seed) for seed in range(15)]
    assert optimised(lambda *xs: sum(xs[1:], xs[0]), *inputs) == ["Elementwise"] * 2
