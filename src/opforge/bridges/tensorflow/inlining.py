"""Runs a kernel on TensorFlow's own tensors, and has a graph check the sizes that it lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from opforge.binding.binder import Binding
from opforge.binding.matching import sized_axes
from opforge.bridges.routes import Route
from opforge.bridges.tensorflow.tensors import dims_of
from opforge.core.op import Op
from opforge.defs.patterns import BATCH, OPERATORS, Arithmetic, Dim

_OPERATORS = {**OPERATORS, "min": tf.minimum, "max": tf.maximum}


def run(route: Route, inputs: Sequence[Any]) -> list[Any]:
    if tf.executing_eagerly():
        return route.run(inputs)
    call = route.call
    shapes = call.output_shapes(list(map(dims_of, inputs)))
    with tf.name_scope(scope_name(call.op)):
        outputs = route.run(_checked(call.binding, inputs), shapes)
        return [_ensured(y, shape.dims) for y, shape in zip(outputs, shapes, strict=True)]


def scope_name(op: Op) -> str:
    return op.name.replace(">", "_").lstrip("_")


def _checked(binding: Binding, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, held to their patterns. A kernel could broadcast a size that does not fit."""
    inputs, axes = list(inputs), []
    for position, (_, arg) in enumerate(binding.inputs.slots):
        if arg.pattern is not None and BATCH not in arg.pattern:
            inputs[position] = _ensured(inputs[position], [None] * len(arg.pattern))
        axes += [(dim, position, axis) for dim, axis in sized_axes(arg.pattern)]
    known = [inputs[i].shape[axis] for _, i, axis in axes]
    if None not in known:
        return inputs
    sizes = {name: value for name, value in binding.attrs.items() if type(value) is int}
    # Numbers define the names where they can, and calculations wait for all the names.
    ordered = sorted(
        zip(axes, known, strict=True), key=lambda x: (type(x[0][0]) is not str, x[1] is None)
    )
    for (dim, position, axis), size in ordered:
        x = inputs[position]
        if isinstance(dim, str) and dim not in sizes:
            sizes[dim] = tf.shape(x)[axis] if size is None else size
        elif type(wanted := _evaluate(dim, sizes)) is not int or size is None:
            inputs[position] = _with_size(x, axis, wanted, binding.inputs.names[position], dim)
    return inputs


def _with_size(tensor: Any, axis: int, size: Any, name: str, dim: Dim) -> Any:
    """XLA ignores the assertion, and TensorFlow's own optimiser removes the split into one part."""
    with tf.name_scope("size_must_fit_pattern"):
        message = f"axis {axis} of input {name} must have the size {dim}"
        with tf.control_dependencies(
            [tf.debugging.assert_equal(tf.shape(tensor)[axis], size, message)]
        ):
            (checked,) = tf.split(tensor, tf.stack([size]), axis, 1)
    checked.set_shape(tensor.shape)
    return checked


def _evaluate(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    if not isinstance(dim, Arithmetic):
        return sizes[dim] if isinstance(dim, str) else dim
    operands = _evaluate(dim.left, sizes), _evaluate(dim.right, sizes)
    return (_OPERATORS if any(map(tf.is_tensor, operands)) else OPERATORS)[dim.symbol](*operands)


def _ensured(tensor: Any, dims: Any) -> Any:
    return (
        tensor
        if tensor.shape.is_subtype_of(tf.TensorShape(dims))
        else tf.ensure_shape(tensor, dims)
    )
