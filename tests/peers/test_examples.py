"""The examples of derivatives, against what the frameworks compute themselves."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional

import opforge as of
from declaring import raises


def example(file, name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / file))[name]


@pytest.fixture
def loss():
    return example("linear_cross_entropy.py", "LinearCrossEntropy")


def batch(has_bias=True):
    torch.manual_seed(0)
    shapes = [(6, 4), (50, 4), (50,)]
    h, w, bias = (torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes)
    return h, w, bias if has_bias else None, torch.tensor([3, 49, 0, 3, 7, 21])


@pytest.mark.parametrize("ignore", [None, 3, -100])
@pytest.mark.parametrize("has_bias", [True, False])
def test_the_fused_loss_is_the_unfused_one(loss, has_bias, ignore):
    h, w, bias, target = batch(has_bias)
    options = {} if ignore is None else {"ignore_index": ignore}
    target[0] = options.get("ignore_index", 1)
    logits = functional.linear(h, w, bias)
    theirs = functional.cross_entropy(logits, target, reduction="none", **options)
    ours = loss(h, w, bias, target, ignore=ignore)
    torch.testing.assert_close(ours, theirs)
    leaves, seed = [h, w, bias][: 2 + has_bias], torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, seed) for y in (ours, theirs)))


@pytest.mark.parametrize("has_bias", [True, False])
def test_backward_keeps_the_inputs_and_one_number_a_row(loss, has_bias):
    inputs, kept = batch(has_bias), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        loss(*inputs)
    places = {x.data_ptr() for x in inputs if x is not None}
    assert places <= {x.data_ptr() for x in kept}
    assert [x.shape for x in kept if x.numel() and x.data_ptr() not in places] == [(6,)]


def test_a_target_that_is_no_class_is_refused(loss):
    h, w, bias, target = batch()
    with raises(of.KernelError, "from 0 to 49"):
        loss(h, w, bias, -target)


RANDOM = np.random.default_rng(0)
POINTS = RANDOM.uniform(-np.pi, np.pi, 7)
MODES, DIRECTION = RANDOM.normal(size=(2, 5)) + 1j * RANDOM.normal(size=(2, 5))


def energy(values):
    """It is quartic, so its Hessian depends on the modes and is not complex-linear."""
    return ((values.real**2 + values.imag**2) ** 2).sum()


def dense_product():
    matrix = np.exp(1j * np.outer(POINTS, [-2, -1, 0, 1, 2]))
    y, dy = matrix @ MODES, matrix @ DIRECTION
    return matrix.conj().T @ (8 * abs(y) ** 2 * dy + 4 * y**2 * dy.conj())


def torch_reverse_over_reverse(nufft):
    modes = torch.tensor(MODES, requires_grad=True)
    value = energy(nufft(modes, torch.tensor(POINTS)))
    (gradient,) = torch.autograd.grad(value, modes, create_graph=True)
    return torch.autograd.grad(gradient, modes, torch.tensor(DIRECTION))[0].resolve_conj()


def torch_forward_over_reverse(nufft):
    gradient = torch.func.grad(lambda modes: energy(nufft(modes, torch.tensor(POINTS))))
    _, product = torch.func.jvp(gradient, (torch.tensor(MODES),), (torch.tensor(DIRECTION),))
    return product.resolve_conj()


def jax_forward_over_reverse(nufft):
    gradient = jax.grad(lambda modes: energy(nufft(modes, POINTS)))
    return jax.jvp(gradient, (MODES,), (DIRECTION,))[1].conj()  # JAX's gradient is the conjugate


def jax_reverse_over_reverse_compiled(nufft):
    gradient = jax.grad(lambda modes: energy(nufft(modes, POINTS)))
    return jax.jit(jax.grad(lambda modes: (gradient(modes) @ DIRECTION).real))(MODES).conj()


@pytest.fixture
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "product",
    [
        torch_reverse_over_reverse,
        torch_forward_over_reverse,
        jax_forward_over_reverse,
        jax_reverse_over_reverse_compiled,
    ],
)
def test_hessian_vector_products_are_the_dense_one(x64, product):
    found = product(example("nufft.py", "Nufft"))
    np.testing.assert_allclose(np.array(found.tolist()), dense_product(), rtol=1e-10)
