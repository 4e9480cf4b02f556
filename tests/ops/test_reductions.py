"""Reductions, rankings and running totals."""

import numpy as np
import pytest

import opforge as of
from opforge import ops

NAN = np.nan


def test_an_empty_list_of_axes_reduces_nothing():
    assert ops.sum([[1, 2]], []).tolist() == [[1, 2]]


def test_an_integer_sum_keeps_its_dtype_and_wraps():
    total = ops.sum(np.int8([100, 100]), 0)
    assert (total.dtype, total) == (np.int8, -56)


def test_an_integer_mean_rounds_toward_zero_and_does_not_overflow():
    assert ops.mean(np.int8([[-3, -4], [100, 101]]), 1).tolist() == [-3, 100]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_do_not_stall(dtype):
    ones = np.ones((4096, 2), of.as_dtype(dtype))
    assert ops.sum(ones, 0).tolist() == [4096, 4096]
    assert ops.mean(ones, 0).tolist() == [1, 1]


def test_the_gradient_of_a_mean_of_more_elements_than_float16_can_count():
    gradient = of.grad(lambda x: ops.mean(x, 0))(np.ones(2**16, np.float16))
    assert set(np.asarray(gradient).tolist()) == {2.0**-16}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sum", 0), ("prod", 1), ("mean", NAN), ("max", -np.inf), ("min", np.inf)],
)
def test_reducing_no_elements(name, expected):
    np.testing.assert_equal(getattr(ops, name)(np.float32([]), 0), np.float32(expected))


def test_an_axis_may_not_come_twice():
    with pytest.raises(of.ValidationError, match=r"axis 0 of shape \[1, 2\] is given twice"):
        ops.sum([[1, 2]], [0, -2])


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max"])
@pytest.mark.parametrize("keep_dims", [False, True])
def test_gradients_need_no_static_shapes_or_axes(name, keep_dims):
    data = np.arange(24.0).reshape(2, 3, 4) / 10
    reduce = getattr(ops, name)
    with of.Graph() as graph:
        x, axes = of.placeholder("float64"), of.placeholder("int64")
        [dx] = of.gradients(reduce(x, axes, keep_dims), [x])
    expected = of.grad(lambda x: ops.sum(reduce(x, [0, 2]), 0))(data)
    np.testing.assert_allclose(of.Session(graph).run(dx, {x: data, axes: [-1, 0]}), expected)


@pytest.mark.parametrize(
    ("point", "slope", "curvature"),
    [([0, 2, 3], [6, 0, 0], [5, 3, 2]), ([0, 0, 3], [0, 0, 0], [3, 3, 0])],
)
def test_two_derivatives_of_a_product_are_right_at_zeros(point, slope, curvature):
    first = of.grad(lambda x: ops.prod(x, 0))
    second = of.grad(lambda x: ops.sum(first(x), 0))
    assert first(np.float64(point)).tolist() == slope
    assert second(np.float64(point)).tolist() == curvature


def test_arg_max_passes_over_nan():
    assert ops.arg_max([NAN, 1.0, 2.0, NAN], 0).item() == 2
    assert ops.arg_min([NAN, 1.0, 2.0, NAN], 0).item() == 1


def test_an_index_is_never_truncated():
    with pytest.raises(of.ValidationError, match="size 40000 do not fit int16"):
        ops.arg_max(np.arange(40000), 0, output_type="int16")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("k", range(7))
def test_top_k_puts_nan_first_and_keeps_ties_in_order(k, dtype):
    x = np.array([1, NAN, 3, 3, NAN, -np.inf], of.as_dtype(dtype))
    assert ops.top_k_v2(x, k).indices.tolist() == [1, 4, 2, 3, 0, 5][:k]


def test_a_segment_id_past_the_end_is_refused():
    with pytest.raises(of.OpForgeError, match="segment id 2 must be less than num_segments"):
        ops.unsorted_segment_sum([1, 2], [0, 2], 2)


@pytest.mark.parametrize(("count", "ids", "slope"), [(0, [-1, -2], [0, 0]), (1, [-1, 0], [0, 1])])
def test_dropped_segments_get_no_gradient(count, ids, slope):
    total = of.grad(lambda x: ops.sum(ops.unsorted_segment_sum(x, np.int16(ids), count), 0))
    assert total(np.float32([5, 6])).tolist() == slope


@pytest.mark.parametrize("x", [[0, 0, 2], [3, 0, 0], [0, 5, 0], [0, 0, 0], [0, 4, 2]])
def test_second_derivatives_of_products_at_zeros(x):
    (a, b, c), x = x, np.float64(x)
    of_all = [[0, c, b], [c, 0, a], [b, a, 0]]
    of_each = [[0, 1 + c, b], [1 + c, 0, a], [b, a, 0]]
    for op, hessian in ((of.ops.prod, of_all), (of.ops.cumprod, of_each)):
        gradient = of.grad(lambda x, op=op: op(x, 0))
        assert [of.jvp(gradient, (x,), (v,))[1].tolist() for v in np.eye(3)] == hessian
