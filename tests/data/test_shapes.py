import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opforge as of
from declaring import raises
from opforge import Shape

sizes = st.lists(st.integers(0, 3), max_size=3)


def test_zero_is_not_unknown():
    assert Shape([1, 0]).is_known
    assert not Shape([0]).is_compatible_with([1])
    assert Shape([None, 0]).size == 0


def test_unknown_rank_is_not_a_scalar():
    assert (Shape(None).rank, Shape([]).rank) == (None, 0)
    assert Shape(None)[3] is None
    assert Shape(None) + Shape([1]) == Shape(None)


@given(sizes, sizes)
def test_broadcasting_agrees_with_numpy(a, b):
    try:
        expected = np.broadcast_shapes(a, b)
    except ValueError:
        with raises(of.ValidationError, "do not broadcast"):
            Shape(a).broadcast(b)
    else:
        assert Shape(a).broadcast(b) == expected
        assert Shape([None] * len(a)).broadcast(b).is_compatible_with(expected)


def test_the_usual_rules():
    shape = Shape([2, None, 4])
    assert shape.reduce([-1, 0]) == [None]
    assert shape.reduce([0], keep_dims=True) == [1, None, 4]
    assert shape.with_size(-2, 3) == shape.merge([None, 3, None]) == [2, 3, 4]
    assert [1] + shape[1:] == [1, None, 4]  # noqa: RUF005
    with raises(of.ValidationError, "axis 3 is out of range for shape [2, ?, 4]"):
        shape.axis(3)


@pytest.mark.parametrize("dims", [[-1], [1.0], [True], "12", 3])
def test_bad_shapes(dims):
    with raises(of.ValidationError):
        Shape(dims)
