"""Frozen Keras models give TensorFlow's logits."""

import numpy as np
import pytest
import tensorflow as tf

import opforge as of
from keras_models import frozen_model, photos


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
