"""The namespace over TensorFlow's tensors gives what array-api-strict gives, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import array_api_cases as table
import array_api_checks as checks
import opforge as of
from opforge.array_api import NotCoveredError, unwrapped
from opforge.bridges.tensorflow.namespace import NAMESPACE as xp
from opforge.releases import is_at_least

ALL = table.COMMON | table.ONLY_IN_TENSORFLOW
DIFFERENTIABLE = table.DIFFERENTIABLE | {
    "only_here": ["xp.sort(x)", "xp.asin(unit)", "xp.acos(unit)", "xp.atan(x)", "xp.atan2(x, v)"]
}
MODES = ["eager", "graph", "xla"]
# Compiling is slow, so some widths of integer stand for the others.
_ONLY_EAGER = ("int16", "int32", "int64", "uint16", "uint32")
RUNS = [(name, mode) for name in ALL for mode in (["eager"] if name in _ONLY_EAGER else MODES)]


def tensors(inputs):
    return {name: tf.constant(x) for name, x in inputs.items()}


def run(function, inputs, mode):
    """A graph knows none of the sizes."""
    if mode != "eager":
        specs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in inputs.items()}
        function = tf.function(function, [specs], autograph=False, jit_compile=mode == "xla")
    return function(tensors(inputs))


def result(case, values):
    return checks.evaluate_raw([case], xp, values)[0][0]


def loss(case, values):
    return checks.weighted_sum(case, xp, {name: xp.wrap(x) for name, x in values.items()}).raw


def traced(function, shape):
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))


@pytest.mark.parametrize(("family", "mode"), RUNS)
def test_values(family, mode):
    cases = ALL[family]
    if mode == "xla" and not is_at_least("tensorflow", "2.22"):  # off by 3e-6 just above 1
        cases = [case for case in cases if case != "xp.acosh(edges)"]
    results = run(lambda x: checks.evaluate_raw(cases, xp, x), checks.inputs_of(cases), mode)
    checks.assert_as_standard(cases, results)


@pytest.mark.parametrize("mode", MODES)
def test_indexing_beyond_the_standard_follows_numpy(mode):
    cases = [f"cube[{key}]" for key in table.NUMPYS_KEYS]
    results = run(lambda x: checks.evaluate_raw(cases, xp, x), checks.inputs_of(cases), mode)
    for case, [found] in zip(cases, results, strict=True):
        [wanted] = checks.evaluate(case, np, table.INPUTS)
        np.testing.assert_array_equal(found, wanted, case, strict=True)


def test_each_function_is_compared_or_refused_by_name():
    for name in sorted(checks.STANDARD_FUNCTIONS - checks.functions_in(ALL) - checks.ABOUT_DTYPES):
        with pytest.raises(NotCoveredError, match=rf"xp\.{name} is not covered over TensorFlow's"):
            getattr(xp, name)


@pytest.mark.parametrize("cases", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
@pytest.mark.parametrize("mode", ["eager", "xla"])
def test_gradient_tape(cases, mode):
    def gradients(case, values):
        floats = {name: values[name] for name in checks.directions(case)}
        with tf.GradientTape() as tape:
            tape.watch(floats)
            y = loss(case, values)
        found = tape.gradient(y, floats, unconnected_gradients="zero")
        return {name: tf.convert_to_tensor(gradient) for name, gradient in found.items()}

    results = run(lambda x: [gradients(case, x) for case in cases], checks.inputs_of(cases), mode)
    for case, found in zip(cases, results, strict=True):
        wanted = pytest.approx(checks.expected_slope(case), 1e-5)
        assert checks.along_directions(case, found) == wanted, case


@pytest.mark.parametrize(
    "case",
    [
        "xp.hypot(x, v) / xp.std(x, axis=0) + xp.clip(x, 0.0) @ v[:, None]",
        "xp.copysign(xp.sort(x), y) * xp.max(x)",
        "xp.roll(xp.cumulative_prod(x, axis=0), 1)[picks, picks]",
    ],
)
def test_forward_mode_and_vectorized_map(case):
    inputs, changes = tensors(checks.inputs_of([case])), tensors(checks.directions(case))
    primals = [inputs[name] for name in changes]
    with tf.autodiff.ForwardAccumulator(primals, list(changes.values())) as accumulator:
        y = loss(case, inputs)
    assert float(accumulator.jvp(y)) == pytest.approx(checks.expected_slope(case), 1e-5)

    @tf.autograph.experimental.do_not_convert
    def of_x(x):
        return result(case, inputs | {"x": x})

    batch = tf.constant(table.INPUTS["cube"])
    np.testing.assert_allclose(tf.vectorized_map(of_x, batch), [of_x(x) for x in batch], 1e-12)


@pytest.mark.parametrize("mode", MODES)
def test_kinks(mode):
    def gradients(values):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(values)
            results = {case: result(case, values) for case in table.KINKS}
        return {case: tape.gradient(y, values["x"]) for case, y in results.items()}

    found = run(gradients, {"x": np.float32([0, 1, 2])}, mode)
    assert {case: dx.numpy().tolist() for case, dx in found.items()} == table.KINKS


@pytest.mark.parametrize(("case", "dims"), table.STATIC_SHAPES.items())
def test_known_sizes_stay_known(case, dims):
    assert tuple(traced(lambda x: result(case, {"x": x}), [None, 3, 4]).output_shapes) == dims


@pytest.mark.parametrize("case", table.GUESSES)
def test_what_is_unknown_is_never_guessed(case):
    with pytest.raises(of.ValidationError, match="unknown while tracing"):
        traced(lambda x: result(case, {"x": x}), [None, 3])


@pytest.mark.parametrize("shape", [[4, 8], [None, 8], None])
def test_a_formula_has_the_nodes_that_it_has_in_tensorflow(shape):
    def by_hand(x):
        return x * x / tf.sqrt(tf.reduce_mean(x * x, axis=-1, keepdims=True) + 1e-6)

    def kernel(x):
        return result("x * x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6)", {"x": x})

    ours, theirs = (traced(f, shape).graph.get_operations() for f in (kernel, by_hand))
    assert [node.type for node in ours] == [node.type for node in theirs]


@pytest.mark.parametrize(
    "function",
    [
        tf.math.erf,
        tf.nn.softmax,
        tf.nn.gelu,
        tf.reduce_logsumexp,
        tf.transpose,
        tf.identity,
        tf.norm,
        tf.sort,
        tf.linalg.matrix_transpose,
        lambda x: tf.cast(x, tf.float64),
        lambda x: tf.cast(x, tf.float32),
        lambda x: tf.matmul(x, x, transpose_a=True),
        lambda x: tf.einsum("ij,kj->ik", x, x),
        lambda x: tf.concat([x, x], 0),
        lambda x: tf.stack([x, x]),
        lambda x: tf.gather(x, [1, 1], axis=1),
        lambda x: tf.where(x > 0, x, tf.zeros_like(x)),
        lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
        lambda x: tf.ones([3]) * x,
        tf.function(tf.sin, autograph=False),
    ],
)
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_tensorflows_functions_take_an_array(function, mode):
    def value_and_gradient(x, wrap):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = unwrapped(function(wrap(x)))
        return y, tape.gradient(y, x)

    def both(values):
        return [value_and_gradient(values["x"], wrap) for wrap in (xp.wrap, lambda x: x)]

    for found, wanted in zip(*run(both, {"x": table.INPUTS["single"]}, mode), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_function_with_a_signature_says_how_to_pass_an_array():
    function = tf.function(lambda x: x + 1, [tf.TensorSpec([None])], autograph=False)
    with pytest.raises(TypeError, match=r"pass tf\.identity\(x\) instead"):
        function(xp.ones(2))
    assert function(tf.identity(xp.ones(2))).numpy().tolist() == [2, 2]


def test_the_arrays_and_dtypes_are_tensorflows():
    x = xp.add(tf.constant([1.0]), tf.Variable([2.0]))
    assert isinstance(x, tf.Tensor)
    assert tf.is_tensor(x)
    assert x.dtype is xp.float32 is xp.dtype(of.as_dtype("float32")) is tf.float32
    assert float((np.float32([2]) * x)[0]) == 6
    assert xp.finfo(tf.bfloat16).eps == 2**-7
    assert xp.result_type(x, tf.float64, 1) is tf.float64


def test_float16_is_summed_in_float32():
    x = xp.ones((70_000, 2), dtype=tf.float16)
    assert xp.mean(x, axis=0).raw.numpy().tolist() == [1, 1]
