import numpy as np
import pytest

import opforge as of


def test_a_str_equals_its_utf8_bytes():
    assert of.ops.equal(["é", "e"], "é".encode()).data.tolist() == [True, False]
    assert of.ops.not_equal("é", "é".encode()).data.tolist() is False


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([2], [3], []),
        ([2, 1], [3], [2, 3]),
        ([None, 3], [3], [None, 3]),
        ([None], [1], [None]),
        ([None], [2], None),
        ([None], [None], None),
        (None, [], None),
    ],
)
def test_tolerant_equality_claims_only_the_shape_that_is_certain(x, y, expected):
    with of.Graph():
        x, y = (of.placeholder("int32", shape=shape) for shape in (x, y))
        assert of.shape_of(of.ops.equal(x, y, incompatible_shape_error=False)) == of.Shape(expected)


def test_select_points_to_the_op_that_broadcasts():
    with pytest.raises(of.ValidationError, match=r"condition has shape \[3\].*SelectV2"):
        of.ops.select([True] * 3, np.ones((2, 3)), np.ones((2, 3)))


def test_the_branch_not_selected_gets_zero_even_from_an_infinite_gradient():
    slope = of.grad(lambda x: of.ops.sqrt(of.ops.select_v2(x > 0, x, 0)))
    assert slope(of.Tensor(-1.0)).data == 0


def test_where_on_a_scalar_has_no_coordinates():
    assert [of.ops.where(flag).shape for flag in (True, False)] == [(1, 0), (0, 0)]
