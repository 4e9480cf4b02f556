"""Every mode and order, in each framework, against the same formula in its own ops."""

import gc
import weakref

import dask.array
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose

import derivative_ops
import opforge as of
from declaring import declare, raises
from derivative_ops import RULES, bilinear_op, cubic, cubic_op
from framework_modes import MODES, torch_compile
from jax_releases import set_mesh, shard_map

X, W, V = np.float32([1, 2, -1]), np.float32([3, 0.5, 2]), np.float32([1, -2, 4])


def tf_grad(f, argnums=0):
    def gradient(*args):
        with tf.GradientTape() as tape:
            tape.watch(args)
            y = f(*args)
        sources = args[0] if argnums == 0 else args
        return tape.gradient(y, sources, unconnected_gradients="zero")

    return gradient


def tf_jvp(f, primals, tangents):
    with tf.autodiff.ForwardAccumulator(list(primals), list(tangents)) as accumulator:
        y = f(*primals)
    return y, accumulator.jvp(y)


FRAMEWORKS = {
    "torch": (torch.func.grad, torch.func.jvp, torch.sum, lambda x: x.flip(0)),
    "jax": (jax.grad, jax.jvp, jnp.sum, lambda x: x[::-1]),
    "tensorflow": (tf_grad, tf_jvp, tf.reduce_sum, lambda x: x[::-1]),
}


def framework_of(mode):
    return FRAMEWORKS[{"tf": "tensorflow"}.get(name := mode.partition(".")[0], name)]


def derivatives(mode, f):
    grad, jvp, total, _ = framework_of(mode)

    def loss(x, w):
        return total(f(x, w) * f(w, x))

    def along(v, u):
        return lambda x, w: jvp(loss, (x, w), (v, u))[1]

    return {
        "grad": lambda x, w, v, u: grad(loss, (0, 1))(x, w),
        "jvp": lambda x, w, v, u: jvp(f, (x, w), (v, u)),
        "jvp of one": lambda x, w, v, u: jvp(lambda w: f(x, w), (w,), (v,)),
        "grad of grad": lambda x, w, v, u: grad(lambda x, w: total(grad(loss)(x, w) * v), (0, 1))(
            x, w
        ),
        "jvp of grad": lambda x, w, v, u: jvp(grad(loss), (x, w), (v, u)),
        "grad of jvp": lambda x, w, v, u: grad(along(v, u), (0, 1))(x, w),
    }


ORDERS = {"grad": "reverse", "jvp": "forward", "jvp of one": "forward"}


def assert_close(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rules", RULES)
def test_each_derivative_is_right_or_refused(mode, rules):
    (make, modes), flip = RULES[rules], framework_of(mode)[3]
    formula = (lambda x, w: flip(x * w)) if rules == "linear" else cubic
    eager = MODES[next(name for name in FRAMEWORKS if FRAMEWORKS[name] is framework_of(mode))]
    expected = derivatives(mode, formula)
    for name, derivative in derivatives(mode, make()).items():
        if ORDERS.get(name, "second") in modes:
            found = MODES[mode].run(derivative, X, W, V, V * V)
            assert_close(found, eager.run(expected[name], X, W, V, V * V))
        elif mode != "torch.compile":  # which only wraps the same error, and slowly
            with raises(Exception, "Cubic", "has no"):
                MODES[mode].run(derivative, X, W, V, V * V)


@pytest.mark.parametrize("rules", [name for name in RULES if "second" in RULES[name][1]])
def test_hessians_under_vmap_and_by_plain_autograd(rules):
    op = RULES[rules][0]()
    x, w = (torch.tensor(v, requires_grad=True) for v in (X, W))

    def hessians(f, g):
        return (
            torch.autograd.functional.hessian(lambda x, w: (f(x, w) ** 2).sum(), (x, w)),
            torch.func.hessian(lambda x: (f(x, w.detach()) ** 2).sum())(x.detach()),
            jax.hessian(lambda x, w: (g(x, w) ** 2).sum(), (0, 1))(X, W),
        )

    formulas = (
        [lambda x, w: (x * w).flip(0), derivative_ops.bilinear]
        if rules == "linear"
        else [cubic] * 2
    )
    assert_close(hessians(op, op), hessians(*formulas))


@pytest.mark.parametrize("rules", [name for name in RULES if "forward" in RULES[name][1]])
def test_an_accumulator_outside_a_tf_function(rules):
    make, modes = RULES[rules]
    formula = derivative_ops.bilinear if rules == "linear" else cubic
    arguments = tuple(map(tf.constant, (X, W))), tuple(map(tf.constant, (V, V * V)))
    op = make()
    if "reverse" in modes:  # TensorFlow differentiates the function's gradient for it
        assert_close(tf_jvp(tf.function(op), *arguments), tf_jvp(formula, *arguments))
    else:
        with raises(Exception, "Cubic", "has no gradient"):
            tf_jvp(tf.function(op), *arguments)


def matvec(dtype="float"):
    matrix = np.array([[4, 1, 0], [2, 5, 1], [0, 1, 3]]) + (1j * np.tri(3) if "c" in dtype else 0)
    matrix = matrix.astype(of.as_dtype(dtype))
    op = declare(inputs=[f"x: {dtype}[n]"], outputs=[f"y: {dtype}[n]"]).linear("x").saves()
    op.kernel(lambda x: matrix @ x)
    op.gradient_kernel(lambda ctx, dy: matrix.conj().T @ dy)
    return op, lambda x: jnp.asarray(matrix) @ x, jnp.asarray(V, matrix.dtype)


@pytest.mark.parametrize("dtype", ["float", "complex64"])
@pytest.mark.parametrize("compiler", [lambda f: f, jax.jit])
def test_jax_transposes_a_linear_op(dtype, compiler):
    *functions, v = matvec(dtype)

    def uses(f, b):
        transpose = jax.linear_transpose(f, b)
        solve = jax.scipy.sparse.linalg.gmres
        gradient = jax.grad(lambda b: jnp.abs(solve(f, b)[0]).sum())(b)
        return transpose(b * b), jax.linear_transpose(transpose, b)((b,)), solve(f, b)[0], gradient

    assert_close(*(compiler(lambda b, f=f: uses(f, b))(v + v[::-1] * 2) for f in functions))


def test_jax_transposes_only_what_is_declared_linear():
    assert_close(jax.linear_transpose(lambda w: bilinear_op()(X, w), W)(V), [V[::-1] * X])
    for op in (bilinear_op(), cubic_op("gradient")):
        with raises(of.ValidationError, "cannot be transposed in 'x' and 'w'"):
            jax.linear_transpose(op, X, W)(V)


@pytest.mark.parametrize("mode", MODES)
def test_complex_gradients_follow_the_frameworks_own_convention(mode):
    grad, jvp, total, _ = framework_of(mode)
    is_tf = grad is tf_grad
    real, imag = (tf.math.real, tf.math.imag) if is_tf else (lambda z: z.real, lambda z: z.imag)

    def formula(z, r):
        return z * z * (tf.cast(r, z.dtype) if is_tf else r), real(z) ** 2 + imag(z) ** 2

    def results(f):
        def loss(z, r):
            y, size = f(z, r)
            return total(real(y) * 2 + imag(y) * size)

        z, dz = np.complex64([1 + 2j, -1j, 3]), np.complex64([1j, 2 - 1j, 1 + 1j])
        return (
            MODES[mode].run(grad(loss, (0, 1)), z, W),
            MODES[mode].run(lambda z, r, *tangents: jvp(loss, (z, r), tangents), z, W, dz, V),
        )

    assert_close(results(derivative_ops.twist()), results(formula))


@pytest.mark.parametrize("mode", MODES)
def test_an_unused_output_adds_nothing_to_a_derived_gradient(mode):
    op = derivative_ops.twice_and_root()
    assert MODES[mode].gradients(lambda x: op(x)[0], np.float32([0, 4]))[0].tolist() == [2, 2]


@pytest.mark.parametrize("mode", MODES)
def test_an_output_may_be_a_constant(mode):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]", "z: float[n]"])
    op.not_differentiable("z").kernel(lambda x: (2 * x, 5 * x))
    op.gradient(lambda ctx, dy, dz: dy * 2 + dz * 5)
    assert MODES[mode].gradients(lambda x: op(x)[0] + op(x)[1], X)[0].tolist() == [2, 2, 2]
    jvp = framework_of(mode)[1]
    found = MODES[mode].run(lambda x, v: jvp(lambda x: op(x)[0] + op(x)[1], (x,), (v,)), X, V)
    assert found[1].tolist() == (2 * V).tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])
def test_an_unsaved_value_is_an_error_everywhere(mode, decorator):
    op = cubic_op(decorator, saves=["x"])
    with raises(Exception, "uses the data of 'w'", ".saves("):
        MODES[mode].gradients(lambda x, w: op(x, w), X, W)


@pytest.mark.parametrize("mode", MODES)
def test_dropout_uses_the_mask_that_it_drew(mode):
    op, ones = derivative_ops.dropout(), np.ones(64, np.float32)
    (gradient,) = MODES[mode].gradients(lambda x: op(x) ** 2, ones)
    assert set(gradient.tolist()) == {0, 8}


@pytest.mark.parametrize("compiler", [lambda f: f, torch_compile])
def test_pytorch_keeps_only_the_mask(compiler):
    op, kept = derivative_ops.dropout(), []
    x = torch.ones(1000, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: kept.append(x.nbytes) or x, lambda x: x
    ):
        compiler(lambda x: op(x))(x)
    assert sum(kept) == 1000


def test_jax_keeps_only_the_mask():
    _, backward = jax.vjp(derivative_ops.dropout(), jnp.ones(1000))
    assert sum(x.nbytes for x in jax.tree.leaves(backward)) == 1000


def test_tensorflow_keeps_only_the_mask():
    op, x = derivative_ops.dropout(), tf.ones(1000)
    with tf.GradientTape() as tape:
        tape.watch(x)
        freed = weakref.ref(y := op(x))
        y = op(y)
    assert freed() is None
    assert set(tape.gradient(y, x).numpy().tolist()) == {0, 4}


def test_changing_an_output_in_place():
    def step(op):
        x = torch.tensor(X, requires_grad=True)
        y = op(x, torch.tensor(W))
        y += 1
        return torch.autograd.grad(y.relu_().sum(), x)[0]

    assert_close(step(cubic_op("gradient_kernel", saves=("x", "w"))), step(cubic))
    with raises(RuntimeError, "Cubic: ", "modified by an inplace operation", ".saves("):
        step(cubic_op("gradient_kernel"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("decorator", ["gradient", "gradient_kernel"])
def test_a_handle_as_a_residual(mode, decorator):
    op = cubic_op(decorator, "jvp_kernel", residual="resource")
    assert_close(MODES[mode].run(lambda x, w: op(x, w), X, W), cubic(X, W))

    def function(x, w):
        y = op(op(x, w), w)
        gc.collect()
        return y

    if MODES[mode].is_compiled:
        with raises(Exception, "Cubic: residual square is a Handle, which", "cannot store"):
            MODES[mode].gradients(function, X, W)
    else:
        expected = MODES[mode].gradients(lambda x, w: cubic(cubic(x, w), w), X, W)
        assert_close(MODES[mode].gradients(function, X, W), expected)
        found = MODES[mode].run(lambda x, w: framework_of(mode)[1](op, (x, w), (w, x))[1], X, W)
        assert_close(found, 3 * X * X * W * W + X**4)


def test_dynamic_sizes_with_unsaved_values():
    op = derivative_ops.dropout()
    compiled = torch_compile(lambda x: op(x), dynamic=True)
    traced = tf.function(lambda x: op(x), input_signature=[tf.TensorSpec([None, None])])
    for shape in ((2, 3), (5, 4)):
        x = torch.ones(shape, requires_grad=True)
        y = compiled(x)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
        x = tf.Variable(tf.ones(shape))
        with tf.GradientTape() as tape:
            y = traced(x)
        assert_close(tape.gradient(y, x), y)
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), "float32")
    assert jax.eval_shape(jax.grad(lambda x: op(x).sum()), symbolic).shape == symbolic.shape


@pytest.mark.parametrize("mode", ["jax.jit", "torch.compile"])
def test_a_new_rule_of_the_gradient_op_is_seen(mode):
    op = cubic_op("gradient_kernel", "second gradient")
    second = derivatives(mode, op)["grad of grad"]
    before = MODES[mode].run(second, X, W, V, V)
    op.gradient_op.gradient(lambda ctx, cx, cw: (cx * 0, cw * 0, None, cx * 0), replace=True)
    after = MODES[mode].run(derivatives(mode, op)["grad of grad"], X, W, V, V)
    assert not np.allclose(before, after)


@pytest.mark.parametrize("mode", MODES)
def test_a_hessian_where_a_seed_happens_to_be_zero(mode):
    grad, jvp, total, _ = framework_of(mode)
    op, x = derivative_ops.twice_and_root(), np.float32([1, 4])

    def products(x, target):
        gradient = grad(lambda x: total((op(x)[0] - target) ** 2 + op(x)[1]))
        return jvp(gradient, (x,), (x,))[1], grad(lambda y: total(gradient(y) * (target / 2)))(x)

    assert_close(MODES[mode].run(products, x, 2 * x), [8 * x - 0.25 / np.sqrt(x)] * 2)


def softplus(axes):
    """Its second residual has the batch axes, or does not."""
    op = declare(inputs=["x: float[..., d]"], outputs=["y: float[..., d]"]).batched().saves()
    op.residual("slope: float[..., d]").residual(f"ones: float[{axes}]")

    @op.kernel
    def forward(x):
        ones = np.ones(x.shape[-1] if axes == "d" else x.shape, np.float32)
        return np.logaddexp(x, 0), 1 / (1 + np.exp(-x)), ones

    op.gradient_kernel(lambda ctx, dy: dy * ctx.residuals[0] * ctx.residuals[1])
    return op


def sharded(f):
    def gradient(x):
        y, pull_back = jax.vjp(f, x)
        return pull_back(0 * y + 1)[0]

    mesh, spec = jax.make_mesh((1,), ("i",)), jax.sharding.PartitionSpec("i")
    with set_mesh(mesh):
        x = jax.device_put(ROWS, jax.sharding.NamedSharding(mesh, spec))
        return jax.jit(shard_map(gradient, mesh=mesh, in_specs=spec, out_specs=spec))(x)


def inductor(f):
    x = torch.tensor(ROWS, requires_grad=True)
    return torch.autograd.grad(torch_compile(lambda x: f(x), backend="inductor")(x).sum(), x)[0]


ROWS = np.stack([X, V])
TRANSFORMS = {
    "torch vmap of grad": lambda f: torch.vmap(torch.func.grad(lambda x: f(x).sum()))(
        torch.tensor(ROWS)
    ),
    "torch grad of vmap": lambda f: torch.func.grad(lambda x: torch.vmap(f)(x).sum())(
        torch.tensor(ROWS)
    ),
    "inductor": inductor,
    "jax vmap of grad": lambda f: jax.vmap(jax.grad(lambda x: f(x).sum()))(ROWS),
    "jax grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum())(ROWS),
    "jax scan": lambda f: jax.grad(lambda x: jax.lax.map(f, x).sum())(ROWS),
    "jax checkpoint": lambda f: jax.grad(lambda x: jax.checkpoint(lambda x: f(x))(x).sum())(ROWS),
    "shard_map": sharded,
    "tf map of grad": lambda f: tf.vectorized_map(tf_grad(f), tf.constant(ROWS)),
    "tf grad of map": lambda f: tf_grad(lambda x: tf.vectorized_map(lambda x: f(x), x))(
        tf.constant(ROWS)
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("axes", ["d", "..., d"])
def test_residuals_under_transforms(transform, axes):
    assert_close(TRANSFORMS[transform](softplus(axes)), 1 / (1 + np.exp(-ROWS)))


def test_dask_drops_residuals():
    lazy = softplus("d")(dask.array.from_array(ROWS, (1, 3)))
    assert_close(lazy.compute(scheduler="sync"), np.logaddexp(ROWS, 0))


def test_pytorchs_own_checks_pass_on_a_complex_linear_op():
    op = declare(inputs=["x: complex128[n]", "w: double[n]"], outputs=["y: complex128[n]"])
    op.linear("x", "w").saves("x", "w").kernel(lambda x, w: np.fft.fft(x * w))

    @op.gradient_kernel
    def adjoint(ctx, dy):
        (x, w), back = ctx.inputs, np.fft.ifft(dy, norm="forward")
        return back * w, (back * x.conj()).real

    inputs = [
        torch.tensor(x, requires_grad=True) for x in (X + 1j * V.astype(float), W.astype(float))
    ]
    assert torch.autograd.gradcheck(op, inputs, check_forward_ad=True, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize("mode", MODES)
def test_an_op_that_is_linear_in_one_input_only(mode):
    op = declare(inputs=["x: float[n]", "p: float[n]"], outputs=["y: float[n]"])
    op.linear("x").saves("x", "p").kernel(lambda x, p: x * p * p)
    op.gradient_kernel(
        lambda ctx, dy: (dy * ctx.inputs[1] ** 2, 2 * dy * ctx.inputs[0] * ctx.inputs[1])
    )
    grad, jvp, total, _ = framework_of(mode)

    def products(f, x, p, v):
        def loss(x):
            return total(f(x, p) ** 3)

        def slope(x):
            return jvp(loss, (x,), (v,))[1]

        mixed = grad(lambda p: total(grad(lambda x: total(f(x, p) ** 2))(x) * v))(p)
        return jvp(grad(loss), (x,), (v,)), grad(slope)(x), jvp(slope, (x,), (v,)), mixed

    found = MODES[mode].run(lambda *args: products(op, *args), X, W, V)
    eager = MODES[next(name for name in FRAMEWORKS if FRAMEWORKS[name] is framework_of(mode))]
    assert_close(found, eager.run(lambda *args: products(lambda x, p: x * p * p, *args), X, W, V))


@pytest.mark.parametrize("mode", MODES)
def test_a_second_kernel_gives_hessians_in_both_modes(mode):
    op = cubic_op("gradient_kernel", "second gradient_kernel", saves=("x", "w"))
    eager = MODES[next(name for name in FRAMEWORKS if FRAMEWORKS[name] is framework_of(mode))]
    for name in ("grad of grad", "jvp of grad"):
        found = MODES[mode].run(derivatives(mode, op)[name], X, W, V, V * V)
        assert_close(found, eager.run(derivatives(mode, cubic)[name], X, W, V, V * V))


@pytest.mark.parametrize("mode", MODES)
def test_an_unused_output_adds_nothing_to_a_derived_hessian(mode):
    (grad, _, total, _), op = framework_of(mode), derivative_ops.twice_and_root()
    op.gradient_kernel(lambda ctx, da, db: 2 * da + db / np.maximum(2 * ctx.outputs[1], 1e-9))
    second = grad(lambda x: total(grad(lambda x: total(op(x)[0] ** 2))(x)))
    assert MODES[mode].run(second, np.float32([0, 4])).tolist() == [8, 8]
