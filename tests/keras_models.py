"""Keras models, frozen into GraphDefs."""

import keras
import numpy as np
import skimage.data
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def photos():
    resized = [
        tf.image.resize(x, [224, 224]) for x in (skimage.data.chelsea(), skimage.data.coffee())
    ]
    return np.stack(resized)


def calibrated_model(name, images):
    """A model with random weights, whose batch norms are fitted to `images`.

    Otherwise the signal dies out with depth, and every image gets the same logits.
    """
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.5, 1.5, layer.gamma.shape))
            layer.beta.assign(rng.uniform(-0.5, 0.5, layer.beta.shape))
    model(images, training=True)
    return model


def frozen_model(name, images):
    return freeze(calibrated_model(name, images), [None, 224, 224, 3])


def freeze(model, shape):
    function = tf.function(lambda images: model(images, training=False), autograph=False)
    return convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec(shape)))
