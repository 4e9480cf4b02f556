import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jit, vmap
from jax.test_util import check_grads

import bridged_ops
import opforge as of
from bridged_ops import normal, pointwise, rms_norm
from declaring import declare, raises
from jax_releases import enable_x64
from opforge.bridges import to_jax

either_gradient = pytest.mark.parametrize("gradient", ["kernel", "ops"])
eager_and_jitted = pytest.mark.parametrize("wrap", [lambda function: function, jit])


def array(*shape, seed=0):
    return jnp.asarray(normal(*shape, seed=seed))


def reference(x, w):
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), actual, expected)


def test_a_kernel_gets_real_ndarrays_under_jit():
    seen = []
    jit(pointwise(lambda x: seen.append((type(x), x.flags.writeable)) or x))(array(3)).tolist()
    assert seen == [(np.ndarray, False)]


def test_eval_shape_runs_no_kernel():
    op = declare(inputs=["x: float[..., n]"], outputs=["y: half[..., 2 * n]", "z: int32[]"])
    y, z = jax.eval_shape(op, jax.ShapeDtypeStruct((5, 3), "float32"))
    assert [(y.shape, y.dtype), (z.shape, z.dtype)] == [((5, 6), "float16"), ((), "int32")]


def test_attrs_can_be_static_arguments():
    op = pointwise(lambda x, *, terms: x + sum(terms), "terms: list(int)")
    function = jit(to_jax(op), static_argnames="terms")
    assert function(jnp.zeros(1), terms=(1, 2)).tolist() == [3]


@either_gradient
@eager_and_jitted
def test_compositions_of_grad_and_vmap(gradient, wrap):
    x, w, ws = array(5, 3, 4), array(4), array(2, 4)

    def transforms(function):
        def loss(w, x):
            return jnp.sin(function(x, w)).sum()

        def scanned(w):
            return jax.lax.scan(lambda total, row: (total + loss(w, row), None), 0.0, x)[0]

        return (
            wrap(vmap(grad(loss, (0, 1)), (None, 0)))(w, x),
            wrap(grad(lambda w: vmap(loss, (None, 1))(w, x).sum()))(w),
            wrap(grad(lambda ws: vmap(loss, (0, None))(ws, x).sum()))(ws),
            wrap(jax.jacrev(function))(x[0], w),
            wrap(grad(jax.checkpoint(jit(scanned))))(w),
        )

    assert_close(transforms(rms_norm(gradient)), transforms(reference))


@eager_and_jitted
def test_forward_mode_is_right_if_the_gradient_is_made_of_ops(wrap):
    x, w = array(3), array(3, seed=1)

    def transforms(function):
        def loss(x):
            return jnp.sin(function(x, w)).sum()

        tangent = wrap(lambda x, w: jax.jvp(function, (x, w), (w, x)))(x, w)
        return tangent, wrap(jax.hessian(loss))(x)

    assert_close(transforms(rms_norm("ops")), transforms(reference))


def test_every_order_of_modes():
    with enable_x64():
        check_grads(bridged_ops.exp(), (jnp.array([0.3, -1.0]),), order=3)


def test_forward_mode_is_otherwise_an_error():
    op, x = rms_norm("kernel"), array(4)
    with raises(of.DispatchError, "RmsNorm has no forward-mode derivative"):
        jax.jvp(op, (x, x), (x, x))


@eager_and_jitted
def test_vmap_of_a_batched_op_is_one_call(wrap):
    calls = []
    op, x, w = rms_norm(calls=calls), array(3, 5, 2, 4), array(4)
    y = wrap(vmap(vmap(op, (1, None)), (1, None)))(x, w)
    assert_close(y, reference(jnp.moveaxis(x, 0, 2), w))
    assert calls == [(5, 2, 3, 4)]


def test_vmap_finds_the_batch_wherever_the_pattern_has_it():
    op = declare(inputs=["x: float[n, ...]", "y: float[...]"], outputs=["z: float[2, ...]"])
    op.batched().kernel(lambda x, y: np.stack([x.sum(axis=0) + y, x.sum(axis=0) - y]))
    x, y = array(3, 4, 5), array(5, 2, 4)
    assert_close(vmap(op, (2, 0))(x, y), jnp.stack([op(x[..., i], y[i]) for i in range(5)]))


@pytest.mark.parametrize("size", [0, 3])
def test_any_other_vmap_loops(size):
    x, ws = array(2, 4), array(size, 4)
    assert_close(vmap(rms_norm(), (None, 0))(x, ws), reference(x, 1) * ws[:, None])


def test_vmap_calls_an_op_with_state_for_each_element():
    op, seen = bridged_ops.counter()
    assert vmap(op)(jnp.array([7.0, 8.0])).tolist() == [1, 2]
    assert seen == [7, 8]


def test_a_repeated_call_compiles_nothing(caplog):
    op = pointwise(lambda x, *, terms: x + sum(terms), "terms: list(int)")
    op.gradient_kernel(lambda ctx, dy: dy)
    function, x = vmap(grad(lambda x: op(x, [1, 2]) * x)), array(3)
    with jax.log_compiles():
        function(x)
        assert caplog.records
        caplog.clear()
        function(x)
    assert not caplog.records


@pytest.mark.parametrize(
    "call", [lambda x: of.ops.cast(x, "float64"), lambda x: of.ops.arg_max(x, 0)]
)
def test_64_bits_are_refused_and_not_narrowed(call):
    x = array(3)
    with raises(of.ValidationError, "JAX would narrow", "jax_enable_x64"):
        call(x)
    with enable_x64():
        assert call(x).dtype.itemsize == 8


def test_a_float64_ndarray_is_not_narrowed_either():
    with raises(of.ValidationError, "My: the call takes or gives float64"):
        to_jax(pointwise(lambda x: x))(np.zeros(2))


@eager_and_jitted
def test_axes_and_sizes_may_be_int64_ndarrays(wrap):
    def function(x):
        return of.ops.sum(of.ops.concat_v2([x, 2 * x], 0), np.array([0]))

    assert wrap(grad(function))(array(2)).tolist() == [3, 3]
    with raises(of.ValidationError, "4294967296 does not fit int32"):
        of.ops.sum(array(2), np.array([2**32]))


def test_a_size_that_depends_on_data_cannot_be_traced():
    with raises(of.ValidationError, "Positives: under jit", "output y is known only to be [?]"):
        jit(bridged_ops.positives())(array(3))
    with raises(of.ValidationError, "Pass shape as plain numbers"):
        jit(of.ops.reshape)(array(4), jnp.array([2, 2]))


def test_a_large_array_under_jit():
    x = jnp.ones((4000, 2000))
    assert jit(lambda x: bridged_ops.exp()(x - 1).sum())(x) == x.size


def test_jaxs_dtypes_are_attr_values():
    assert of.ops.cast(array(2), jnp.bfloat16).dtype == jnp.bfloat16


def test_what_jax_cannot_do():
    with raises(of.ValidationError, "Accumulate: input total is a Ref, but a kernel cannot write"):
        bridged_ops.accumulate()(array(3), array(3))
    with raises(of.ValidationError, "input x: arrays of dtype key<fry> are not supported"):
        pointwise(lambda x: x)(jax.random.key(0))
    with raises(of.ValidationError, "JAX has no arrays of type string"):
        to_jax(pointwise(lambda x: x))("text")


def test_forward_mode_blames_the_op_that_failed_inside_a_rule():
    op = pointwise(lambda x: x * 2)
    op.gradient(lambda ctx, dy: of.ops.mul(dy, np.float64(2)))
    with raises(of.ValidationError, "Mul: input y is float64"):
        jax.jvp(op, (array(3),), (array(3),))
