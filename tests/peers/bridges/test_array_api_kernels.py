"""An array API kernel runs on each framework's own tensors, and is traced by its compiler."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch._dynamo.backends.common import aot_autograd

import opforge as of
from array_api_ops import bare_pointwise, bare_rms_norm, cube_with_rule, pointwise, rms_norm
from bridged_ops import counter, normal, rms, rms_gradients
from declaring import declare, raises
from framework_modes import MODES, TensorFlow, torch_compile
from jax_releases import shard_map

ALL_MODES = {**MODES, "tf.xla": TensorFlow(lambda f: tf.function(f, jit_compile=True))}
every_mode = pytest.mark.parametrize("mode", ALL_MODES.values(), ids=ALL_MODES)
every_rule = pytest.mark.parametrize("kind", ["ops", "array_api"])
X, W = normal(4, 8), normal(8)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def torch_callbacks(function, *arrays):
    targets = []

    def compiler(module, _):
        targets.extend(str(node.target) for node in module.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    torch_compile(function, backend=aot_autograd(fw_compiler=compiler))(*tensors).sum().backward()
    return sum("opforge" in target for target in targets)


def jax_callbacks(function, *arrays):
    both = jax.value_and_grad(lambda xs: function(*xs).sum())
    return jax.jit(both).lower(arrays).as_text().count("custom_call @xla_ffi_python")


def tensorflow_callbacks(function, *arrays):
    both = tf.function(lambda *xs: tf.gradients(function(*xs), xs))
    graph = both.get_concrete_function(*map(tf.constant, arrays)).graph
    return sum(node.type.startswith("PyFunc") for node in graph.get_operations())


every_compiler = pytest.mark.parametrize(
    "callbacks", [torch_callbacks, jax_callbacks, tensorflow_callbacks]
)


@every_mode
def test_values_and_gradients_come_from_the_callers_own_tensors(mode):
    op = bare_rms_norm()

    @op.kernel(library="array_api")
    def kernel(x, w, *, eps, xp):
        assert isinstance(x, mode.tensor_type)
        return x * w / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps)

    close(mode.run(lambda x, w: op(x, w, eps=0.5), X, W), rms(X, W, 0.5))
    close(mode.run(lambda x: op(x, [2.0] * 8), X), rms(X, 2))
    expected = rms_gradients(X, W, np.ones_like(X))
    for found, wanted in zip(mode.gradients(op, X, W), expected, strict=True):
        close(found, wanted)


@every_mode
def test_bfloat16(mode):
    x, w = X.astype(ml_dtypes.bfloat16), W.astype(ml_dtypes.bfloat16)
    found = mode.run(rms_norm(), x, w)
    assert found.dtype == x.dtype
    np.testing.assert_allclose(found.astype(float), rms(X, W), rtol=0.05)


@every_compiler
def test_no_callback_remains(callbacks):
    assert callbacks(rms_norm(), X, W) == 0
    assert callbacks(cube_with_rule("array_api"), X) == 0


@every_compiler
def test_a_rule_is_traced_around_the_one_callback_of_a_numpy_kernel(callbacks):
    op = declare(name="Hypot", inputs=["a: float[...]", "b: float[...]"], outputs=["c: float[...]"])
    op.kernel(np.hypot)
    op.gradient(lambda ctx, dc: [dc * x / ctx.outputs[0] for x in ctx.inputs])
    assert callbacks(op, X, W) == 1


@every_compiler
def test_a_decomposition_is_traced(callbacks):
    op = bare_rms_norm()
    op.decomposition(lambda x, w, eps: x * w * of.ops.rsqrt(of.ops.mean(x * x, -1, True) + eps))
    assert callbacks(op, X, W) == 0


@every_mode
def test_a_decomposition_that_cannot_be_traced_is_called_back(mode):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[]"])
    op.decomposition(lambda x: x[0] if x[0] > 0 else x[1])
    if mode is not ALL_MODES["tf.xla"]:
        assert [mode.run(op, np.float32([a, 5])) for a in (1, -1)] == [1, 5]


@every_mode
@every_rule
def test_a_registered_gradient_wins(mode, kind):
    op = cube_with_rule(kind)
    close(mode.run(op, X), X**3)
    close(mode.gradients(op, X)[0], 7 * X)
    close(mode.second_derivative(op, X), 98 * X)


@every_mode
def test_so_does_one_that_is_registered_after_the_first_call(mode):
    op = pointwise(lambda x: x * x)
    close(mode.gradients(lambda x: op(x), X)[0], 2 * X)
    op.gradient(lambda ctx, dy: dy * 5)
    close(mode.gradients(lambda x: op(x), X)[0], 5)


@every_mode
@pytest.mark.parametrize(("names", "expected"), [(["b"], (3, 0)), (["q"], (3, 2)), ([], (0, 0))])
def test_not_differentiable_wins(mode, names, expected):
    op = declare(inputs=["a: float[]", "b: float[]"], outputs=["p: float[]", "q: float[]"])
    op.not_differentiable(*names).kernel(lambda a, b: (a * b, b * b), library="array_api")
    found = mode.gradients(lambda a, b: sum(op(a, b)) + (a + b), np.float32(2), np.float32(3))
    assert tuple(x - 1 for x in found) == expected


@every_mode
def test_a_kernel_may_call_other_ops(mode):
    inner = cube_with_rule("array_api")
    op = pointwise(lambda x, xp: xp.square(inner(x.mT)).mT)
    close(mode.run(op, X), X**6)
    for found in mode.gradients(op, X)[0], of.grad(op)(X):
        close(found, 14 * X**4)


KINKS = {
    "maximum": lambda x, xp: xp.maximum(x, 0.0) + 2 * xp.maximum(1.0, x),
    "minimum": lambda x, xp: xp.minimum(x, xp.zeros_like(x)) + 2 * xp.minimum(xp.ones_like(x), x),
    "clip": lambda x, xp: xp.clip(x, 0, 1) + 2 * xp.clip(x, xp.zeros_like(x)),
    "abs": lambda x, xp: xp.abs(x),
    "max": lambda x, xp: x * 0 + xp.max(x),
}


@pytest.mark.parametrize("name", KINKS)
def test_the_derivative_at_a_kink_is_the_same_in_every_framework(name):
    op, x = pointwise(KINKS[name]), np.float32([-1, 0, 0.5, 1, 2, 2])
    for mode in MODES["torch"], MODES["jax"], MODES["tensorflow"]:
        close(mode.gradients(op, x)[0], of.grad(op)(x))
        close(mode.run(op, x * np.nan), op(x * np.nan))
    tangent = torch.func.jvp(op, (torch.tensor(x),), (torch.ones(6),))[1]
    close(tangent, of.jvp(op, [x], [np.ones_like(x)])[1])


PORTABLE = {
    "a list of elements": lambda x, xp: xp.asarray([x[0] * x[1], x[1], x[0]]) + x,
    "int32 indices": lambda x, xp: xp.take_along_axis(x, xp.asarray([2, 0, 0], dtype=xp.int32)),
    "floor_divide": lambda x, xp: xp.floor_divide(x, 2) + x,
}


@pytest.mark.parametrize("name", PORTABLE)
def test_what_pytorchs_own_functions_would_get_wrong(name):
    op, x = pointwise(PORTABLE[name]), np.float32([2, 3, 4])
    close(MODES["torch"].run(op, x), op(x))
    close(MODES["torch"].gradients(op, x)[0], of.grad(op)(x))


def test_jaxs_strict_promotion_does_not_reach_a_standard_op():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for function in of.ops.bias_add, jax.jit(of.ops.add):
            close(function(jnp.asarray(X), W), X + W)


@every_mode
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x[0], "returned shape [8] for output y, which must be [4, 8]"),
        (lambda x: x > 0, "returned bool for output y, which must be float32"),
        (lambda x: (x, x), "returned 2 values"),
    ],
)
def test_outputs_are_checked(mode, kernel, message):
    with raises(Exception, "My", message):
        mode.run(pointwise(kernel), X)


@every_mode
def test_the_call_is_validated(mode):
    op = rms_norm()
    with raises(Exception, "d is 8 in x but 1 in w"):
        mode.run(op, X, W[:1])
    with raises(Exception, "attr eps is -1"):
        mode.run(lambda x, w: op(x, w, eps=-1), X, W)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("shapes", [([None, None], [None]), ([None, 8], [None]), (None, None)])
def test_tensorflow_checks_the_sizes_that_it_lacked_while_tracing(shapes, jit_compile):
    op = bare_rms_norm()
    op.kernel(lambda x, w: x * w, library="array_api")
    function = tf.function(op, list(map(tf.TensorSpec, shapes)), jit_compile=jit_compile)
    close(function(X, W), X * W)
    with raises(tf.errors.InvalidArgumentError, "size_must_fit_pattern"):
        function(X, W[:1])


@every_mode
def test_lists_optional_inputs_type_attrs_and_several_outputs(mode):
    op = declare(
        attrs=["N: int", "out: type = int32"],
        inputs=["xs: N * float[n]", "bias: float[n]?"],
        outputs=["ys: N * float[n]", "count: out[]"],
    )

    @op.kernel(library="array_api")
    def kernel(xs, bias, *, out, xp):
        count = xp.sum(xp.astype(xs[0] > 0, out), dtype=out)
        return [x if bias is None else x + bias for x in xs], count

    ys, count = mode.run(lambda a, b: tuple(op([a, b])), W, -W)
    close(ys, [W, -W])
    assert (count, count.dtype) == ((W > 0).sum(), np.int32)
    close(mode.gradients(lambda a, b: op([a, a], b)[0][1] * 2, W, W), np.full((2, 8), 2))


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_stateful_kernel_runs_on_every_call(mode):
    op, calls = bare_pointwise().stateful(), []
    op.kernel(lambda x: calls.append(1) or x + len(calls), library="array_api")
    function = mode.compile(lambda x: op(x))
    results = [float(function(mode.tensor(np.float32(0)))) for _ in range(3)]
    assert results == [1, 2, 3]


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("operand", [lambda x: x, lambda x: 0.0], ids=["tensor", "literal"])
def test_so_does_a_stateful_op_inside_a_decomposition(mode, operand):
    (count, _), op = counter(), declare(inputs=["x: float[]"], outputs=["y: float[]"])
    op.decomposition(lambda x: x + count(operand(x)))
    function = mode.compile(lambda x: op(x))
    assert [float(function(mode.tensor(np.float32(0)))) for _ in range(3)] == [1, 2, 3]


@every_mode
def test_an_op_with_no_shape_rule(mode):
    op = declare(inputs=["x: float"], outputs=["y: float"])
    op.kernel(lambda x: x.mT * 2, library="array_api")
    close(mode.run(op, X), X.T * 2)
    op.gradient(lambda ctx, dy: of.ops.transpose(dy, [1, 0]) * 3)
    close(mode.gradients(lambda x: op(x), X)[0], np.full_like(X, 3))


def mapped_gradients(framework, op):
    if framework == "torch":
        return torch.func.grad(lambda x: torch.vmap(op)(x).sum())(torch.tensor(X))
    if framework == "jax":
        return jax.grad(lambda x: jax.vmap(op)(x).sum())(X)
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.vectorized_map(op, x)
    return tape.gradient(y, x)


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("is_batched", [False, True])
def test_the_gradient_of_a_map(framework, is_batched):
    op = bare_pointwise().surrogate_gradient()
    (op.batched() if is_batched else op).kernel(lambda x: x * x, library="array_api")
    close(mapped_gradients(framework, op), 2 * X)
    op.gradient_kernel(lambda ctx, dy: 7 * dy * ctx.inputs[0], library="array_api")
    close(mapped_gradients(framework, op), 7 * X)


def test_jax_maps_a_traced_kernel_with_no_loop():
    mapped = jax.jit(jax.vmap(cube_with_rule("ops")))
    close(mapped(X), X**3)
    assert "while" not in mapped.lower(X).as_text()


def test_forward_mode_uses_a_jvp_kernel_and_reverse_mode_the_formula():
    op = pointwise(lambda x: x * x)
    op.jvp_kernel(lambda ctx, dx: dx * 5, library="array_api")
    x, ones = torch.tensor(X), np.ones_like(X)
    close(torch.func.jvp(op, (x,), (torch.tensor(ones),))[1], 5)
    close(jax.jit(lambda x: jax.jvp(op, (x,), (ones,))[1])(X), 5)
    for mode in MODES.values():
        close(mode.gradients(op, X)[0], 2 * X)


@pytest.mark.parametrize("has_rule", [False, True])
def test_a_result_never_shares_memory_with_a_tensor_of_pytorchs(has_rule):
    op = pointwise(lambda x: x[...])
    if has_rule:
        op.gradient(lambda ctx, dy: dy)
    x = torch.zeros(2, 3)
    for y in op(x), torch.vmap(op)(x), torch_compile(lambda x: op(x))(x):
        y += 1
    assert not x.any()


def test_pytorchs_tensors_stay_on_their_device_and_new_ones_join_them():
    op = pointwise(lambda x, xp: x + xp.arange(x.shape[-1], dtype=x.dtype) + xp.asarray(1.0))
    assert op(torch.ones(2, 3, device="meta")).device.type == "meta"


def test_a_number_may_choose_between_libraries():
    op = bare_pointwise("k: int = 0")
    op.kernel(lambda x: x + isinstance(x, np.ndarray))
    op.kernel(lambda x: x + 2 * isinstance(x, torch.Tensor), library="array_api", k=1)
    assert [op(torch.zeros(()), k).item() for k in (0, 1, 0, 1)] == [1, 2, 1, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_jit_trace_records_the_op():
    op = rms_norm()
    traced = torch.jit.trace(lambda x, w: op(x, w), (torch.ones(2, 8), torch.ones(8)))
    close(traced(torch.tensor(X), torch.tensor(W)), rms(X, W))


def test_autocast_does_not_change_the_declared_dtype():
    op = pointwise(lambda x: x @ x)
    with torch.autocast("cpu"):
        assert op(torch.eye(3)).dtype == torch.float32


def test_a_dtype_that_pytorch_cannot_compute_in_goes_through_numpy():
    op = pointwise(lambda x: x + x, types="{uint32}")
    assert op(torch.tensor([3], dtype=torch.uint32)).tolist() == [6]


def test_torch_compile_keeps_the_op_where_a_kernel_needs_the_data():
    op = pointwise(lambda x, xp: x * 2 if xp.all(x > 0) else x * 3)
    compiled = torch_compile(lambda x: op(x))
    assert [compiled(torch.tensor([a])).item() for a in (1.0, -1.0)] == [2, -3]


def test_torch_compile_follows_sizes_attrs_and_new_kernels():
    op = pointwise(lambda x, k: x * k, "k: int >= 1")
    compiled = torch_compile(lambda x, k: op(x, k))
    for n in range(1, 12):
        assert compiled(torch.ones(n), n).tolist() == [n] * n
    with raises(Exception, "attr k is 0"):
        compiled(torch.ones(3), 0)
    compiled = torch_compile(lambda x: op(x, 2))
    assert compiled(torch.ones(1)).item() == 2
    op.kernel(lambda x: x * 9, priority=1)
    assert compiled(torch.ones(1)).item() == 9


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_torch_compile_traces_with_autograd_off(context):
    op, targets = cube_with_rule("ops"), []

    def compiler(module, _):
        targets.extend(str(node.target) for node in module.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    with context():
        close(
            torch_compile(lambda x: op(x), backend=aot_autograd(fw_compiler=compiler))(
                torch.tensor(X)
            ),
            X**3,
        )
    assert not any("opforge" in target for target in targets)


@every_rule
def test_inside_shard_map(kind):
    mesh, op = jax.sharding.Mesh(jax.devices()[:2], "i"), cube_with_rule(kind)
    spec = jax.sharding.PartitionSpec("i")
    sharded = shard_map(op, mesh=mesh, in_specs=spec, out_specs=spec)
    close(jax.jit(sharded)(X), X**3)
    close(jax.jit(jax.grad(lambda x: sharded(x).sum()))(jnp.asarray(X)), 7 * X)


@pytest.mark.parametrize("kernel", [KINKS["abs"], lambda x, xp: xp.astype(x > 0, x.dtype)])
def test_check_op_compares_all_frameworks(kernel):
    assert of.check_op(pointwise(kernel, types="{float}")).ok
