"""Tests of ops in Keras, which peers/bridges/test_keras.py runs on each back end."""

import copy
import json
import pickle

import keras
import numpy as np
import pytest
from keras.layers import Activation, Dense, Lambda

import opforge as of
from declaring import declare, raises, run_module
from opforge.core.registry import DEFAULT

BACKEND = keras.backend.backend()
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)
SPECS = {"inputs": ["x: T[...]"], "outputs": ["y: T[...]"]}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Keras's, about NumPy


def times(factor=2, library="numpy", types="half, bfloat16, float", **where):
    op = declare(attrs=[f"T: {{{types}}}", "shift: int = 0"], **SPECS, **{"name": "Times"} | where)
    op.kernel(lambda x, *, shift: x * factor + shift, library=library)
    if library != "array_api":
        op.gradient_kernel(lambda ctx, dy: dy * factor, library=library)
    return op


def model_of(*steps, shape=(None, 4)):
    x = inputs = keras.Input(shape)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


def run(model, x=X):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, model(x))


def from_json(model, **options):
    return keras.models.model_from_json(model.to_json(), **options)


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


class Weighted(keras.Layer):
    def __init__(self, multiply):
        super().__init__()
        self.multiply = multiply

    def build(self, shape):
        self.w = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return self.multiply(x, self.w)


def trained(double, multiply):
    dense = Dense(4, activation=double, kernel_initializer="identity")
    model = model_of(dense, Weighted(multiply), Activation(double), Lambda(double), double)
    assert model.output.shape == (None, None, 4)
    model.compile(keras.optimizers.SGD(0.002), "mse")
    model.fit(X, -X, epochs=2, shuffle=False, verbose=0)
    return [*model.get_weights(), model.predict(X, verbose=0).astype(np.float32)]


@pytest.mark.parametrize(
    ("policy", "library", "types"),
    [
        ("float32", "numpy", "float"),
        ("mixed_bfloat16", "numpy", "bfloat16, float"),
        ("mixed_bfloat16", "array_api", "float"),
        ("mixed_float16", BACKEND, "float"),
    ],
    indirect=["policy"],
)
def test_a_model_fits_and_predicts_as_with_built_in_functions(policy, library, types):
    inputs = ["x: T[..., d]", "w: T[d]"]
    scale = declare(attrs=[f"T: {{{types}}}"], inputs=inputs, outputs=["y: T[..., d]"])
    scale.kernel(lambda x, w: x * w, library=library)
    if library != "array_api":
        scale.gradient_kernel(
            lambda ctx, dy: (dy * ctx.inputs[1], sum_rows(dy * ctx.inputs[0])), library=library
        )

    def sum_rows(x):
        return x.sum((0, 1)) if library == "numpy" else keras.ops.sum(x, (0, 1))

    found = trained(times(2, library, types), scale)
    expected = trained(lambda x: x * 2, keras.ops.multiply)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5 if policy == "float32" else 0.02 * abs(b).max())


def test_only_a_mixed_layer_widens_its_input():
    op, x = times(types="float"), keras.ops.ones(2, "bfloat16")
    assert keras.ops.dtype(Activation(op, dtype="mixed_bfloat16")(x)) == "bfloat16"
    for function in op, Activation(op, dtype="bfloat16"):
        with raises(of.ValidationError, "Times", "bfloat16"):
            function(x)


def test_a_widened_op_serves_as_the_activation_of_a_recurrent_cell():
    x = np.ones((1, 2, 3), "float32")
    ours, theirs = (
        keras.layers.SimpleRNN(2, f, False, "ones", "identity", dtype="mixed_bfloat16")(x)
        for f in (times(2, types="float"), lambda x: x * 2)
    )
    assert (ours.dtype, keras.ops.all(ours == theirs)) == (theirs.dtype, True)


def saved(model, path):
    model.save(path)
    return keras.saving.load_model(path)


@pytest.mark.parametrize(
    "copied",
    [
        lambda model, folder: saved(model, folder / "model.keras"),
        lambda model, folder: keras.models.clone_model(model),
        lambda model, folder: keras.Model.from_config(model.get_config()),
        lambda model, folder: from_json(model),
        lambda model, folder: pickle.loads(pickle.dumps(model)),
        lambda model, folder: copy.deepcopy(model),
    ],
    ids=["file", "clone", "config", "json", "pickle", "deepcopy"],
)
def test_a_copy_of_a_model_runs_the_same_ops(copied, tmp_path):
    shared, private, namesake = times(2, name="Ns>Times", registry=DEFAULT), times(3), times(5)
    shared.kernel(lambda x: -x, label="negative")
    model = model_of(
        Dense(4, activation=shared, kernel_initializer="identity"),
        Activation(of.ops.relu),
        Activation(private),
        Lambda(namesake, arguments={"shift": 1}),
        Lambda(shared.using("negative")),
        lambda x: private(x, shift=2),
    )
    expected = -(np.maximum(X * 2, 0) * 15 + 1) * 3 + 2
    np.testing.assert_allclose(run(copied(model, tmp_path)), expected, rtol=1e-6)


def test_the_legacy_format_holds_an_op_too(tmp_path):
    model = model_of(Activation(times(3)), Lambda(of.ops.relu))
    np.testing.assert_allclose(run(saved(model, tmp_path / "model.h5")), np.maximum(X * 3, 0))


def test_a_model_is_cloned_after_the_custom_objects_were_cleared():
    keras.saving.get_custom_objects().clear()
    np.testing.assert_allclose(run(keras.models.clone_model(model_of(Lambda(times(3))))), X * 3)


DECLARATION = """
op = of.register_op("Lone", registry=registry, replace=True)
op.input("x: float[...]").output("y: float[...]").kernel(lambda x: x * factor)
"""


def lone(module, factor=2, registry=None, source=DECLARATION):
    return run_module(module, source, factor=factor, registry=registry)["op"]


def test_a_file_gets_the_new_declaration_and_a_clone_keeps_the_old():
    model = model_of(Activation(lone("ours", 2)))
    text = model.to_json()
    lone("ours", 3)
    np.testing.assert_allclose(run(keras.models.model_from_json(text)), X * 3)
    np.testing.assert_allclose(run(keras.models.clone_model(model)), X * 2)


@pytest.mark.parametrize(
    ("module", "is_private", "source", "phrase"),
    [
        ("ours", False, DECLARATION.replace("Lone", "Other"), "'ours' declared it"),
        ("theirs", False, DECLARATION, "'ours' declared it"),
        ("ours", True, DECLARATION, "in the default registry"),
        ("ours", False, DECLARATION.replace(".output", ".input('w: float').output"), "['x', 'w']"),
    ],
    ids=["absent", "another module's", "another registry's", "other inputs"],
)
def test_another_op_is_loaded_only_if_it_is_passed(module, is_private, source, phrase):
    op = lone("ours")
    text = model_of(Activation(op)).to_json()
    DEFAULT._withdraw(op)
    source = source.replace(".kernel(lambda x: x * factor)", "")
    other = lone(module, registry=of.Registry() if is_private else None, source=source)
    with raises(Exception, "op 'Lone' is not here", phrase, "custom_objects={'Lone': op}"):
        keras.models.model_from_json(text)
    assert keras.models.model_from_json(text, {"Lone": other}).layers[1].activation is other


def test_one_of_two_namesakes_is_not_guessed():
    first = lone("twice", registry=of.Registry())
    config = keras.saving.serialize_keras_object(first)
    second = lone("twice", registry=of.Registry())
    with raises(of.FormatError, "'Lone'", "could be the op at twice.py:2, twice.py:2"):
        keras.saving.deserialize_keras_object(config)
    config = keras.saving.serialize_keras_object(second)
    config["config"]["op"]["token"] = "of another process"
    with raises(of.FormatError, "'Lone'", "had a namesake"):
        keras.saving.deserialize_keras_object(config)


def test_a_users_op_and_a_standard_one_never_stand_in_for_each_other():
    standard, users = of.ops.relu, times(3, name="Relu", registry=DEFAULT)
    model = model_of(Activation(standard), Activation(users))
    loaded = from_json(model, custom_objects={"Relu": users})
    assert [layer.activation for layer in loaded.layers[1:]] == [standard, users]
    text = model.to_json()
    DEFAULT._withdraw(users)
    with raises(Exception, "op 'Relu' is not here"):
        keras.models.model_from_json(text)


def test_the_stored_form_of_an_op():
    op = lone("ours")
    reference = {"name": "Lone", "module": "ours", "in_default_registry": True}
    reference |= {"inputs": ["x"], "outputs": ["y"], "token": None}
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(op.using("fast"))))
    assert config["config"] == {"op": reference, "label": "fast"}
    assert config["registered_name"] == "opforge>Variant"


def test_a_keras_tensor_goes_through_any_kind_of_call():
    op = declare(
        attrs=["N: int >= 1", "scale: float", "kind: type = float"],
        inputs=["xs: N * float[b, t, d]", "bias: float[d]?", "shift: float[]"],
        outputs=["total: float[b, t, d]", "pair: kind[b, t, 2 * d]"],
    ).residual("unseen: float[]")

    @op.kernel
    def kernel(xs, bias, shift, *, scale, kind):
        return sum(xs) * scale + shift, np.concatenate(xs, -1).astype(kind.numpy), shift

    x = keras.Input((None, 4))
    total, pair = op([x, x], None, 1.0, scale=0.5, kind="int32", name="ours")
    assert (total.shape, pair.shape, pair.dtype) == ((None, None, 4), (None, None, 8), "int32")
    rows = of.ops.sum(total, [-1])
    assert rows.shape == (None, None)
    model = from_json(keras.Model(x, [rows, pair]))
    assert model.operations[1].name == "ours"
    found = run(model)
    np.testing.assert_allclose(found[0], (X + 1).sum(-1), rtol=1e-6)
    np.testing.assert_array_equal(found[1], np.concatenate([X, X], -1).astype(np.int32))


def test_a_bad_call_on_a_keras_tensor_fails_at_once():
    x = keras.Input([4])
    with raises(of.ValidationError, "My", "[?, 4]"):
        declare(inputs=["x: float[n, 3]"], outputs=["y: float[n]"])(x)
    with raises(of.ValidationError, "My", "needs a rank", "output y"):
        declare(inputs=["x: float"], outputs=["y: float"])(x)
    with raises(of.ValidationError, "My", "no outputs"):
        declare(inputs=["x: float"])(x)
    with raises(of.ValidationError, "Times", "real tensors"):
        times().explain(x)
