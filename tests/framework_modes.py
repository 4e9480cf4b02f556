"""Runs a function of tensors in a framework, eagerly or compiled, from and to ndarrays."""

import jax
import ml_dtypes
import numpy as np
import tensorflow as tf
import torch

from opforge.bridges import to_jax, to_tensorflow, to_torch
from opforge.support import trees


class Mode:
    def __init__(self, compiler=None):
        self.is_compiled, self.compile = bool(compiler), compiler or (lambda function: function)

    def run(self, function, *arrays):
        results = self.compile(function)(*map(self.tensor, arrays))
        assert all(isinstance(leaf, self.tensor_type) for leaf in trees.leaves(results))
        return trees.map_leaves(self.array, results)

    def gradients(self, function, *arrays):
        """Of the sum of the result, by each array."""
        return [self.array(x) for x in self.differentiate(function, list(map(self.tensor, arrays)))]

    def array(self, tensor):
        return np.asarray(tensor)


class Torch(Mode):
    tensor_type, native = torch.Tensor, staticmethod(to_torch)

    def tensor(self, array):
        if array.dtype == ml_dtypes.bfloat16:
            return torch.tensor(array.astype(np.float32)).bfloat16()
        return torch.tensor(array)

    def array(self, tensor):
        if tensor.dtype == torch.bfloat16:
            return tensor.detach().float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.detach().numpy()

    def differentiate(self, function, tensors):
        tensors = [x.requires_grad_() for x in tensors]
        return torch.autograd.grad(self.compile(function)(*tensors).sum(), tensors)

    def second_derivative(self, function, array):
        """The gradient of the sum of the squared gradient."""

        def first(x):
            return (torch.func.grad(lambda x: function(x).sum())(x) ** 2).sum()

        return self.run(torch.func.grad(first), array)


class Jax(Mode):
    tensor_type, native = jax.Array, staticmethod(to_jax)
    tensor = staticmethod(jax.numpy.asarray)

    def differentiate(self, function, tensors):
        return self.compile(jax.grad(lambda xs: function(*xs).sum()))(tensors)

    def second_derivative(self, function, array):
        first = jax.grad(lambda x: function(x).sum())
        return self.run(jax.grad(lambda x: (first(x) ** 2).sum()), array)


class TensorFlow(Mode):
    tensor_type, native = tf.Tensor, staticmethod(to_tensorflow)
    tensor = staticmethod(tf.constant)

    def array(self, tensor):
        return np.asarray(tensor.numpy())  # `asarray` alone fails on a scalar of bfloat16

    def differentiate(self, function, tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = self.compile(function)(*tensors)
        return tape.gradient(result, tensors)

    def second_derivative(self, function, array):
        def second(x):
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = function(x)
                first = inner.gradient(y, x) ** 2
            return outer.gradient(first, x)

        return self.run(second, array)


def torch_compile(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


MODES = {
    "torch": Torch(),
    "torch.compile": Torch(torch_compile),
    "jax": Jax(),
    "jax.jit": Jax(jax.jit),
    "tensorflow": TensorFlow(),
    "tf.function": TensorFlow(tf.function),
}
