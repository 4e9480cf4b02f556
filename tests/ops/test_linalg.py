import numpy as np
import pytest

import opforge as of


def test_mat_mul_transposes_without_conjugating_but_adjoints_conjugate():
    x = np.complex64([[1j], [2]])
    assert of.ops.mat_mul(x, x, transpose_a=True).tolist() == [[3]]
    assert of.ops.batch_mat_mul_v2(x, x, adj_x=True).tolist() == [[5]]


def test_half_precision_accumulates_in_single():
    ones = np.ones((1, 4096), np.float16)
    assert of.ops.mat_mul(ones, ones, transpose_b=True).tolist() == [[4096]]
    assert of.ops.einsum([ones], "ij->i").tolist() == [4096]


def test_the_error_gives_both_inner_sizes():
    message = r"cannot multiply \[2, 3\] transposed by \[3, 4\]: the inner sizes are 2 and 3"
    with pytest.raises(of.ValidationError, match=message):
        of.ops.mat_mul(np.ones((2, 3)), np.ones((3, 4)), transpose_a=True)


def test_einsum_writes_a_diagonal():
    assert of.ops.einsum([np.int32([1, 2])], "i->ii").tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "must be like"),
        ("i j->ij", "no spaces"),
        ("...i...->i", "at most one"),
        ("ij->k", "has 'k', but no input does"),
        ("ii->i", "'i' in 'ii->i' is both 2 and 3"),
        ("...j->j", "needs a '...'"),
        ("ij,j->i", "takes 2 inputs, not 1"),
    ],
)
def test_a_bad_equation_is_refused_when_the_node_is_made(equation, message):
    with of.Graph(), pytest.raises(of.ValidationError, match=message):
        of.ops.einsum([of.placeholder("float32", shape=[2, 3])], equation)


def test_einsum_gradient_with_unknown_ranks():
    with of.Graph() as graph:
        x, y = of.placeholder("float64"), of.placeholder("float64")
        gradients = of.gradients(of.ops.einsum([x, y], "...ij,...i->..."), [x, y])
    dx, dy = of.Session(graph).run(gradients, {x: np.ones((1, 2, 3)), y: np.ones((4, 5, 2))})
    np.testing.assert_array_equal(dx, np.full((1, 2, 3), 20.0), strict=True)
    np.testing.assert_array_equal(dy, np.full((4, 5, 2), 3.0), strict=True)
