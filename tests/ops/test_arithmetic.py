import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opforge as of


@pytest.mark.parametrize(
    ("function", "expected", "reflected"),
    [
        (operator.add, [6, -2], [6, -2]),
        (operator.sub, [2, -6], [-2, 6]),
        (operator.mul, [8, -8], [8, -8]),
        (operator.truediv, [2, -2], [0.5, -0.5]),
        (operator.floordiv, [2, -2], [0, -1]),
        (operator.mod, [0, 0], [2, -2]),
        (operator.pow, [16, 16], [16, 0.0625]),
        (operator.lt, [False, True], [True, False]),
        (operator.le, [False, True], [True, False]),
        (operator.gt, [True, False], [False, True]),
        (operator.ge, [True, False], [False, True]),
    ],
)
def test_binary_operators(function, expected, reflected):
    x = of.Tensor([4.0, -4.0])
    assert function(x, 2).data.tolist() == expected
    assert function(2, x).data.tolist() == reflected


def test_comparisons_at_a_tie():
    x = of.Tensor(2)
    assert [bool(result.data) for result in (x < 2, x <= 2, x > 2, x >= 2)] == [0, 1, 0, 1]


def test_other_operators():
    x, mask = of.Tensor([[1, -2]]), of.Tensor([True, False])
    assert (-x).data.tolist() == [[-1, 2]]
    assert abs(x).data.tolist() == [[1, 2]]
    assert (x @ [[3], [4]]).data.tolist() == [[-5]]
    assert (~mask).data.tolist() == [False, True]
    assert (mask & ~mask).data.tolist() == [False, False]
    assert (mask | ~mask).data.tolist() == [True, True]


def test_true_division_of_integers_names_the_alternatives():
    with of.Graph():
        value = of.placeholder("uint8")
    for x, y in [(of.Tensor([7]), 2), (7.0, of.Tensor([2])), (value, 2)]:
        with pytest.raises(of.ValidationError, match=r"does not divide \w+ values. Use //.*cast"):
            x / y


def test_integers_wrap_around():
    assert of.ops.add_v2(np.uint8(255), 2) == 1
    assert of.ops.floor_div(np.int8(-128), -1) == -128
    assert of.ops.pow(np.int8(3), 100) == -47


@pytest.mark.parametrize("name", ["FloorDiv", "FloorMod"])
def test_integer_division_by_zero_is_an_error(name):
    with pytest.raises(of.KernelError, match="integer division by zero"):
        of.get_op(name)([1, 2], [1, 0])


def test_float_division_rounds_before_it_floors():
    assert of.ops.floor_div(np.float64(1), 0.1) == 10


def test_floats_give_inf_and_nan_whatever_numpy_is_set_to():
    with np.errstate(all="raise"):
        assert_array_equal(of.ops.real_div(np.float16([1, 0]), 0), [np.inf, np.nan])
        assert np.geterr()["divide"] == "raise"


def test_add_joins_str_and_bytes():
    assert of.ops.add(["é", b"\xff"], "!").data.tolist() == ["é!", b"\xff!"]
    assert of.ops.add("é", b"!").data.item() == "é!".encode()


def test_add_n_refuses_shapes_that_would_broadcast():
    with pytest.raises(of.ValidationError, match=r"\[2\] and \[1\] must be the same"):
        of.ops.add_n([[1, 2], [3]])


def test_gradients_differentiate_again():
    second = of.grad(of.grad(lambda x: x**3 / (x - 1)))
    assert second(of.Tensor(2.0)).data == pytest.approx(4)


@pytest.mark.parametrize(("dtype", "count"), [("bfloat16", 300), ("float16", 3000)])
def test_add_n_of_many_narrow_floats_keeps_counting(dtype, count):
    total = of.ops.add_n([np.ones(2, of.as_dtype(dtype).numpy)] * count)
    assert (total.dtype.name, total.tolist()) == (dtype, [count, count])
