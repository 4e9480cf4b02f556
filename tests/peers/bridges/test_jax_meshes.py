"""Ops on sharded arrays, against the same program on one device."""

import functools
import re
import subprocess
import sys

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax import jit, lax, vmap
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import bridged_ops
import opforge as of
from bridged_ops import normal, rms_gradients, rms_norm
from declaring import declare, raises
from jax_releases import needs_jax, set_mesh, shard_map

X, W = normal(4, 6, 8), normal(8, seed=1)
needs_explicit_axes = needs_jax("0.7.2", "opforge's use of explicit axes")


def make_mesh(*types):
    devices = np.reshape(jax.devices("cpu"), (2, 2))[::-1]  # so a device's place is not its number
    return Mesh(devices, ("i", "j"), axis_types=types)


AUTOMATIC, EXPLICIT = (make_mesh(kind, kind) for kind in (AxisType.Auto, AxisType.Explicit))


@pytest.fixture(
    params=[AUTOMATIC, pytest.param(EXPLICIT, marks=needs_explicit_axes)],
    ids=["automatic", "explicit"],
)
def mesh(request):
    return request.param


def put(mesh, array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 2e-4, 1e-4), actual, expected)


def run(function, *arrays, seen=()):
    """Compare with one device. Gives the ways in which data moved, besides being added up."""
    expected = jax.block_until_ready(jit(function)(*jax.tree.map(np.asarray, arrays)))
    if seen:
        seen.clear()
    compiled = jit(function).lower(*arrays).compile()
    assert_close(compiled(*arrays), expected)
    text = compiled.as_text()
    moves = set(re.findall(r"\b(all-gather|all-to-all|collective-permute)(?:-start)?\(", text))
    # A callback on one device gets its inputs, and gives its outputs, by other means.
    return moves | ({"one device"} if "conditional(" in text and "partition-id" in text else set())


def gradients(function, *argnums):
    def loss(*args):
        return sum(jnp.sin(y).sum() for y in jax.tree.leaves(function(*args)))

    return jax.value_and_grad(loss, argnums or (0, 1))


def norm(seen):
    op = rms_norm(None, seen)

    @op.gradient_kernel
    def backward(ctx, dy, *, eps):
        seen.append(dy.shape)
        return rms_gradients(*ctx.inputs, dy, eps)

    @op.jvp_kernel
    def tangent(ctx, dx, dw, *, eps):
        seen.append(dx.shape)
        (x, w), step = [a.astype(float) for a in ctx.inputs], 1e-6
        ahead, behind = (bridged_ops.rms(x + h * dx, w + h * dw) for h in (step, -step))
        return ((ahead - behind) / (2 * step)).astype(dx.dtype)

    return op


@pytest.mark.parametrize(
    ("spec", "shard"),
    [
        (["i"], (2, 6, 8)),
        ([None, "j"], (4, 3, 8)),
        (["j", "i"], (2, 3, 8)),
        ([("j", "i")], (1, 6, 8)),
    ],
    ids=str,
)
def test_kernels_get_shards_and_nothing_is_gathered(mesh, spec, shard):
    seen, x = [], put(mesh, X, *spec)
    op = norm(seen)
    assert not run(gradients(op), x, W, seen=seen)
    assert seen == 8 * [shard]
    assert jit(op)(x, W).sharding.is_equivalent_to(x.sharding, 3)


def traced(library, rule=False):
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[..., d]"]).batched()
    if library == "ops":
        op.decomposition(lambda x, w: x * of.ops.mean(x * x, -1, True) * w)
    else:
        op.kernel(lambda x, w: x * (x * x).mean(axis=-1, keepdims=True) * w, library=library)
    if rule:
        op.gradient_kernel(
            lambda ctx, dy: (dy, dy.reshape(-1, dy.shape[-1]).sum(axis=0)), library=library
        )
    return op


KINDS = {
    "NumPy": rms_norm,
    "rule of ops": lambda: rms_norm("ops"),
    "array API": lambda: traced("array_api"),
    "JAX, with a gradient kernel": lambda: traced("jax", rule=True),
    "decomposition": lambda: traced("ops"),
    "standard": lambda: lambda x, w: of.ops.softmax(of.ops.mul(x, w)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel(mesh, kind):
    assert not run(gradients(KINDS[kind]()), put(mesh, X, "i"), W)


def scanned(f):
    return lambda x, w: lax.scan(lambda x, _: (f(x, w), None), x, length=2)[0]


TRANSFORMS = {
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x * x, w * w)),
    "vmap": lambda f: gradients(vmap(f, (0, None))),
    "vmap along another axis": lambda f: gradients(vmap(f, (1, None))),
    "scan": lambda f: gradients(scanned(f)),
    "checkpoint": lambda f: gradients(jax.checkpoint(jit(f))),
    "among other callbacks": lambda f: gradients(lambda x, w: f(rms_norm()(x, w), 2 * w)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_with_other_transforms(mesh, transform):
    seen = []
    assert not run(TRANSFORMS[transform](norm(seen)), put(mesh, X, "i"), W, seen=seen)
    assert {np.prod(shape) for shape in seen} == {X.size // 2}


def test_a_map_that_loops_runs_on_each_devices_own_elements(mesh):
    seen = []
    per_example = vmap(gradients(norm(seen)), (0, None))
    assert not run(per_example, put(mesh, X, "i", "j"), W, seen=seen)
    assert sorted(seen) == 4 * [(2, 3, 8)] + 8 * [(3, 8)]


@pytest.mark.parametrize("kind", ["rule of ops", "JAX, with a gradient kernel"])
def test_the_gradient_of_a_map_over_weights(mesh, kind):
    run(gradients(vmap(KINDS[kind]())), put(mesh, X, "i", "j"), put(mesh, normal(4, 8), "i"))


def test_second_derivatives(mesh):
    first = gradients(rms_norm("ops"))
    assert not run(gradients(lambda x, w: first(x, w)[1]), put(mesh, X, "i"), W / 4)


@pytest.mark.parametrize("gradient", ["kernel", "ops"])
def test_an_axis_that_the_kernel_needs_whole_is_gathered(mesh, gradient):
    seen = []
    function = gradients(rms_norm(gradient, seen))
    assert run(function, put(mesh, X, "i", None, "j"), put(mesh, W, "i"), seen=seen)
    assert set(seen) == {(2, 6, 8)}


@needs_explicit_axes
@pytest.mark.parametrize("library", ["numpy", "array_api"])
def test_a_result_has_the_types_of_the_axes_that_its_pattern_shares(library):
    op = declare(inputs=["x: float[..., m, k]", "w: float[k, n]"], outputs=["y: float[..., m, n]"])
    op.kernel(lambda x, w: x @ w, library=library)

    def loop(x, w):
        return jax.lax.scan(lambda h, _: (op(h, w), None), x, length=2)[0]

    with set_mesh(EXPLICIT):
        w = normal(8, 8)
        assert_close(jit(loop)(put(EXPLICIT, X, "i", "j"), w), X @ w @ w)
        assert jax.typeof(jit(op)(X, put(EXPLICIT, w, "i", "j"))).sharding.spec == P(
            None, None, "j"
        )


def test_a_traced_kernel_needs_no_out_sharding(mesh):
    op = declare(inputs=["x: float[..., d]", "w: float[d]"], outputs=["y: float[...]"]).batched()
    op.kernel(lambda x, w, xp: xp.cumulative_sum(x, axis=-1) @ w, library="array_api")
    x, w = put(mesh, X, "i", None, "j"), put(mesh, W, "j")
    run(gradients(op), x, w)
    assert op(x, w).sharding.is_equivalent_to(NamedSharding(mesh, P("i")), 2)


def test_shards_that_would_differ_in_size_are_not_padded():
    seen = []
    op, uneven = norm(seen), NamedSharding(AUTOMATIC, P("i", "j"))
    function = gradients(lambda x, w: op(lax.with_sharding_constraint(x[:3], uneven), w))
    assert_close(jit(function)(put(AUTOMATIC, X), W), gradients(lambda x, w: op(x[:3], w))(X, W))
    assert set(seen) == {(3, 3, 8), (3, 6, 8)}


def product(seen):
    """With `...` in the middle, a list, an optional input and an int."""
    op = declare(
        attrs=["N: int >= 1"],
        inputs=["xs: N * float[2, ..., d]", "scale: float[...]?", "keep: bool[d]"],
        outputs=["y: float[..., d]"],
    )
    op.batched().saves("xs", "scale", "keep")

    def spread(xs, scale):
        return [x.sum(0) for x in xs] + [np.float32(1) if scale is None else scale[..., None]]

    @op.kernel
    def forward(xs, scale, keep):
        y = functools.reduce(np.multiply, spread(xs, scale)) * keep
        seen.append(y.shape)
        return y

    @op.gradient_kernel
    def backward(ctx, dy):
        (xs, scale, keep), found = ctx.inputs, []
        factors = spread(xs, scale)
        for i, factor in enumerate(factors):
            term = functools.reduce(np.multiply, factors[:i] + factors[i + 1 :], dy * keep)
            term = term.sum(tuple(range(term.ndim - factor.ndim)))
            found.append(term.sum(tuple(np.flatnonzero(np.equal(factor.shape, 1))), keepdims=True))
        d_scale = None if scale is None else found[-1][..., 0]
        return [np.stack([dx, dx]) for dx in found[:-1]], d_scale, None

    return op


@pytest.mark.parametrize("has_scale", [True, False])
def test_a_broadcast_input_gets_the_sum_over_the_shards_that_it_served(mesh, has_scale):
    seen, keep = [], np.array([True, False, True])
    op = product(seen)
    xs = [put(mesh, normal(2, 4, 1, 3), None, "i"), put(mesh, normal(2, 6, 3), None, "j")]
    scale = put(mesh, normal(1, 1)) if has_scale else None
    assert not run(gradients(lambda xs, scale: op(xs, scale, keep)), xs, scale, seen=seen)
    assert set(seen) == {(2, 3, 3)}


@pytest.mark.parametrize("specs", [("i", "j"), ("i", None, "i"), (("i", "j"), None, "j")], ids=str)
def test_inputs_that_are_sharded_in_conflicting_ways(mesh, specs):
    op, (first, *second) = product([]), specs
    xs = [put(mesh, normal(2, 4, 1, 3), None, first), put(mesh, normal(2, 4, 6, 3), None, *second)]
    assert run(gradients(lambda xs: op(xs, None, np.ones(3, bool)), 0), xs)


@pytest.mark.parametrize(("axes", "shard"), [("...", (2, 6, 8)), ("", (4, 6, 8))])
def test_residuals_and_unsaved_values(mesh, axes, shard):
    seen = []
    op = declare(inputs=["x: complex64[...]"], outputs=["y: complex64[...]"]).batched().saves()
    op.residual(f"slope: complex64[{axes}]")
    op.kernel(lambda x: (2j * x, np.full(x.shape if axes else (), 2j, x.dtype)))
    op.gradient_kernel(lambda ctx, dy: seen.append(dy.shape) or dy * ctx.residuals[0].conj())
    run(gradients(lambda x: op(x * (1 + 2j)).real, 0), put(mesh, X, "i"), seen=seen)
    assert set(seen) == {shard}


def test_a_linear_op_is_transposed_on_shards(mesh):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).batched().linear("x")
    op.kernel(lambda x: 2 * x)
    op.gradient_kernel(lambda ctx, dy: 2 * dy)
    assert not run(lambda x: jax.linear_transpose(op, x)(x), put(mesh, X, "i"))


def test_a_map_that_loops_is_transposed_and_mapped_again(mesh):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).linear("x")
    op.kernel(lambda x: np.cumsum(x))
    op.gradient_kernel(lambda ctx, dy: np.cumsum(dy[::-1])[::-1])
    x = put(mesh, X[0], "i")
    assert not run(vmap(op), x)
    assert_close(jit(jax.linear_transpose(vmap(op), x))(x)[0], X[0, :, ::-1].cumsum(1)[:, ::-1])
    assert_close(jit(vmap(vmap(op)))(put(mesh, X, "i", "j")), X.cumsum(2))


def test_an_op_that_is_not_batched_gets_all_of_its_input(mesh):
    seen = []
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"])
    op.kernel(lambda x: seen.append(x.shape) or x[::-1])
    op.gradient_kernel(lambda ctx, dy: dy[::-1])
    function = gradients(lambda x: op(x) * x + of.ops.cumsum(x, 0), 0)
    assert run(function, put(mesh, X, "i", "j"), seen=seen)
    assert seen == [X.shape]


@needs_jax("0.10.2", "an ordered callback on several devices", lost_in="0.7")
def test_an_op_with_state_runs_once(mesh):
    seen = []
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).batched().stateful()
    op.kernel(lambda x: seen.append(x.shape) or -x)
    assert_close(jit(op)(put(mesh, X, "i")), -X)
    assert seen == [X.shape]


def test_an_op_with_no_outputs_runs_once(mesh):
    seen, note = [], declare(inputs=["x: float[...]"])
    note.kernel(lambda x: seen.append(x.shape))
    jit(lambda x: (note(x), x))(put(mesh, X, "i"))
    jax.effects_barrier()
    assert seen == [X.shape]


FAULTY = """
import jax, numpy as np, opforge as of

op = of.register_op("My").input("x: float[...]").output("y: float[...]").batched()
op.kernel(lambda x: np.zeros(8, x.dtype))
mesh = jax.sharding.Mesh(jax.devices("cpu"), "i")
rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("i"))
print(jax.jit(op)(jax.device_put(np.ones(8, np.float32), rows)))
"""


def test_a_result_that_does_not_fit_its_shard_is_caught():
    """In a process of its own, since JAX may go on to fail later programs on those devices."""
    result = subprocess.run([sys.executable, "-c", FAULTY], capture_output=True, text=True)
    assert "returned shape [8] for output y, which must be [2]" in result.stderr


@pytest.mark.parametrize("kind", ["NumPy", "rule of ops", "JAX, with a gradient kernel"])
def test_eager_results_are_sharded_as_compiled_ones_are(mesh, kind):
    op, x = KINDS[kind](), put(mesh, X, "i")
    assert op(x, W).sharding.is_equivalent_to(x.sharding, 3)
    w = put(mesh, W, "j")
    expected = gradients(op)(X, W)
    with set_mesh(mesh):
        assert_close((gradients(op)(x, w), jit(gradients(op))(x, w)), (expected, expected))


@needs_explicit_axes
def test_a_mesh_with_both_kinds_of_axis():
    seen, mesh = [], make_mesh(AxisType.Explicit, AxisType.Auto)
    assert not run(gradients(norm(seen)), put(mesh, X, "i", "j"), W, seen=seen)
    assert set(seen) == {(2, 3, 8)}


@needs_jax("0.10", "the gradient of a reduced weight")
def test_a_reduced_weight_gets_an_unreduced_gradient():
    op, x, w = norm([]), put(EXPLICIT, X, "i"), put(EXPLICIT, W)
    expected = gradients(op)(X, W)
    with set_mesh(EXPLICIT):
        function = gradients(lambda x, w: op(x, jax.sharding.reshard(w, P(reduced={"i"}))))
        assert_close(jit(function)(x, w), expected)


@needs_jax("0.10.2", "a callback under a shard_map over some axes")
def test_a_shard_map_over_some_axes(mesh):
    def sharded(f):
        return shard_map(f, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"), axis_names={"i"})

    op, x = norm([]), put(mesh, X, "i", "j")
    assert_close(jit(gradients(sharded(op)))(x, put(mesh, W)), gradients(op)(X, W))
    counter, _ = bridged_ops.counter()
    with raises(of.ValidationError, "an op with state needs a shard_map over every axis"):
        jit(sharded(lambda x, w: x * counter(w[0])))(x, put(mesh, W))


def test_a_deployable_op_is_exported_with_its_shardings(mesh):
    op, x = traced("jax", rule=True), put(mesh, X, "i")
    exported = jax.export.export(jit(op))(x, put(mesh, W))
    assert_close(exported.call(x, put(mesh, W)), op(X, W))
    with raises(of.DispatchError, "RmsNorm", "cannot be saved"):
        jax.export.export(jit(rms_norm()))(x, W)
