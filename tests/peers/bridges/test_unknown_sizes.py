"""Traced kernels, decompositions and rules where a compiler does not know every size."""

import jax
import jax.export
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch._dynamo.backends.common import aot_autograd

import opforge as of
from array_api_ops import bare_rms_norm, pointwise, rms_formula, rms_norm
from bridged_ops import normal, rms_gradients
from declaring import declare, raises
from framework_modes import MODES, torch_compile

ops = of.ops
X, W = normal(4, 8), normal(8)
ROWS = [tf.TensorSpec([None, 8])]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def on_rows(name="My"):
    return declare(name=name, inputs=["x: float[n, d]"], outputs=["y: float[n, d]"])


@pytest.mark.parametrize(
    "rows",
    [
        lambda x: of.shape_of(x)[0],
        lambda x: of.shape_of(x).dims[0],
        lambda x: next(iter(of.shape_of(x)[:1])),
        lambda x: x.shape[0],
    ],
)
def test_a_decomposition_never_takes_none_for_a_size(rows):
    op = on_rows()
    op.decomposition(lambda x: x * 2 if rows(x) == 3 else x * 1)
    traced, compiled = tf.function(op, ROWS), torch_compile(lambda x: op(x), dynamic=True)
    for count in 4, 3:
        close(traced(X[:count]), op(X[:count]))
        close(compiled(torch.tensor(X[:count])), op(X[:count]))


def test_nor_is_it_deployed_so():
    op = on_rows()
    op.decomposition(lambda x: x * 2 if of.shape_of(x)[0] == 3 else x * 1)
    with of.deployable(), raises(Exception, "My", "reads size 0 of the shape [?, 8]"):
        tf.function(op, ROWS).get_concrete_function()


def test_but_it_may_read_the_rank_and_the_known_sizes():
    op = on_rows()
    op.decomposition(lambda x: x * float(of.shape_of(x)[-1] + of.shape_of(x).rank))
    close(tf.function(op, ROWS, jit_compile=True)(X), X * 10)


@pytest.mark.parametrize("saved", [["x"], []])
def test_nor_does_a_rule_under_torch_compile(saved):
    op = on_rows().saves(*saved)
    op.kernel(lambda x: x * 1)
    op.gradient(lambda ctx, dy: dy * (2 if ctx.inputs[0].shape[0] == 3 else 1))
    compiled = torch_compile(lambda x: op(x), dynamic=True)
    x = torch.tensor(X[:3], requires_grad=True)
    close(torch.autograd.grad(compiled(x).sum(), x)[0], 2)


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_decomposition_never_takes_none_for_a_value(mode):
    op = declare(inputs=["x: float[n]", "p: float[]"], outputs=["y: float[n]"])
    op.decomposition(lambda x, p: x * 1 if of.constant_value(p) == 0 else x / p)
    close(mode.run(op, W, np.float32(0)), W)


def by_decomposition():
    op = bare_rms_norm()
    op.decomposition(lambda x, w, eps: x * w * ops.rsqrt(ops.mean(x * x, -1, True) + eps))
    return op


def with_a_second_kernel(library):
    op = rms_norm()
    xp = {"torch": torch, "tensorflow": tf.experimental.numpy}[library]
    op.kernel(lambda x, w, eps: rms_formula(x, w, eps=eps, xp=xp), library=library)
    return op


@pytest.mark.parametrize("make", [by_decomposition, lambda: with_a_second_kernel("tensorflow")])
def test_tensorflow_compiles_a_gradient_for_any_batch_size(make):
    op, specs = make(), [*ROWS, tf.TensorSpec([8])]
    gradients = tf.function(lambda x, w: tf.gradients(op(x, w), [x, w]), specs, jit_compile=True)
    for x in X, X[:1]:
        for found, expected in zip(gradients(x, W), rms_gradients(x, W, x * 0 + 1), strict=True):
            close(found, expected)


STANDARD = {
    "sum": lambda x: ops.sum(x, 0),
    "mean": lambda x: ops.mean(x, 0),
    "max": lambda x: ops.max(x, 1),
    "broadcast": lambda x: ops.mul(x, ops.sum(x, 1, keep_dims=True)),
    "reshape": lambda x: ops.reshape(x, [-1]),
    "concat": lambda x: ops.concat_v2([x, x * x], 0),
    "pad": lambda x: ops.pad(x, [[1, 0], [0, 1]]),
    "tile": lambda x: ops.tile(x, [1, 2]),
    "slice": lambda x: ops.slice(x, [0, 1], [-1, 2]),
    "strided": lambda x: ops.strided_slice(x, [0, 0], [9, 4], [2, 1]),
    "expand": lambda x: ops.expand_dims(x, 0),
}


@pytest.mark.parametrize("name", STANDARD)
def test_so_it_does_those_of_the_standard_ops(name):
    def loss(x):
        return ops.square(STANDARD[name](x))

    gradient = tf.function(lambda x: tf.gradients(loss(x), x)[0], ROWS, autograph=False)
    nodes = gradient.get_concrete_function().graph.get_operations()
    assert not [node.name for node in nodes if node.type.startswith("PyFunc")]
    for x in X, X[:1]:
        close(gradient(x), of.grad(loss)(x))


def test_pytorch_traces_the_gradient_beside_an_opaque_kernel_for_any_size():
    op, targets = with_a_second_kernel("torch"), []

    def compiler(module, _):
        targets.extend(str(node.target) for node in module.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    backend = aot_autograd(fw_compiler=compiler)
    compiled = torch_compile(lambda x, w: op(x, w), backend=backend, dynamic=True)
    for x in X, X[:3]:
        tensors = [torch.tensor(array, requires_grad=True) for array in (x, W)]
        found = torch.autograd.grad(compiled(*tensors).sum(), tensors)
        for ours, expected in zip(found, rms_gradients(x, W, x * 0 + 1), strict=True):
            close(ours, expected)
    assert sum("opforge" in target for target in targets) == 1


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("pattern", ["[n, d]", "[..., d]"])
@pytest.mark.parametrize("library", ["array_api", "tensorflow"])
def test_tensorflow_checks_an_output_as_the_graph_runs(library, pattern, jit_compile):
    op = declare(inputs=[f"x: float{pattern}"], outputs=[f"y: float{pattern}"])
    op.kernel(lambda x: x[:1], library=library)
    function = tf.function(lambda x: op(x) + x, ROWS, jit_compile=jit_compile)
    close(function(X[:1]), 2 * X[:1])
    with raises(tf.errors.InvalidArgumentError, "size_must_fit_pattern"):
        function(X)


def test_an_output_has_the_batch_that_its_inputs_broadcast_to():
    op = declare(inputs=["a: float[...]", "b: float[...]"], outputs=["c: float[...]"])
    op.kernel(lambda a, b: a + b, library="array_api")
    function = tf.function(op, [tf.TensorSpec([None, None]), tf.TensorSpec([None])])
    for a, b in (X, W), (X[:, :1], W), (X, W[:1]), (X[:, :1], W[:0]):
        close(function(a, b), a + b)


def test_the_root_of_a_symbolic_size():
    op = pointwise(lambda x, xp: x * xp.sqrt(xp.asarray(x.shape[0], dtype=x.dtype)))

    class Net(torch.nn.Module):
        def forward(self, x):
            return op(x)

    sizes = [{0: torch.export.Dim("n")}]
    program = torch.export.export(Net(), (torch.ones(3, 8),), dynamic_shapes=sizes)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), np.float32)
    close(program.module()(torch.tensor(X)), X * 2)
    close(jax.export.export(jax.jit(op))(batch).call(X), X * 2)
    close(tf.function(op, ROWS)(X), X * 2)
