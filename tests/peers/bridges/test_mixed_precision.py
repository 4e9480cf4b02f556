"""Where a framework casts the inputs of its own ops, it casts those of a declared op too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import opforge as of
from bridged_ops import KINDS, affine, normal
from declaring import declare, raises
from framework_modes import torch_compile
from jax_releases import enable_x64
from opforge.bridges import to_torch

every_library = pytest.mark.parametrize("library", ["numpy", "array_api", "torch"])
BF16, HALF, SINGLE, DOUBLE = torch.bfloat16, torch.float16, torch.float32, torch.float64


def product(types="float, double", library="numpy", scale="T"):
    op = declare(
        name="Product",
        attrs=[f"T: {{{types}}}"],
        inputs=["x: T[...]", f"a: {scale}[...]"],
        outputs=["y: T[...]"],
    )
    op.kernel(lambda x, a: x * a, library=library)
    if library != "array_api":
        op.gradient_kernel(
            lambda ctx, dy: (dy * ctx.inputs[1], dy * ctx.inputs[0]), library=library
        )
    return op


def ones(*dtypes):
    return [torch.ones(2, dtype=dtype) for dtype in dtypes]


@every_library
@pytest.mark.parametrize("compile", [lambda f: f, torch_compile], ids=["eager", "compiled"])
def test_an_op_trains_after_a_linear_under_autocast(library, compile):
    op, linear = product(library=library), torch.nn.Linear(4, 4)
    x, w = torch.tensor(normal(3, 4)), torch.tensor(normal(4), requires_grad=True)

    def results(multiply):
        with torch.autocast("cpu", BF16):
            y = compile(lambda x: multiply(linear(x), w))(x)
        return y, *torch.autograd.grad(y.square().sum(), [linear.weight, w])

    torch.testing.assert_close(results(op), results(torch.mul))


@pytest.mark.parametrize(
    ("types", "given", "expected"),
    [
        ("bfloat16, float", (BF16, BF16), BF16),
        ("bfloat16, float", (BF16, SINGLE), SINGLE),
        ("bfloat16, half, float", (BF16, HALF), SINGLE),
        ("half, double", (BF16, BF16), DOUBLE),
    ],
)
def test_inputs_get_the_narrowest_type_that_holds_them(types, given, expected):
    with torch.autocast("cpu"):
        assert product(types)(*ones(*given)).dtype == expected


def test_a_fixed_or_given_type_is_widened_to_but_nothing_is_narrowed():
    with torch.autocast("cpu"):
        assert product(scale="float")(*ones(SINGLE, BF16)).dtype == SINGLE
        assert product()(*ones(BF16, SINGLE), T=DOUBLE).dtype == DOUBLE
        with raises(of.ValidationError, "Product", "float64"):
            product("float")(*ones(SINGLE, DOUBLE))


def test_nothing_is_cast_once_autocast_is_off():
    op = product()
    with torch.autocast("cpu"):
        op(*ones(SINGLE, BF16))
    with raises(of.ValidationError, "Product", "input a is bfloat16, but must be float32"):
        op(*ones(SINGLE, BF16))


def test_a_ref_is_never_cast():
    op = declare(inputs=["x: Ref(float)"])
    op.kernel(lambda x: x.fill(7))
    with torch.autocast("cpu"), raises(of.ValidationError, "must be float32"):
        op(*ones(BF16))


@every_library
def test_a_rule_from_register_autocast_is_honoured(library):
    op = product("bfloat16, float", library)
    to_torch(op).register_autocast("cpu", BF16)
    with torch.autocast("cpu"):
        assert op(*ones(SINGLE, SINGLE)).dtype == op(*ones(SINGLE, HALF)).dtype == BF16


def test_a_rule_may_narrow_to_the_only_type_that_the_op_takes():
    op = product("bfloat16")
    torch.library.register_autocast(to_torch(op).overload, "cpu", BF16)
    with torch.autocast("cpu"):
        assert op(*ones(SINGLE, HALF)).dtype == BF16
        with raises(of.ValidationError, "Product", "float64"):
            op(*ones(DOUBLE, DOUBLE))  # as PyTorch, it leaves those alone


def test_a_rule_holds_for_the_overload_and_inside_deployable_and_must_fit():
    op = product("bfloat16, float", "array_api")
    with raises(of.RegistrationError, "Product", "a dtype that an input may have"):
        to_torch(op).register_autocast("cpu", HALF)
    to_torch(op).register_autocast("cpu", BF16)
    with torch.autocast("cpu"), of.deployable():
        for function in op, to_torch(op).overload:
            assert function(*ones(SINGLE, SINGLE)).dtype == BF16
    assert op(*ones(SINGLE, SINGLE)).dtype == SINGLE


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_exported_program_runs_under_autocast(mode):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return op(super().forward(x), x)

    op, model, x = product(), Model(2, 2), torch.ones(2)
    exported = torch.export.export(model, (x,)).module()
    with mode(), torch.autocast("cpu"):
        torch.testing.assert_close(exported(x), model(x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_that_ends_with_the_op(kind, reentrant):
    def gradient(function):
        x, w = torch.tensor(normal(3, 4), requires_grad=True), torch.tensor(normal(4))
        checkpoint(lambda x: x + function(x, w), x, use_reentrant=reentrant).sum().backward()
        return x.grad

    torch.testing.assert_close(gradient(affine(kind)), gradient(lambda x, w: x.tanh() * w))


@every_library
def test_a_weakly_typed_scalar_acts_as_a_literal(library):
    op, x = product("bfloat16, float, int32", library), jnp.ones(2, jnp.bfloat16)
    for a in 2.0, 2:
        y = jax.jit(op)(x, a)
        assert (y.dtype, y.tolist()) == (x.dtype, op(x, a).tolist())
    assert jax.grad(lambda a: op(x, a).sum())(3.0) == 2
    with raises(of.ValidationError, "input a is float32, but must be bfloat16"):
        jax.jit(op)(x, jnp.float32(2))
    with raises(of.ValidationError, "input a is float32, but must be int32"):
        jax.jit(op)(jnp.arange(2), 0.5)


def test_a_weak_float64_is_not_narrowed_where_it_fits():
    with enable_x64():
        assert jax.jit(product())(0.1, 0.1).dtype == np.float64
