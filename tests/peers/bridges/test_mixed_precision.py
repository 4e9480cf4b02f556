"""Where a framework casts the inputs of its own ops, it casts those of a declared op too."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import torch

import opforge as of
from bridged_ops import normal
from declaring import declare, raises
from framework_modes import torch_compile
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
    with jax.enable_x64():
        assert jax.jit(product())(0.1, 0.1).dtype == np.float64


KERAS = """
import keras, numpy as np, opforge as of
keras.config.set_dtype_policy("mixed_bfloat16")
Scale = of.register_op("Scale").attr("T: {bfloat16, float}")
Scale.input("x: T[..., d]").input("w: T[d]").output("y: T[..., d]").kernel(lambda x, w: x * w)
Scale.gradient_kernel(lambda ctx, dy: (dy * ctx.inputs[1], (dy * ctx.inputs[0]).sum(0)))

def train(multiply):
    class Layer(keras.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=shape[-1:], initializer="ones")

        def call(self, x):
            return multiply(x, self.w)

    inputs = keras.Input([4])
    model = keras.Model(inputs, Layer()(inputs))
    assert model.output.shape == (None, 4)
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=keras.backend.backend() == "jax")
    x = np.arange(8, dtype="float32").reshape(2, 4) / 4
    model.fit(x, x * 2, epochs=2, shuffle=False, verbose=0)
    return model.get_weights()

np.testing.assert_allclose(train(Scale), train(keras.ops.multiply), rtol=0.02)
"""


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_a_keras_layer_passes_its_weights_straight_to_an_op(backend):
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run([sys.executable, "-c", KERAS], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_keras_tensor_is_sent_to_a_layer():
    with raises(of.ValidationError, "Product", "inside a layer"):
        product()(keras.Input([2]), 2.0)
