"""The transformer example, against the same block with built-in ops."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from two_ranks import TwoRanks

on_two_ranks = TwoRanks(__file__)


def example(name):
    folder = Path(__file__).parents[3] / "examples" / "transformer"
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        return importlib.import_module(name)


def assert_same_descent(losses, expected, rtol):
    np.testing.assert_allclose(losses, expected, rtol)
    assert losses[-1] < 0.75 * losses[0]


@on_two_ranks
def test_in_torch_under_autocast_compile_and_fsdp(mesh):
    from torch.nn.functional import rms_norm, silu

    train = example("in_torch").train
    built_in = lambda x, w: rms_norm(x.float(), w.shape, w, 1e-6), lambda gate, x: silu(gate) * x
    expected = list(train(mesh, *built_in, backend="aot_eager"))
    assert_same_descent(list(train(mesh)), expected, rtol=3e-3)  # bfloat16 has 8 bits


def test_in_jax_on_a_mesh():
    import jax

    def rms_norm(x, w):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w

    train = example("in_jax").train
    expected = list(train(rms_norm, lambda gate, x: jax.nn.silu(gate) * x))
    assert_same_descent(list(train()), expected, rtol=1e-5)
