import numpy as np
import pytest

import opforge as of
from planning import noise, optimised

ops = of.ops
X = noise(2, 3, 4)


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_attention_as_pytorch_exports_it(zeroes_nan):
    def function(queries, keys, values, mask):
        weights = ops.softmax((queries * 0.5) @ (keys * 0.25) + mask)
        return (
            ops.select_v2(ops.is_nan(weights), 0.0, weights) if zeroes_nan else weights
        ) @ values

    mask = noise(3, 5)
    mask[0], mask[1, :2] = -np.inf, -np.inf
    assert optimised(function, X, noise(2, 4, 5), noise(2, 5, 6), mask) == ["Attention"]


@pytest.mark.parametrize(("source", "products"), [(lambda x: x, 1), (ops.sin, 3)])
def test_the_projections_of_one_tensor_are_one_product(source, products):
    def function(x):
        def heads(x, seed, width, order):
            y = x @ noise(4, 2 * width, seed=seed) + noise(2 * width, seed=seed)
            return ops.transpose(ops.reshape(y, ops.pack([ops.shape(x)[0], 3, 2, width])), order)

        scores = heads(x, 1, 5, [0, 2, 1, 3]) @ heads(x, 2, 5, [0, 2, 3, 1])
        return ops.softmax(scores) @ heads(source(x), 3, 6, [0, 2, 1, 3])

    assert optimised(function, X).count("FusedMatMul") == products
