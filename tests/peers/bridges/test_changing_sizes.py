"""Attrs and sizes that a compiler holds as symbols."""

import subprocess
import sys
import textwrap

import jax
import jax.export
import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import opforge as of
from bridged_ops import pointwise
from declaring import declare, raises
from framework_modes import MODES, torch_compile
from jax_releases import enable_x64


def counting(function, backend="aot_eager"):
    counter = CompileCounterWithBackend(backend)
    return torch_compile(function, backend=counter), counter


def export(function, example):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    sizes = ({0: torch.export.Dim("n", min=2)},)
    return torch.export.export(Model(), (example,), dynamic_shapes=sizes).module()


def times(gradient="gradient_kernel", spec="k: int >= 1 < 50"):
    op = pointwise(lambda x, *, k: x * np.float32(k), spec)
    getattr(op, gradient)(lambda ctx, dy, *, k: dy * k)
    return op


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("gradient", ["gradient", "gradient_kernel"])
def test_a_step_counter_compiles_twice(backend, gradient):
    op = times(gradient)
    compiled, counter = counting(lambda x, k: op(x, k), backend)
    for k in range(2, 14):
        x = torch.ones(2, requires_grad=True)
        y = compiled(x, k)
        assert y.tolist() == torch.autograd.grad(y.sum(), x)[0].tolist() == [k, k]
    assert counter.frame_count == 2


@pytest.mark.parametrize(("k", "message"), [(50, "must be >= 1 and < 50"), (7, "does not hold")])
def test_bounds_and_checks_hold_on_every_run(k, message):
    op = declare(attrs=["k: int >= 1 < 50"], inputs=["x: float[n]"], outputs=["y: float[n]"])
    op.check(lambda *, k: k != 7).kernel(lambda x, *, k: x * k)
    compiled, counter = counting(lambda x, k: op(x, k))
    compiled(torch.ones(1), 2), compiled(torch.ones(1), 3)
    with raises(of.ValidationError, "My: ", message):
        compiled(torch.ones(1), k)
    assert counter.frame_count == 2


def test_a_float_compiles_no_more_often_than_for_a_custom_op():
    @torch.library.custom_op("changing::times", mutates_args=())
    def peer(x: torch.Tensor, k: float) -> torch.Tensor:
        return x * k

    peer.register_fake(lambda x, k: torch.empty_like(x))
    counts = []
    for op in (times(spec="k: float > 0"), peer):
        compiled, counter = counting(lambda x, k, op=op: op(x, k))
        assert [compiled(torch.ones(()), k).item() for k in (0.5, 1.5, 2.5)] == [0.5, 1.5, 2.5]
        counts.append(counter.frame_count)
    assert counts[0] <= counts[1]


def test_an_int_that_decides_a_list_or_a_kernel_is_still_right():
    op = declare(attrs=["n: int", "k: int"], inputs=["x: float[d]"], outputs=["ys: n * float[d]"])
    op.kernel(lambda x, *, n, k: [x * k] * n)
    op.kernel(lambda x, *, n: [-x] * n, k=4)
    compiled = torch_compile(lambda x, n: op(x, n, n))
    for n, value in [(2, 2), (3, 3), (4, -1)]:
        assert [y.item() for y in compiled(torch.ones(1), n)] == [value] * n


def resize(attr, output="y: float"):
    return declare(attrs=[f"size: {attr}"], inputs=["x: float[_]"], outputs=[output])


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: resize("int >= 0", "y: float[size]"), lambda n: 2 * n),
        (lambda: resize("int").shape_fn(lambda x, *, size: [size]), lambda n: 2 * n),
        (lambda: resize("list(int)").shape_fn(lambda x, *, size: size), lambda n: [2 * n]),
        (lambda: resize("shape").shape_fn(lambda x, *, size: size), lambda n: [2 * n]),
    ],
)
def test_a_size_as_an_attr_stays_dynamic(make, size):
    op = make()
    op.kernel(lambda x, *, size: np.resize(x, size if type(size) is int else tuple(size)))
    program = export(lambda x: op(x, size(x.shape[0])), torch.ones(3))
    assert program(torch.arange(5.0)).tolist() == [0, 1, 2, 3, 4] * 2
    (b,) = jax.export.symbolic_shape("b")
    found = jax.eval_shape(lambda x: op(x, size(x.shape[0])), jax.ShapeDtypeStruct((b,), "float32"))
    assert found.shape == (2 * b,)


def test_a_shape_function_that_needs_a_real_attr():
    op = resize("int").shape_fn(lambda x, *, size: [size.bit_count()])
    op.kernel(lambda x, *, size: x[: size.bit_count()])
    compiled = torch_compile(lambda x, size: op(x, size))
    assert [len(compiled(torch.ones(5), size)) for size in (2, 3, 7)] == [1, 2, 3]


def test_a_symbol_never_reaches_a_kernel():
    op, (b,) = times(), jax.export.symbolic_shape("b")
    for _ in range(2):
        with raises(of.ValidationError, "attr k is a symbol, but a kernel needs its value"):
            op(np.ones(2), b)
        op(np.ones(2), 2)


def test_min_and_max_keep_an_export_dynamic():
    op = declare(inputs=["x: float[n]"], outputs=["y: float[min(n, 4), max(n, 4)]"])
    op.kernel(lambda x: np.zeros(sorted([len(x), 4]), np.float32))
    program = export(op, torch.ones(3))
    assert [program(torch.ones(n)).shape for n in (2, 9)] == [(2, 4), (4, 9)]


def select():
    op = declare(inputs=["x: float[n]"], outputs=["v: float[_k]", "i: int64[_k]"])
    op.kernel(lambda x: (x[x > 0], np.flatnonzero(x > 0)))
    return op


def test_a_shared_size_is_one_symbol():
    op, twice = select(), times()

    def function(x):
        v, i = op(x)
        v = twice(v, 2)
        assert torch.fx.experimental.symbolic_shapes.statically_known_true(v.shape[0] == i.shape[0])
        return v + i

    assert export(function, torch.ones(3))(torch.tensor([1.0, -1, 3, 4])).tolist() == [2, 8, 11]


@pytest.mark.parametrize("name", ["jax", "tf.function"])
def test_a_shared_size_in_the_other_frameworks(name):
    op = select()
    with enable_x64():
        found = MODES[name].run(op, np.float32([1, -1, 3]))
    np.testing.assert_equal(tuple(found), ([1, 3], [0, 2]))


def _valid(x):
    if x[0] < 3:
        raise ValueError("it is too short")
    return [x[0] - 2, x[1]]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda op: op.output("y: float[2 * n + 1, d]"), "2 * b + 1, 4"),
        (lambda op: op.output("y: float[n - 5, n // 2]"), "b - 5, floordiv(b, 2)"),
        (lambda op: op.output("y: float[min(n, d), max(n, 1)]"), "min(b, 4), b"),
        (lambda op: op.output("y: float").shape_fn(lambda x: [x.size]), "4 * b"),
        (lambda op: op.output("y: float").shape_fn(_valid), "b - 2, 4"),
        (lambda op: op.output("y: float[n]").check(lambda x: x[0] % 8 == 0 and x[0] > 9), "b"),
    ],
)
def test_the_symbols_of_jax_pass_through(make, expected):
    op, (b,) = make(declare(inputs=["x: float[n, d]"])), jax.export.symbolic_shape("b")
    found = jax.eval_shape(op, jax.ShapeDtypeStruct((b, 4), "float32"))
    assert found.shape == jax.export.symbolic_shape(expected, scope=b.scope)


def test_they_pass_through_standard_ops_and_transforms():
    b, h = jax.export.symbolic_shape("b, h")
    image, ops = jax.ShapeDtypeStruct((b, h, 8, 3), "float32"), of.ops

    def model(x):
        y = ops.conv2d(x, np.ones((3, 3, 3, 5), np.float32), [1] * 4, "SAME")
        return ops.reshape(ops.concat_v2([ops.relu(y), y], 1), [-1, 5])

    assert jax.eval_shape(model, image).shape == (b * 2 * h * 8, 5)
    op = times()
    assert jax.eval_shape(jax.vmap(jax.grad(lambda x: op(x, 2).sum())), image).shape == image.shape


def test_a_calculated_input_waits_for_real_sizes():
    op = declare(inputs=["x: float[n]", "offsets: float[n + 1]"], outputs=["y: float[n]"])
    both = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), "float32")  # as Keras has it
    assert jax.eval_shape(op, both, both).shape == both.shape
    with raises(of.ValidationError, "the symbolic size b has no value to pass here"):
        jax.eval_shape(lambda x: of.ops.reshape(x, [x.shape[0], 1]), both)


def test_a_wrong_call_is_refused_with_symbols_too():
    op = declare(inputs=["x: float[n, d]"], outputs=["y: float[n]"]).check(lambda x: x[1] == 3)
    with raises(of.ValidationError, "My: ", "does not hold"):
        jax.eval_shape(op, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), "float32"))


def test_keras_builds_a_functional_model_on_jax():
    source = """
        import os
        os.environ["KERAS_BACKEND"] = "jax"
        import keras, numpy as np, opforge as of

        Twice = of.register_op("Twice").input("x: float[..., d]").output("y: float[..., 2 * d]")
        Twice.kernel(lambda x: np.concatenate([x, x], -1))

        class Layer(keras.Layer):
            def call(self, x):
                return Twice(x)

        x = keras.Input((None, 3))
        model = keras.Model(x, Layer()(x))
        print(model.output_shape, model(np.ones((2, 5, 3), "f")).shape)
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    assert subprocess.check_output(command, text=True).strip() == "(None, None, 6) (2, 5, 6)"
