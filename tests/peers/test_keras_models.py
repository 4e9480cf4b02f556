"""Frozen Keras models give TensorFlow's results."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from keras_models import freeze, frozen_model, photos


@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50", "EfficientNetB0"])
def test_logits_match(name, tmp_path):
    images = photos()
    frozen = frozen_model(name, images)
    (expected,) = (output.numpy() for output in frozen(tf.constant(images)))
    path = tmp_path / "model.pb"
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())

    session = of.Session(of.load_graph(path))
    logits = session.run(frozen.outputs[0].name, {frozen.inputs[0].name: images})

    assert expected.std(axis=1).min() > 0.1, "the classes must differ"
    assert (expected[0] - expected[1]).std() > 0.05, "the images must differ"
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: keras.layers.LSTM(3),
        lambda: keras.layers.GRU(3, return_sequences=True),
        lambda: keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True)),
    ],
    ids=["LSTM", "GRU", "Bidirectional"],
)
def test_recurrent_layers_match(layer, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([None, 4]), layer()])
    frozen = freeze(model, [None, None, 4])
    (tmp_path / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    assert "NextIteration" in {op.type for op in frozen.graph.get_operations()}
    of.save_graph(of.load_graph(tmp_path / "model.pb"), tmp_path / "again.pb")

    for name, shape in ("model.pb", (2, 6, 4)), ("again.pb", (3, 1, 4)):
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        session = of.Session(of.load_graph(tmp_path / name))
        found = session.run(frozen.outputs[0].name, {frozen.inputs[0].name: x})
        np.testing.assert_allclose(found, model(x), rtol=0, atol=1e-5)
