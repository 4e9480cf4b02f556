"""What the declarations of the standard ops allow in PyTorch and JAX."""

import jax
import jax.export
import numpy as np
import pytest
import torch

from opforge import ops

ONES = [1, 1, 1, 1]
LAYERS = {
    "mat_mul": lambda x: ops.mat_mul(x[0, 0], x[1, 1]),
    "conv2d": lambda x: ops.conv2d(x, x, ONES, "SAME"),
    "bias_add": lambda x: ops.bias_add(x, x[0, 0, 0]),
    "add": lambda x: ops.add_v2(x, x[0]),
    "mul": lambda x: ops.mul(x, x[0]),
    "div": lambda x: ops.real_div(x, x[0]),
    "pow": lambda x: ops.pow(x, 2),
    "reshape": lambda x: ops.reshape(x, [-1]),
    "sum": lambda x: ops.sum(x, 1),
    "batch_norm": lambda x: ops.fused_batch_norm_v3(x, x[0, 0, 0], x[1, 1, 1], [], []).y,
    "avg_pool": lambda x: ops.avg_pool(x, [1, 2, 2, 1], ONES, "SAME"),
    "resize": lambda x: ops.resize_bilinear(x, [3, 3]),
    "relu6": ops.relu6,
    "elu": ops.elu,
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_output_may_be_changed_in_place(name):
    x = torch.linspace(-1, 2, 16).add(0.05).reshape(2, 2, 2, 2).requires_grad_()
    (expected,) = torch.autograd.grad((LAYERS[name](x) + 0.5).relu().sum(), x)
    y = LAYERS[name](x)
    y += 0.5
    (found,) = torch.autograd.grad(y.relu_().sum(), x)
    torch.testing.assert_close(found, expected)


BATCH = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), "float32")


def test_a_slice_keeps_a_symbolic_size_that_it_takes_whole():
    def sliced(x):
        return ops.strided_slice(x, [0, 0], [0, 2], [1, 1], begin_mask=3, end_mask=1)

    assert jax.eval_shape(sliced, BATCH).shape == (BATCH.shape[0], 2)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_a_mean_with_a_symbolic_size(axis):
    gradient = jax.grad(lambda x: ops.mean(x, axis).sum())
    traced = jax.make_jaxpr(gradient)(BATCH)
    assert traced.out_avals[0].shape == BATCH.shape
    np.testing.assert_allclose(gradient(np.ones((2, 4), "float32")), [0.5, 0.25][axis])
