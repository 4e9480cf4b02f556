"""Traced functions, branches and loops on each framework's tensors, and under its transforms."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

import opforge as of
from declaring import raises
from function_ops import Repeat

ops = of.ops
WAVE = of.trace(lambda x: ops.sin(x) * x, ("float32", None))
XS = [np.float32([0.5, 2]), np.float32([-1, 3])]


def branching(x):
    return of.cond(ops.greater(x[0], 0), lambda y: WAVE(ops.sqrt(y)), lambda y: y * 3, x)


def looping(x):
    return of.while_loop(lambda y: ops.less(ops.sum(y, 0), 40), lambda y: y * 2, [x])[0]


def counting(x):
    return of.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * WAVE([1.0, 2.0])), (0, x))[1]


def repeating(x):
    return Repeat(x, WAVE, 2)


FROZEN_BRANCH = of.trace(branching, ("float32", ["n"]))


def in_torch(function, x):
    x = torch.tensor(x, requires_grad=True)
    y = function(x)
    return y.detach(), torch.autograd.grad(y.sum(), x)[0]


def in_torch_func(function, x):
    y, pull = torch.func.vjp(function, torch.tensor(x))
    return y, pull(torch.ones_like(y))[0]


def in_torch_compile(function, x):
    torch.compiler.reset()
    return in_torch(torch.compile(function, backend="aot_eager"), x)


def in_jax(function, x):
    y, pull = jax.vjp(function, jnp.asarray(x))
    return y, pull(jnp.ones_like(y))[0]


def in_jit(function, x):
    return jax.jit(lambda x: in_jax(function, x))(x)


def in_vmap(function, x):
    return [y[0] for y in jax.vmap(lambda x: in_jax(function, x))(np.stack([x, -x]))]


def in_jacfwd(function, x):
    return function(jnp.asarray(x)), jax.jit(jax.jacfwd(function))(x).sum(0)


def in_tensorflow(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.convert_to_tensor(x))
        y = function(x)
    return y, tape.gradient(y, x)


def in_tf_function(function, x):
    spec = [tf.TensorSpec([None])]
    return tf.function(lambda x: in_tensorflow(function, x), input_signature=spec)(x)


EAGER = [in_torch, in_torch_func, in_torch_compile, in_jax, in_tensorflow]
STAGED = [in_jit, in_vmap, in_jacfwd, in_tf_function]


@pytest.mark.parametrize(
    ("run", "function"),
    [(run, f) for run in EAGER + STAGED for f in (WAVE, branching, repeating)]
    + [
        (run, FROZEN_BRANCH)
        for run in (in_jit, in_vmap, in_torch, in_torch_compile, in_tf_function)
    ]
    + [(run, f) for run in EAGER for f in (looping, counting)],
    ids=lambda f: getattr(f, "__name__", "traced"),
)
def test_values_and_gradients_are_those_of_numpy(run, function):
    for x in XS:
        for found, expected in zip(run(function, x), of.value_and_grad(function)(x), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5)


@pytest.mark.parametrize("first", ["opforge", "torch._dynamo"])
def test_torch_compile_may_be_the_first_to_use_an_operator(first):
    program = f"""import {first}, opforge as of, torch
def doubled(x):
    return of.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (0, x))[1]
assert torch.compile(doubled, backend="eager")(torch.ones(())) == 8
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)


def test_torch_compile_still_compiles_a_branch():
    torch.compiler.reset()
    graphs = []

    def function(x):
        return of.cond(x.sum() > 0, torch.sin, lambda y: y.cos() * 2, x)

    found = torch.compile(function, backend=lambda graph, _: graphs.append(graph.code) or graph)
    assert found(-torch.ones(())) == 2 * torch.ones(()).cos()
    assert any("cos" in code for code in graphs)


def test_a_staged_loop_runs_but_has_no_gradient():
    for staged in (jax.jit(looping), tf.function(looping)):
        np.testing.assert_array_equal(staged(XS[0] * 1), [8, 32])
    for run in (in_jit, in_tf_function):
        with raises(
            Exception,
            "ValidationError: " * (run is in_tf_function),
            "StatelessWhile",
            "no gradient",
        ):
            run(looping, XS[0])


def test_a_loop_that_only_counts_is_unrolled():
    def doubled(x):
        return of.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (0, x))

    assert jax.jit(doubled)(1.0) == (3, 8)
    assert jax.jit(jax.grad(lambda x: doubled(x)[1]))(1.0) == 8


def test_a_staged_branch_takes_a_frameworks_tensors_only_as_operands():
    """The framework would compute `1 / x` whichever branch is taken, and its gradient too."""
    with raises(of.ValidationError, "from outside", "an operand of of.cond"):
        jax.jit(lambda x: of.cond(x != 0, lambda: 1 / x, lambda: 0.0))(0.0)


def test_a_decomposition_may_branch():
    Fold = of.register_op("Fold", registry=of.Registry()).input("x: float[n]").output("y: float[n]")
    Fold.decomposition(branching)
    for run in (in_torch, in_jit, in_tf_function):
        np.testing.assert_allclose(run(Fold, XS[0])[1], of.grad(branching)(XS[0]), rtol=1e-5)


def test_a_pytorch_program_does_not_hold_a_function():
    class Model(torch.nn.Module):
        f = of.trace(lambda x: x * 2, ("float32", [2]))

        def forward(self, x):
            return Repeat(x, self.f)

    program = torch.export.export(Model(), (torch.ones(2),)).module()
    assert program(torch.ones(2)).tolist() == [2, 2]
    name = next(node.args[1] for node in program.graph.nodes if "Repeat" in str(node.target))
    with raises(of.ValidationError, "is gone", "the process that traced it"):
        next(n.target for n in program.graph.nodes if "Repeat" in str(n.target))(
            torch.ones(2), name.replace("(", "(0")
        )
