"""Compiled kernels as custom calls of XLA."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, grad, jit, vmap
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import native_ops
import opforge as of
from declaring import declare, raises
from jax_releases import needs_jax, set_mesh, shard_map
from native_ops import normal
from opforge.errors import CompileError

pytestmark = pytest.mark.needs(program="c++")

X, W, BIAS = normal(4, 3), normal(3), normal(3) + 1
REFERENCE = native_ops.swell_in(jnp, jnp.sum)


def natively(function, *args):
    """Its result, from a program that is shown to have the custom call and no callback."""
    compiled = jit(function).lower(*args).compile()
    assert set(re.findall('custom_call_target="(.*?)"', compiled.as_text())) == {"opforge"}
    return compiled(*args)


def assert_close(actual, expected, tolerance=2e-4):
    def compare(a, b):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(np.float32(a), np.float32(b), tolerance, tolerance)

    jax.tree.map(compare, jax.tree.leaves(actual), jax.tree.leaves(expected))


def gradients(f):
    return grad(lambda xs: sum(jnp.sin(y).sum() for y in f(*xs)))


def on_mesh(kind=AxisType.Auto):
    return Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("i", "j"), axis_types=(kind, kind))


TRANSFORMS = {
    "plain": lambda f: f,
    "absent input": lambda f: lambda x, w, _: f(x, w),
    "transposed": lambda f: lambda x, w, b: f(x[:3].T, w, b),
    "empty": lambda f: lambda x, w, b: gradients(f)((x[:0], w, b)),
    "grad": lambda f: lambda *xs: gradients(f)(xs),
    "grad with an absent input": lambda f: lambda x, w, _: gradients(f)((x, w)),
    "jvp": lambda f: lambda *xs: jax.jvp(f, xs, tuple(map(jnp.cos, xs))),
    "vmap": lambda f: vmap(f, (0, None, None)),
    "vmap over weights": lambda f: lambda x, w, b: vmap(f, (None, 0, None))(x, x, b),
    "vmap of grad": lambda f: vmap(lambda *xs: gradients(f)(xs), (0, None, None)),
    "scan": lambda f: lambda x, w, b: jax.lax.scan(lambda c, row: f(row, c * 0.1, b), w, x),
    "shard_map": lambda f: (
        lambda *xs: gradients(
            shard_map(
                lambda *xs: tuple(f(*xs)),
                mesh=on_mesh(),
                in_specs=(P("i"), P(), P()),
                out_specs=P("i"),
            )
        )(xs)
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))
def test_it_agrees_with_jaxs_own_ops(transform):
    actual = natively(transform(native_ops.swell()), X, W, BIAS)
    assert_close(actual, jit(transform(REFERENCE))(X, W, BIAS))


def test_bfloat16():
    args = [jnp.asarray(x, jnp.bfloat16) for x in (X, W, BIAS)]
    assert_close(natively(native_ops.swell(), *args), REFERENCE(*args), 0.05)


@pytest.mark.parametrize("name", ["plain", "grad", "vmap of grad"])
@pytest.mark.parametrize(
    "kind", [AxisType.Auto, pytest.param(AxisType.Explicit, marks=needs_jax("0.7.2", "this"))]
)
def test_a_batched_op_stays_sharded(name, kind):
    x, transform = jax.device_put(X, NamedSharding(on_mesh(kind), P("i"))), TRANSFORMS[name]
    function, expected = transform(native_ops.swell()), jit(transform(REFERENCE))(X, W, BIAS)
    with set_mesh(on_mesh(kind)):
        assert_close(natively(function, x, W, BIAS), expected)
        assert "all-gather" not in jit(function).lower(x, W, BIAS).compile().as_text()


@needs_jax("0.7", "a shard_map over only some axes")
def test_a_shard_map_over_only_some_axes():
    specs = {"in_specs": (P("i"), P()), "out_specs": P("i"), "axis_names": {"i"}}
    function = shard_map(lambda *xs: tuple(native_ops.swell()(*xs)), mesh=on_mesh(), **specs)
    x = jax.device_put(X, NamedSharding(on_mesh(), P(("i", "j"))))
    assert_close(natively(gradients(function), (x, W)), jit(gradients(REFERENCE))((X, W)))


def test_any_other_op_gets_whole_inputs():
    x = jax.device_put(np.float32([1, 4, 9, 16]), NamedSharding(on_mesh(), P(("i", "j"))))
    assert natively(native_ops.root(), x).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("attrs", native_ops.ATTR_CASES)
def test_attrs_arrive_as_in_an_eager_call(attrs):
    op, x = native_ops.spell(), np.float32(0)
    assert natively(lambda x: op(x, **attrs), x).tobytes() == op(x, **attrs).tobytes()


def test_a_shape_function_may_read_a_size_that_jax_would_narrow():
    op = native_ops.repeat()
    assert natively(lambda x: op(x, 3), np.float32(7)).tolist() == [7, 7, 7]


def test_a_check_of_a_traced_value_is_not_skipped():
    def is_small(x, *, x_value):
        if x_value is not None and x_value.max() > 9:
            raise ValueError("too large")

    op = native_ops.root(check=is_small)
    with raises(Exception, "too large"):
        jit(op)(np.float32([16])).block_until_ready()


def test_an_exception_is_jaxs_error():
    with raises(
        jax.errors.JaxRuntimeError, "Root: kernel root raised: no root of 100% of négatifs"
    ):
        natively(native_ops.root(), np.float32([-1])).block_until_ready()


def test_calls_with_state_keep_their_order():
    op = native_ops.count()
    first, _, third = jit(lambda x: (op(x), op(x) * 0, op(x)))(np.float32(0))
    assert third == first + 2


def test_an_edited_kernel_is_another_program(tmp_path):
    def program(op):
        return jit(lambda x: op(x)).lower(np.float32(1))

    op = native_ops.scale_by(2, tmp_path)
    before = program(op)
    after = program(native_ops.scale_by(3, tmp_path, op))
    assert [x.compile()(np.float32(1)) for x in (before, after)] == [2, 3]
    # The text is the key of JAX's persistent cache. It holds no address.
    assert (
        after.as_text() != before.as_text() == program(native_ops.scale_by(2, tmp_path)).as_text()
    )


def test_a_compile_error_names_the_op(tmp_path):
    with raises(CompileError, "Scale", "kernel scale", "does not compile", "nonsense"):
        jit(native_ops.scale_by("nonsense", tmp_path))(np.float32(1))


def test_with_no_compiler_a_numba_loop_is_called_back(monkeypatch):
    def double(x, y):
        y[0] = 2 * x[0]

    pytest.importorskip("numba")
    monkeypatch.setenv("CXX", "no-such-compiler")
    op, x = declare(inputs=["x: float[1]"], outputs=["y: float[1]"]), jnp.float32([4])
    op.kernel(double, library="numba")
    assert jit(op)(x) == 8
    assert "calls back: it is written in numba, and has no C++ compiler" in op.explain(x)


def test_export_refuses_it_by_name():
    x = jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.float32)
    with raises(of.DispatchError, "Root", "jax.export cannot hold a compiled kernel"):
        export.export(jit(native_ops.root()))(x)
    with of.deployable(), raises(of.DispatchError, "Root", "cannot be held by", "array_api"):
        export.export(jit(native_ops.root()))(x)


def test_export_takes_the_formula_beside_it():
    op, x = native_ops.root_with_formula(), np.float32([4])
    assert natively(op, x) == 2
    with of.deployable():
        assert export.export(jit(op))(x).call(x) == -2


def test_explain_says_how_it_is_called():
    assert "calls as a native op" in native_ops.root().explain(jnp.ones(1))
    assert "calls back: it is written in C++, and has effects" in native_ops.count().explain(
        jnp.ones(())
    )
