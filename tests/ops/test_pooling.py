import numpy as np
import pytest

import opforge as of

UNIT = [1, 1, 1, 1]


def row(*values, dtype="float64"):
    return np.array(values, dtype).reshape(1, 1, -1, 1)


def test_padding_never_wins_and_never_counts():
    x, window = row(-3, -1, -5), ([1, 1, 3, 1], UNIT, "SAME")
    assert of.ops.max_pool(x, *window).ravel().tolist() == [-1, -1, -1]
    assert of.ops.avg_pool(x, *window).ravel().tolist() == [-2, -3, -3]


def test_padding_does_not_take_the_gradient_from_the_lowest_value():
    x = row(-128, -128, dtype="int8")
    dx = of.ops.max_pool_grad(x, x, row(1, 2, dtype="int8"), [1, 1, 3, 1], UNIT, "SAME")
    assert dx.ravel().tolist() == [3, 0]


def test_windows_of_nothing_but_padding_have_nowhere_to_send_a_gradient():
    window = [1, 1, 2, 1], UNIT, "EXPLICIT", [0, 0, 0, 0, 1, 1, 0, 0]
    assert of.ops.max_pool_grad(row(), row(1), row(1), *window).shape == (1, 1, 0, 1)


def test_a_long_window():
    x, window = row(*range(41)), ([1, 1, 40, 1], UNIT, "VALID")
    assert of.ops.max_pool(x, *window).ravel().tolist() == [39, 40]
    assert of.ops.avg_pool(x, *window).ravel().tolist() == [19.5, 20.5]


def test_a_vast_window_is_as_cheap_as_one_that_covers_the_image():
    x, window = row(1, 2, 6), ([1, 2**40, 2**40, 1], UNIT, "SAME")
    assert of.ops.max_pool(x, *window).ravel().tolist() == [6, 6, 6]
    assert of.ops.avg_pool(x, *window).ravel().tolist() == [3, 3, 3]
    assert of.ops.max_pool_grad(x, x, x, *window).ravel().tolist() == [0, 0, 9]
    assert of.ops.avg_pool_grad(x.shape, x, *window).ravel().tolist() == [3, 3, 3]


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_a_window_that_just_fails_to_fit_gives_nothing(op):
    with of.Graph() as graph:
        x = of.constant(row(1, 2))
        y = of.get_op(op)(x, [1, 1, 3, 1], UNIT, "VALID")
        y, dx = of.Session(graph).run([y, *of.gradients(y, [x])])
    assert y.shape == (1, 1, 0, 1)
    assert dx.ravel().tolist() == [0, 0]


@pytest.mark.parametrize(("data_format", "runs"), [("NHWC", [1, 1, 1, 2]), ("NCHW", [1, 2, 1, 1])])
def test_gradient_across_channels(data_format, runs):
    x = np.float64([1, 2, 4, 3]).reshape(np.square(runs))
    with of.Graph() as graph:
        x = of.constant(x)
        (dx,) = of.gradients(of.ops.max_pool(x, runs, runs, "VALID", data_format=data_format), [x])
    assert of.Session(graph).run(dx).ravel().tolist() == [0, 1, 1, 0]


def test_second_derivative_with_explicit_padding():
    with of.Graph() as graph:
        x = of.constant(row(-1, -2, -3))
        y = of.ops.max_pool(x, [1, 1, 2, 1], UNIT, "EXPLICIT", [0, 0, 0, 0, 1, 0, 0, 0])
        (second,) = of.gradients(of.gradients(y * y, [x]), [x])
    assert of.Session(graph).run(second).ravel().tolist() == [4, 2, 0]


def test_the_error_names_the_bad_size():
    with pytest.raises(of.ValidationError, match=r"ksize\[1\] is 0, but must be >= 1"):
        of.ops.max_pool(row(1), [1, 0, 1, 1], UNIT, "SAME")
