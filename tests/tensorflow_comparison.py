"""Compares a standard op with live TensorFlow: values, dtypes, inferred shapes and gradients."""

import inspect
import itertools

import numpy as np
import pytest
import tensorflow as tf

import opforge as of

FLOATS = ["bfloat16", "float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]

TOLERANCES = {
    "bfloat16": 3e-2,
    "float16": 4e-3,
    "float32": 1e-5,
    "float64": 1e-12,
    "complex64": 1e-5,
    "complex128": 1e-12,
}

# What a graph knows of an input is its value, or else a shape: a list of sizes, or None.
CONSTANT = "constant"

NUMERICALLY = "numerically"

# TensorFlow gives no gradient for these ops, and means zero.
ZERO_GRADIENTS = {"Ceil", "Floor", "FloorDiv", "Round"}  # steps
ZERO_GRADIENTS |= {"OnesLike", "Range", "StopGradient", "ZerosLike"}  # by definition

# TensorFlow lacks a gradient of these too. They are linear, so it follows from their results.
LINEAR = {"OneHot", "PadV2", "ResizeBilinearGrad", "ResizeNearestNeighborGrad"}

# TensorFlow's shape functions for these refuse some calls that its kernels accept.
FUSSY_SHAPES = {"BatchToSpaceND", "BiasAdd", "BiasAddGrad", "Range", "Reshape", "SpaceToBatchND"}


def compare(op_name, *inputs, tolerance=None, gradients=True, **attrs):
    """Assert that an op agrees with `tf.raw_ops` on one call, and return its outputs as a list.

    An input is an array or a literal, or a list of them for a list arg. `tolerance` replaces
    the one in TOLERANCES. Pass `gradients=NUMERICALLY` for a call whose gradient TensorFlow cannot
    compute, and `gradients=False` where there is none to speak of, as at NaN.
    """
    call = Call(op_name, inputs, attrs)
    expected = [tensor.numpy() for tensor in call.theirs(map(tf.constant, call.arrays))]
    eager = [np.asarray(output) for output in call.ours(call.arrays)]
    for results in (eager, call.run_in_graph()):
        for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert_same(result, wanted, tolerance, f"{op_name}, output {index}")
    if eager:
        _compare_shapes(call, [result.shape for result in eager])
    if gradients is NUMERICALLY:
        _check_gradients_numerically(call)
    elif gradients:
        _compare_gradients(call, eager, tolerance)
    return eager


def both_refuse(op_name, *inputs, **attrs):
    """Assert that TensorFlow refuses a call, as we do eagerly and in a graph. Return our error."""
    call = Call(op_name, inputs, attrs)
    tensors = list(map(tf.constant, call.arrays))
    with pytest.raises((tf.errors.OpError, TypeError, ValueError)):
        call.theirs(tensors)
    for attempt in (call.run_in_graph, lambda: call.ours(call.arrays)):
        with pytest.raises(of.OpForgeError) as refusal:
            attempt()
        if isinstance(refusal.value, of.KernelError):  # a refusal, and not a kernel's own fault
            assert isinstance(refusal.value.__cause__, ValueError | IndexError)
    return refusal.value


def random_array(rng, shape, dtype="float32"):
    """Values of moderate size, with both signs where the dtype has them."""
    dtype = of.as_dtype(dtype)
    if dtype.kind == "string":
        values = rng.choice([b"", b"a", b"b", b"ab"], shape)
    elif dtype.kind == "bool":
        values = rng.integers(0, 2, shape)
    elif dtype.kind == "int":
        values = rng.integers(max(dtype.limits.min, -9), 10, shape)
    elif dtype.kind == "complex":
        values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    else:
        values = rng.standard_normal(shape)
    return np.asarray(values).astype(dtype.numpy)


def assert_same(actual, expected, tolerance=None, label=""):
    """Assert equal shapes, dtypes and values. Floats may differ by their dtype's tolerance."""
    actual, expected = (np.asarray(x, _string_dtype(x)) for x in (actual, expected))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
        f"{label}: got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    )
    if actual.dtype == object:
        assert [*map(tf.compat.as_bytes, actual.flat)] == [*expected.flat], label
    elif actual.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
    else:
        tolerance = TOLERANCES[actual.dtype.name] if tolerance is None else tolerance
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        # A sum that cancels keeps the rounding error of its terms, so allow for their size.
        sizes = np.sort(abs(expected[np.isfinite(expected) & (expected != 0)]))
        typical = sizes[(sizes.size - 1) // 2] if sizes.size else 1.0
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=label)


class Call:
    """One call of an op, with its inputs and outputs in flat lists."""

    def __init__(self, op_name, inputs, attrs):
        self.op, self.attrs = of.get_op(op_name), attrs
        self.op_def = self.op.op_def
        self.arrays, self.slots = [], []
        for arg, given in zip(self.op_def.inputs, inputs, strict=True):
            start, is_list = len(self.arrays), self.op_def.is_list(arg)
            dtype = None if arg.type_attr else arg.type
            self.arrays += [_to_array(item, dtype) for item in (given if is_list else [given])]
            self.slots.append(slice(start, len(self.arrays)) if is_list else start)

    def ours(self, inputs):
        return _flatten(self.op(*self.grouped(inputs), **self.attrs))

    def theirs(self, inputs):
        raw_op = getattr(tf.raw_ops, self.op_def.name)
        keywords = inspect.signature(raw_op).parameters  # not always the names in the OpDef
        by_keyword = dict(zip(keywords, self.grouped(inputs), strict=False))
        attrs = {name.replace("squeeze_dims", "axis"): value for name, value in self.attrs.items()}
        return _flatten(raw_op(**by_keyword, **attrs))

    def grouped(self, inputs):
        inputs = list(inputs)
        return [inputs[slot] for slot in self.slots]

    def graph_inputs(self, knowledge, constant=of.constant, placeholder=of.placeholder):
        return [
            constant(array) if known is CONSTANT else placeholder(_dtype(array).name, shape=known)
            for array, known in zip(self.arrays, knowledge, strict=True)
        ]

    def run_in_graph(self):
        """The outputs when nothing is known of the inputs before they are fed."""
        with of.Graph() as graph:
            inputs = self.graph_inputs([None] * len(self.arrays))
            self.op(*self.grouped(inputs), name="tested", **self.attrs)
            outputs = self.ours(inputs)
        feeds = dict(zip(inputs, self.arrays, strict=True))
        return of.Session(graph).run(outputs, feeds, targets=[] if outputs else ["tested"])

    def knowing(self, shape_rule):
        """Constants for what look like axes, sizes and indices, and `shape_rule` for the rest."""
        return [
            CONSTANT if _dtype(array).kind == "int" and index > 0 else shape_rule(array.shape)
            for index, array in enumerate(self.arrays)
        ]


def _compare_shapes(call, true_shapes):
    """Our inferred shapes must be right, and must say all that TensorFlow's do."""
    for knowledge in _states_of_knowledge(call):
        with of.Graph():
            ours = [of.shape_of(output) for output in call.ours(call.graph_inputs(knowledge))]
        with tf.Graph().as_default():
            inputs = call.graph_inputs(knowledge, tf.constant, tf.compat.v1.placeholder)
            try:
                theirs = [_static_shape(output) for output in call.theirs(inputs)]
            except ValueError:
                if call.op_def.name not in FUSSY_SHAPES:
                    raise
                theirs = [of.Shape(None)] * len(ours)
        for our, their, true in zip(ours, theirs, true_shapes, strict=True):
            context = f"{call.op_def.name} on {knowledge} infers {our}"
            assert our.is_compatible_with(true), f"{context}, but gives {true}"
            if their.is_compatible_with(true):
                assert our.merge(their) == our, f"{context}, but TensorFlow infers {their}"


def _states_of_knowledge(call):
    rng = np.random.default_rng(0)

    def some_sizes(shape):
        return [size if rng.random() < 0.5 else None for size in shape]

    rules = (list, some_sizes, _rank_only, lambda shape: None)
    states = [[CONSTANT] * len(call.arrays)]
    states += [[rule(array.shape) for array in call.arrays] for rule in rules]
    states += [call.knowing(rule) for rule in rules]
    mixed = (*rules, lambda shape: CONSTANT)
    states += [[rng.choice(mixed)(array.shape) for array in call.arrays] for _ in range(3)]
    return {repr(state): state for state in states}.values()


def _compare_gradients(call, outputs, tolerance):
    """Pull random weights back through each float output, with sizes known and unknown."""
    rng = np.random.default_rng(0)
    sources = [index for index, array in enumerate(call.arrays) if _dtype(array).kind == "float"]
    targets = [index for index, array in enumerate(outputs) if _dtype(array).kind == "float"]
    # The other outputs of a batch norm are statistics, which TensorFlow holds constant.
    targets = targets[:1] if call.op_def.name.startswith("FusedBatchNorm") else targets
    weights = {i: random_array(rng, outputs[i].shape, outputs[i].dtype) for i in targets}
    if not (sources and targets):
        return
    expected = _expected_gradients(call, sources, weights)
    for knowledge in (call.knowing(list), [_rank_only(array.shape) for array in call.arrays]):
        found = _our_gradients(call, knowledge, sources, weights)
        for source, ours, theirs in zip(sources, found, expected, strict=True):
            label = f"{call.op_def.name} on {knowledge}, gradient of input {source}"
            assert_same(ours, theirs, tolerance, label)


def _expected_gradients(call, sources, weights):
    name, theirs = call.op_def.name, _their_gradients(call, sources, weights)
    is_lacking = any(gradient is None for gradient in theirs)
    assert is_lacking == (name in ZERO_GRADIENTS | LINEAR), (
        f"TensorFlow {'lacks a' if is_lacking else 'now has every'} gradient of {name}"
    )
    if name in LINEAR:
        return [_linear_gradient(call, sources, source, weights) for source in sources]
    return [
        np.zeros_like(call.arrays[source]) if gradient is None else gradient
        for source, gradient in zip(sources, theirs, strict=True)
    ]


def _their_gradients(call, sources, weights):
    """None for each that TensorFlow lacks."""
    inputs = list(map(tf.constant, call.arrays))
    watched = [inputs[index] for index in sources]
    with tf.GradientTape() as tape:
        tape.watch(watched)
        outputs = call.theirs(inputs)
        weighted = [outputs[index] * weight for index, weight in weights.items()]
    try:
        found = tape.gradient(weighted, watched)
    except LookupError:  # nothing is registered for the op
        return [None] * len(sources)
    return [None if dx is None else tf.convert_to_tensor(dx).numpy() for dx in found]


def _linear_gradient(call, sources, source, weights):
    """Each element is the weighted sum of what TensorFlow gives for a 1 there, and 0 elsewhere."""
    gradient = np.empty_like(call.arrays[source])
    for element in np.ndindex(gradient.shape):
        inputs = [np.zeros_like(x) if i in sources else x for i, x in enumerate(call.arrays)]
        inputs[source][element] = 1
        outputs = call.theirs(map(tf.constant, inputs))
        gradient[element] = sum(
            np.sum(outputs[index].numpy() * weight.astype(np.float64))
            for index, weight in weights.items()
        )
    return gradient


def _check_gradients_numerically(call):
    """`check_op` holds them to finite differences of our kernel, which agrees with TensorFlow's."""
    keywords = inspect.signature(call.op).parameters
    sample = dict(zip(keywords, call.grouped(call.arrays), strict=False)) | call.attrs
    report = of.check_op(call.op, samples=[sample])
    assert not [note for note in report.notes if "gradient" in note]


def _our_gradients(call, knowledge, sources, weights):
    with of.Graph() as graph:
        inputs = call.graph_inputs(knowledge)
        outputs = call.ours(inputs)
        ys, xs = [outputs[index] for index in weights], [inputs[index] for index in sources]
        found = of.gradients(ys, xs, list(weights.values()))
    is_fed = [known is not CONSTANT for known in knowledge]
    feeds = dict(itertools.compress(zip(inputs, call.arrays, strict=True), is_fed))
    return of.Session(graph).run(found, feeds)


def _to_array(value, declared_dtype):
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, _string_dtype(value))
    return of.Tensor(value, declared_dtype).data


def _string_dtype(value):
    is_text = isinstance(value, bytes | str) or np.asarray(value).dtype.kind in "SU"
    return object if is_text else None


def _dtype(array):
    return of.as_dtype(array.dtype)


def _rank_only(shape):
    return [None] * len(shape)


def _static_shape(tensor):
    return of.Shape(None if tensor.shape.rank is None else tensor.shape.as_list())


def _flatten(result):
    if isinstance(result, tuple | list):
        return [output for item in result for output in _flatten(item)]
    return [result] if hasattr(result, "dtype") else []
