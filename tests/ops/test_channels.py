import numpy as np
import pytest

import opforge as of

X = np.float32([1, 5]).reshape(2, 1, 1, 1)


def test_bias_is_not_broadcast():
    with pytest.raises(of.ValidationError, match=r"bias has shape \[1\].* each of the 3 channels"):
        of.ops.bias_add(np.ones((2, 3)), np.ones(1))


def test_training_moves_the_moments():
    result = of.ops.fused_batch_norm(X, [3], [1], [7], [4], epsilon=0, exponential_avg_factor=0.25)
    assert [output.ravel().tolist() for output in result] == [[-2, 4], [6], [5], [3], [4]]


def test_an_empty_batch_has_no_moments():
    result = of.ops.fused_batch_norm_v3(X[:0], [1], [0], [], [])
    assert result.y.shape == (0, 1, 1, 1)
    assert np.isnan([result.batch_mean, result.batch_variance]).all()


def test_a_large_batch_keeps_its_precision():
    x = np.full((200_000, 1, 1, 2), 1000.1, np.float32)
    result = of.ops.fused_batch_norm(x, [1, 1], [0, 0], [], [])
    assert (result.batch_mean == x[0]).all()
    assert not result.y.any()


def test_forward_mode_by_an_input_that_training_ignores():
    x, ones = np.float32([[[[1, 2]], [[3, 5]]]]), np.ones(2, np.float32)
    _, dy = of.jvp(
        lambda m: of.ops.fused_batch_norm_v3(x, ones, ones, m, ones)[0], (ones,), (ones,)
    )
    assert not dy.any()
