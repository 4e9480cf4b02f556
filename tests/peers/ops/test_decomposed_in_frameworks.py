"""The ops that are made of others have the same gradients in PyTorch and JAX as here."""

import jax
import numpy as np
import pytest
import torch

import opforge as of

ops, rng = of.ops, np.random.default_rng(0)
IMAGE, LOGITS = rng.normal(size=(2, 3, 5, 2)).astype("f"), rng.normal(size=(2, 3)).astype("f")
CROP = IMAGE, np.float32([[0.1, 0.15, 0.8, 0.9], [0.9, 0.7, 0.2, 0.1]]), np.int32([1, 0])

CASES = {
    "crop": (lambda *args: ops.crop_and_resize(*args, [4, 3]), CROP),
    "nearest": (lambda *args: ops.crop_and_resize(*args, [1, 3], method="nearest"), CROP),
    "boxes": (lambda b, x, i: ops.crop_and_resize(x, b, i, [4, 3]), (CROP[1], IMAGE, CROP[2])),
    "lrn": (lambda x: ops.lrn(x, 1), (IMAGE,)),
    "dense": (lambda x, y: ops.softmax_cross_entropy_with_logits(x, y)[0], (LOGITS, LOGITS**2)),
    "labels": (lambda y, x: ops.softmax_cross_entropy_with_logits(x, y)[0], (LOGITS**2, LOGITS)),
    "sparse": (
        lambda x, y: ops.sparse_softmax_cross_entropy_with_logits(x, y)[0],
        (LOGITS, np.int32([2, 0])),
    ),
}


def in_torch(loss, x, *others):
    x = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(loss(x, *others), x)[0]


WAYS = {
    "torch and numpy": in_torch,
    "torch": lambda loss, x, *others: in_torch(loss, x, *map(torch.tensor, others)),
    "jit and numpy": lambda loss, x, *others: jax.jit(jax.grad(lambda x: loss(x, *others)))(x),
    "jit": lambda loss, *args: jax.jit(jax.grad(loss))(*args),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_gradients(case, way):
    function, args = CASES[case]

    def loss(*args):
        return ops.sum(ops.reshape(ops.square(function(*args)), [-1]), 0)

    np.testing.assert_allclose(WAYS[way](loss, *args), of.grad(loss)(*args), rtol=1e-4, atol=1e-5)
