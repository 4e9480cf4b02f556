"""Compiled kernels as ops of TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import native_ops
import opforge as of
from declaring import declare, raises
from native_ops import normal
from opforge.errors import CompileError
from opforge.publishing import building

pytestmark = pytest.mark.needs(program="c++")

X, W, BIAS = map(tf.constant, (normal(4, 3), normal(3), normal(3) + 1))
REFERENCE = native_ops.swell_in(tf, tf.reduce_sum)
VECTOR, FOUR = tf.TensorSpec([None]), tf.constant([4.0])


def types_in(function):
    graph = function.graph.as_graph_def()
    bodies = [graph.node, *(x.node_def for x in graph.library.function)]
    return [node.op for body in bodies for node in body]


def traced(function, *args, **options):
    return tf.function(function, autograph=False, **options).get_concrete_function(*args)


def natively(function, *args):
    """Its result, from a graph that is shown to have no callback."""
    concrete = traced(function, *args)
    assert not any("PyFunc" in type_ for type_ in types_in(concrete))
    return concrete(*args)


def assert_close(actual, expected, tolerance=2e-4):
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(np.float32(a), np.float32(b), tolerance, tolerance)


def gradients(f, *xs):
    with tf.GradientTape() as tape:
        tape.watch(xs)
        loss = sum(tf.reduce_sum(tf.sin(y)) for y in f(*xs))
    return tape.gradient(loss, xs)


def tangents(f, *xs):
    with tf.autodiff.ForwardAccumulator(xs, tuple(map(tf.cos, xs))) as accumulator:
        ys = f(*xs)
    return accumulator.jvp(list(ys))


def in_a_loop(f):
    def repeated(x, w, b):
        def step(i, w):
            return i + 1, f(x, w * 0.1, b)[0][0]

        return tf.while_loop(lambda i, _: i < 2, step, (0, w))[1:]

    return repeated


TRANSFORMS = {
    "plain": lambda f: f,
    "absent input": lambda f: lambda x, w, _: f(x, w),
    "empty": lambda f: lambda x, w, b: gradients(f, x[:0], w, b),
    "gradient": lambda f: lambda *xs: gradients(f, *xs),
    "gradient with an absent input": lambda f: lambda x, w, _: gradients(f, x, w),
    "gradient of a function": lambda f: lambda *xs: gradients(tf.function(f), *xs),
    "gradient of a loop": lambda f: lambda *xs: gradients(in_a_loop(f), *xs),
    "forward": lambda f: lambda *xs: tangents(f, *xs),
    "map": lambda f: lambda x, w, b: tf.vectorized_map(lambda row: f(row, w, b), x),
    "map over w": lambda f: lambda x, w, b: tf.vectorized_map(lambda row: f(x, row, b), x * w),
    "gradient of a map": lambda f: lambda *xs: gradients(TRANSFORMS["map over w"](f), *xs),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))
def test_it_agrees_with_tensorflows_own_ops(transform):
    expected = traced(transform(REFERENCE), X, W, BIAS)(X, W, BIAS)
    assert_close(natively(transform(native_ops.swell()), X, W, BIAS), expected)
    with of.deployable():
        assert_close(natively(transform(native_ops.swell()), X, W, BIAS), expected)


def test_a_map_of_a_batched_op_needs_no_loop():
    types = types_in(traced(TRANSFORMS["map"](native_ops.swell()), X, W, BIAS))
    assert not any("While" in type_ for type_ in types)


def test_bfloat16():
    args = [tf.cast(x, tf.bfloat16) for x in (X, W, BIAS)]
    assert_close(natively(native_ops.swell(), *args), REFERENCE(*args), 0.05)


@pytest.mark.parametrize("attrs", native_ops.ATTR_CASES)
def test_attrs_arrive_as_in_an_eager_call(attrs):
    op, x = native_ops.spell(), np.float32(0)
    actual = natively(lambda x: op(x, **attrs), tf.constant(x))
    assert actual.numpy().tobytes() == op(x, **attrs).tobytes()


def test_unknown_sizes_are_checked_when_the_graph_runs():
    function = traced(native_ops.swell(), tf.TensorSpec([4, None]), VECTOR)
    assert [y.shape for y in function.outputs] == [[4, None], [4]]
    assert_close(function(X, W), REFERENCE(X, W))
    with raises(tf.errors.InvalidArgumentError, "Swell: d is 3 in x but 1 in w"):
        function(X, FOUR)


def test_an_exception_is_tensorflows_error():
    with raises(tf.errors.InvalidArgumentError, "Root: kernel root raised: no root", "négatifs"):
        natively(native_ops.root(), -FOUR)


def test_an_op_with_a_check_in_python_is_called_back():
    op = native_ops.root(check=lambda x: x[0] != 2)
    function = traced(op, VECTOR)
    assert function(FOUR) == 2
    assert "PyFuncStateless" in types_in(function)
    with of.deployable(), raises(of.DispatchError, "Root", "cannot be checked without Python"):
        traced(op, VECTOR)


def test_a_graph_shares_a_kernels_state_with_eager_calls():
    op, zero = native_ops.count(), tf.constant(0.0)
    first = op(zero)
    assert traced(op, zero)(zero) == first + 1


def test_deployed_calls_with_state_are_all_made_in_order():
    op = native_ops.count()
    with of.deployable():
        first, third = natively(lambda x: (op(x), op(x), op(x))[::2], tf.constant(0.0))
    assert third == first + 2


def test_an_edited_kernel_takes_effect(tmp_path):
    one, op = tf.constant(1.0), native_ops.scale_by(2, tmp_path)
    before = traced(op, one)
    with of.deployable():
        deployed = traced(op, one)
    native_ops.scale_by(3, tmp_path, op)
    assert (before(one), natively(op, one)) == (2, 3)
    with of.deployable():
        assert natively(op, one) == 3
    with raises(tf.errors.InvalidArgumentError, "Scale: since this graph was traced"):
        deployed(one)


def test_a_compile_error_names_the_op(tmp_path):
    with raises(CompileError, "Scale", "kernel scale", "does not compile", "nonsense"):
        tf.function(native_ops.scale_by("nonsense", tmp_path))(tf.constant(1.0))


def test_a_name_that_tensorflow_has_is_refused_only_for_saving():
    op = native_ops.root("Relu")
    assert natively(op, FOUR) == 2
    with of.deployable(), raises(of.DispatchError, "Relu", "TensorFlow has its own op", "My>Relu"):
        traced(op, VECTOR)


def test_other_args_under_a_deployed_name_are_refused():
    other = declare(name="Root", inputs=["z: float[n]"], outputs=["y: float[n]"])
    other.kernel(native_ops.cpp("root"))
    with of.deployable():
        assert natively(native_ops.root(), FOUR) == 2
        with raises(of.DispatchError, "Root", "with other args or attrs"):
            traced(other, VECTOR)
    assert natively(other, FOUR) == 2


def test_jit_compile_takes_the_formula_or_says_what_to_do():
    op = native_ops.root_with_formula()
    assert (natively(op, FOUR), traced(op, FOUR, jit_compile=True)(FOUR)) == (2, -2)
    with raises(of.DispatchError, "Root", "jit_compile=False, or give the op a kernel"):
        tf.function(native_ops.root(), jit_compile=True)(FOUR)


def test_the_gradient_of_a_function_with_jit_compile_takes_the_formula_too():
    op = native_ops.root_with_formula()
    op.gradient_kernel(native_ops.cpp("root_gradient"))
    op.gradient_kernel(lambda ctx, dy: dy * 7, library="array_api")
    inner = tf.function(lambda x: op(x), jit_compile=True)
    assert natively(lambda x: tf.gradients(inner(x), x)[0], FOUR) == 7
    assert natively(lambda x: tf.gradients(op(x), x)[0], FOUR) == 0.25


def test_deployable_can_leave_compiled_kernels_out():
    op = native_ops.root_with_formula()
    with of.deployable():
        assert "Root" in types_in(traced(op, VECTOR))
    with of.deployable(compiled=False):
        assert "Sqrt" in types_in(traced(op, VECTOR))
        with raises(of.DispatchError, "Root", "is left out by compiled=False"):
            traced(native_ops.root(), VECTOR)


def test_a_deployed_graph_holds_no_node_that_the_built_library_would_lack():
    op = declare(name="Formula", inputs=["x: float[n]"], outputs=["y: float[n]"])
    op.kernel(lambda x, *, xp: xp.sqrt(x), library="array_api")
    op.gradient_kernel(native_ops.cpp("root_gradient"))
    with of.deployable(), raises(of.DispatchError, "Formula>Gradient", "is in no built library"):
        traced(lambda x: tf.gradients(op(x), x), VECTOR)


def test_saving_outside_deployable_is_refused(tmp_path):
    module = tf.Module()
    module.serve = tf.function(native_ops.root(), input_signature=[VECTOR])
    with raises(of.DispatchError, "Root", "of.deployable()", "opforge build --for tensorflow"):
        tf.saved_model.save(module, tmp_path)


_SERVER = """
import sys
sys.modules["opforge"] = None
import numpy as np, tensorflow as tf

folder = sys.argv[1]
library = tf.load_op_library(folder + "/ops.so")
model, (x, w) = tf.saved_model.load(folder + "/model"), np.load(folder + "/inputs.npz").values()
x, w = tf.constant(x), tf.Variable(w)
with tf.GradientTape() as tape:
    y, _ = model.serve(x, w)
np.savez(folder + "/results.npz", y, tape.gradient(y, w), library.swell(x, w, [w]).y)

print(library.defaults(0.0).numpy().tobytes().split())
print(tf.nn.relu([4.0]).numpy())
for call in (
    lambda: model.serve(x, w[:2]),
    lambda: library.swell(x, w, [w, w]),
    lambda: library.swell(x, w, [["text"]]),
    lambda: library.swell([1], [1], []),
    lambda: library.defaults(0.0, f="-1"),
    lambda: library.defaults(0.0, f="1x"),
    lambda: library.defaults(0.0, f=""),
    lambda: library.defaults(0.0, oi=["1", "2"]),
    lambda: library.root([-1.0]),
):
    try:
        call()
    except tf.errors.InvalidArgumentError as error:
        print(error.message)
"""


def test_a_saved_model_runs_with_the_built_library_and_no_opforge(tmp_path):
    swell, module = native_ops.swell(), tf.Module()
    module.serve = tf.function(
        lambda x, w: tuple(swell(x, w)), input_signature=[tf.TensorSpec([None, None]), VECTOR]
    )
    with of.deployable():
        tf.saved_model.save(module, tmp_path / "model")
    defaults = native_ops.spell_with_defaults()
    ops = [swell, defaults, native_ops.root(), native_ops.root("Relu")]
    (tmp_path / "ops.so").write_bytes(building.build(ops, building.RUNTIMES["tensorflow"]).content)
    np.savez(tmp_path / "inputs.npz", X, W)

    printed = native_ops.run_python(_SERVER, tmp_path)
    y, dw, direct = map(tf.constant, np.load(tmp_path / "results.npz").values())
    assert_close([y, direct], [REFERENCE(X, W)[0], REFERENCE(X, W, W)[0]])
    assert_close(dw, tf.reduce_sum(tf.exp(X), 0))
    assert printed.startswith(f"{defaults(np.float32(0)).tobytes().split()}\n[4.]\n")
    for message in (
        "Swell: d is 3 in x but 2 in w",
        "Swell: attr opforge_type_of_bias has more than one item",
        "Swell: compiled code lacks TensorFlow's dtype number 7",
        "Swell: attr T is int32, but must be one of",
        "Defaults: attr f is -1.0, but must be > 0",
        "Defaults: attr f is not the text of a value",
        "Defaults: attr f has",
        "Defaults: attr oi has more than one item",
        "Root: kernel root raised: no root",
    ):
        assert message in printed

    # This process has these ops already, from the saving.
    tf.load_op_library(str(tmp_path / "ops.so"))
    assert_close(tf.saved_model.load(tmp_path / "model").serve(X, W), REFERENCE(X, W))
    assert_close(natively(swell, X, W), REFERENCE(X, W))
