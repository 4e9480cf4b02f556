"""Ops inside shard_map and pmap, against JAX's own."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jit, lax, vmap
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import bridged_ops
import opforge as of
from bridged_ops import normal, rms_norm
from declaring import declare, raises
from jax_releases import needs_jax, shard_map
from opforge.bridges import to_jax

X, W = jnp.asarray(normal(4, 4)), jnp.asarray(normal(4))
checked_or_not = pytest.mark.parametrize("check_vma", [True, False])
eager_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jitted"])


def sharded(function, in_specs=(P("i"), P()), out_specs=P("i"), **options):  # noqa: B008
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("i", "j"))
    return shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 2e-4, 2e-5), actual, expected)


def gradients(function):
    return grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))


def reference(x, w):
    return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def decomposed():
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[..., d]"])
    op.decomposition(lambda x, w: x * of.ops.rsqrt(of.ops.mean(x * x, -1, True) + 1e-6) * w)
    return op


def lists():
    op = bridged_ops.statistics()

    def ours(x, w):
        squares, total, count = op([x[0], w])
        return x * squares[1] + total / count

    return ours, lambda x, w: x * w * w + (x[0] + w).sum() / 8


def constant_gradient():
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[..., d]"])
    op.kernel(lambda x, w: x + np.floor(w))
    op.gradient(lambda ctx, dy: (of.ops.identity(dy), np.zeros(4, np.float32)))
    return op, lambda x, w: x + jnp.floor(w)


MADE_OF_OPS = {
    "rule": lambda: (rms_norm("ops"), reference),
    "decomposition": lambda: (decomposed(), reference),
    "standard": lambda: (of.ops.mul, jnp.multiply),
    "plain data": lambda: (
        lambda x, w: of.ops.add(of.ops.mul(x, np.asarray(W)), of.ops.sum(of.ops.mul(w, 3), 0)),
        lambda x, w: x * W + (3 * w).sum(),
    ),
}
KINDS = {
    "kernel": lambda: (rms_norm(), reference),
    "lists": lists,
    "constant gradient": constant_gradient,
    **MADE_OF_OPS,
}


@checked_or_not
@pytest.mark.parametrize("kind", KINDS)
def test_a_replicated_weight_gets_every_shards_gradient(kind, check_vma):
    def both(function):
        def inside(x, w):
            y, pull_back = jax.vjp(function, x, w)
            return pull_back(jnp.cos(y))[1][None]

        outside = gradients(sharded(function, check_vma=check_vma))
        return jit(lambda *args: (outside(*args), sharded(inside, check_vma=check_vma)(*args)))

    ours, theirs = KINDS[kind]()
    assert_close(both(ours)(X, W), both(theirs)(X, W))


needs_empty_results = needs_jax("0.9.1", "an empty result of an eager shard_map", lost_in="0.7")


@checked_or_not
@pytest.mark.parametrize("kind", ["kernel", pytest.param("standard", marks=needs_empty_results)])
def test_without_jit(kind, check_vma):
    ours, theirs = KINDS[kind]()
    assert_close(sharded(ours, check_vma=check_vma)(X, W), theirs(X, W))
    assert_close(gradients(sharded(ours, check_vma=check_vma))(X, W), gradients(theirs)(X, W))


@pytest.mark.parametrize("kind", ["kernel", "rule"])
def test_each_input_varies_along_its_own_axis(kind):
    ours, theirs = (sharded(f, (P("i"), P("j")), P("i", "j")) for f in KINDS[kind]())
    assert_close(jit(gradients(ours))(X, normal(8)), jit(gradients(theirs))(X, normal(8)))


needs_checked_hessian = [
    needs_jax("0.6.2", "a hessian with check_vma"),
    needs_jax("0.9", "a hessian with check_vma", lost_in="0.8.1"),
]


@pytest.mark.parametrize("check_vma", [pytest.param(True, marks=needs_checked_hessian), False])
@pytest.mark.parametrize("kind", MADE_OF_OPS)
def test_forward_mode_and_second_derivatives(kind, check_vma):
    def derivatives(function):
        function = sharded(function, check_vma=check_vma)
        return (
            jax.jvp(lambda w: function(X, w), (W,), (X[0],)),
            jax.hessian(lambda w: jnp.sin(function(X, w)).sum())(W),
            gradients(lambda x, w: gradients(function)(x, w)[0])(X, W),
        )

    assert_close(*(jit(functools.partial(derivatives, f))() for f in MADE_OF_OPS[kind]()))


@pytest.mark.parametrize("kind", ["kernel", "rule"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: sharded(vmap(f, (0, None))),
        lambda f: sharded(lambda x, w: vmap(f, (None, 0))(x, jnp.stack([w, w * w])).sum(0)),
        lambda f: sharded(lambda x, w: lax.scan(lambda x, _: (f(x, w), None), x, length=2)[0]),
        lambda f: sharded(lambda x, w: lax.cond(x.sum() > 0, f, jnp.multiply, x, w)),
        lambda f: sharded(jax.checkpoint(jit(f))),
        pytest.param(
            lambda f: (
                lambda x, w: vmap(sharded(f), (0, None), spmd_axis_name="j")(x[:, :, None] * x, w)
            ),
            marks=needs_jax("0.10", "jnp.mean under spmd_axis_name"),
        ),
    ],
    ids=["vmap", "vmap that loops", "scan", "cond", "checkpoint", "vmap outside"],
)
def test_with_other_transforms(kind, transform):
    assert_close(*(jit(gradients(transform(f)))(X, W) for f in KINDS[kind]()))


@pytest.mark.parametrize("kind", ["kernel", "rule"])
def test_pmap(kind):
    def both(function):
        inside = jax.pmap(
            lambda x, w: lax.psum(gradients(function)(x, w)[1], "i"), "i", in_axes=(0, None)
        )
        return inside(X, W), gradients(jax.pmap(function, in_axes=(0, None)))(X, W)

    assert_close(*map(both, KINDS[kind]()))


def test_an_op_that_mixes_rows_sees_a_shard_only_inside_shard_map():
    def total(x, w):
        return of.ops.cumsum(x, 0)

    mesh = Mesh(jax.devices("cpu")[:2], "i")
    x = jax.device_put(np.arange(4, dtype=np.float32), jax.NamedSharding(mesh, P("i")))
    assert total(x, W).tolist() == jit(total)(x, W).tolist() == [0, 1, 3, 6]
    assert jit(sharded(total))(np.asarray(x), W).tolist() == [0, 1, 2, 5]


def test_a_result_is_replicated_only_if_its_inputs_are():
    op = rms_norm()
    assert_close(jit(sharded(lambda x, w: op(w, w), out_specs=P()))(X, W), reference(W, W))
    with raises(ValueError, "out_specs which require replication"):
        jit(sharded(op, out_specs=P()))(X, W)


@eager_and_jitted
@checked_or_not
@pytest.mark.parametrize("inputs", [[], ["w: float[_]"]])
def test_an_op_with_state_gives_each_device_its_own_result(wrap, check_vma, inputs):
    count = itertools.count(1)
    op = declare(inputs=inputs, outputs=["y: float[1]"]).stateful()
    op.kernel(lambda *_: np.float32([next(count)]))

    def total(x, w):
        return lax.psum(to_jax(op)(*[w] * len(inputs)), ("i", "j"))

    assert wrap(sharded(total, out_specs=P(), check_vma=check_vma))(X, W).tolist() == [10]


@checked_or_not
def test_the_gradient_of_an_op_with_state(check_vma):
    op = declare(inputs=["w: float[n]"], outputs=["y: float[n]"]).stateful()
    op.kernel(lambda w: w * w)
    op.gradient_kernel(lambda ctx, dy: 2 * ctx.inputs[0] * dy)

    def of_loss(square):
        function = sharded(lambda x, w: x * square(w), out_specs=P("i", "j"), check_vma=check_vma)
        return jit(gradients(function))(X, W)

    assert_close(of_loss(op), of_loss(jnp.square))


@eager_and_jitted
def test_an_op_with_no_inputs_and_one_with_no_outputs(wrap):
    seen, two, note = [], declare(outputs=["y: float[]"]), declare(inputs=["x: float[...]"])
    two.kernel(lambda: np.float32(2))
    note.kernel(lambda x: seen.append(float(x)))

    def function(x, w):
        note(x.sum())
        return to_jax(two)() * w

    assert_close(wrap(sharded(function, out_specs=P()))(X, W), 2 * W)
    jax.effects_barrier()
    assert_close(np.sort(seen), np.sort(2 * [X[:2].sum(), X[2:].sum()]))


@needs_jax("0.8.2", "jax.lax.pcast")
def test_a_reduced_input_is_taken_and_an_unreduced_one_is_refused():
    def reduced(f):
        return sharded(lambda x, w: f(x, lax.pcast(w, "i", to="reduced")))

    op = rms_norm()
    assert_close(jit(gradients(reduced(op)))(X, W), gradients(reference)(X, W))
    with raises(of.ValidationError, "RmsNorm: input x is unreduced", "jax.lax.psum"):
        jit(sharded(lambda x, w: op(lax.pcast(x, "i", to="unreduced"), w)))(X, W)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("library", ["numpy", "array_api"])
def test_an_eager_result_stays_on_its_device_and_is_debugged(library):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"])
    op.kernel(lambda x: (x - x) / (x - x), library=library)
    x = jax.device_put(np.ones(2, np.float32), jax.devices()[1])
    assert op(x).devices() == x.devices()
    assert not op(jax.numpy.ones(2)).committed
    for function in op, jax.jit(op):
        with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
            function(x)
