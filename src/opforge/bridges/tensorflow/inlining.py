"""Runs a kernel on TensorFlow's own tensors, and has a graph check the sizes that it lacks."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from opforge.binding.binder import Binding
from opforge.binding.matching import sized_axes
from opforge.bridges.batching import batch_axes
from opforge.bridges.routes import Route
from opforge.bridges.tensorflow import private
from opforge.bridges.tensorflow.library import library_of
from opforge.bridges.tensorflow.tensors import dims_of
from opforge.core.call import BoundCall
from opforge.core.op import Op
from opforge.defs.arg_def import ArgDef
from opforge.defs.layout import Layout
from opforge.defs.patterns import OPERATORS, Arithmetic, Dim, names_in
from opforge.dispatch.selection import DEPLOYING
from opforge.errors import DispatchError
from opforge.plugins import is_standard

_OPERATORS = {**OPERATORS, "min": tf.minimum, "max": tf.maximum}

follows_xla = ContextVar("follows_xla", default=False)
"""Whether a gradient is being traced for a function that XLA compiles, after that function."""


def route_of(call: BoundCall, inputs: Sequence[Any]) -> Route:
    route = Route.of(call, library_of(inputs), is_tracing=True)
    if tf.executing_eagerly():
        return route
    if route.kernel and route.kernel.is_compiled and is_for_xla():
        route = _for_xla(route)
    return route.with_dynamic_sizes() if route.obstacle or _lack_sizes(inputs) else route


def is_for_xla() -> bool:
    return follows_xla.get() or private.xla_context() is not None


def _for_xla(route: Route) -> Route:
    if traced := route.without_compiled():
        return traced
    error = DispatchError(
        f"has only {route.kernel}, which is compiled, and XLA takes no such op from TensorFlow. "
        f"Pass jit_compile=False, or {DEPLOYING}"
    )
    raise private.past_autograph(error.blame(route.call.op.name))


def run(route: Route, inputs: Sequence[Any]) -> list[Any]:
    if tf.executing_eagerly():
        return route.run(inputs)
    assert route.kernel
    call, binding = route.call, route.call.binding
    shapes, sizes = call.output_shapes(list(map(dims_of, inputs))), _Sizes(binding)
    with tf.name_scope(scope_name(call.op)):
        inputs = sizes.fitted("input", binding.inputs, inputs)
        outputs = route.run(inputs, shapes)
        outputs = [_ensured(y, shape.dims) for y, shape in zip(outputs, shapes, strict=True)]
        if is_standard(route.kernel.origin):  # these are tested with unknown sizes
            return outputs
        return sizes.fitted("output", binding.outputs, outputs, batch_of=inputs)


def _lack_sizes(inputs: Sequence[Any]) -> bool:
    return any(tf.is_tensor(x) and not x.shape.is_fully_defined() for x in inputs)


def scope_name(op: Op) -> str:
    return op.name.replace(">", "_").lstrip("_")


class _Sizes:
    """What a call's patterns name: an int, or a scalar where only the running graph knows it."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._named = {name: x for name, x in binding.attrs.items() if type(x) is int}

    def fitted(
        self, role: str, layout: Layout, tensors: Sequence[Any], batch_of: Sequence[Any] = ()
    ) -> list[Any]:
        """The tensors, held to their patterns. A size that does not fit might broadcast."""
        tensors, axes = list(tensors), []
        for position, (_, arg) in enumerate(layout.slots):
            if arg.pattern is not None and not arg.has_batch:
                tensors[position] = _ensured(tensors[position], [None] * len(arg.pattern))
            axes += [(position, axis, dim) for dim, axis in sized_axes(arg.pattern)]
        # Numbers define the names where they can, and calculations wait for all the names.
        axes.sort(key=lambda x: (type(x[2]) is not str, tensors[x[0]].shape[x[1]] is None))
        for position, axis, dim in axes:
            x, subject = tensors[position], f"{role} {layout.names[position]}"
            if isinstance(dim, str) and dim not in self._named:
                self._named[dim] = _size(x, axis)
            elif self._named.keys() >= set(names_in(dim)):  # or an absent input would give one
                tensors[position] = _with_size(x, axis, _evaluate(dim, self._named), subject, dim)
        for position, (name, arg) in enumerate(layout.slots if batch_of else ()):
            if arg.has_batch:
                tensors[position] = self._with_batch(tensors[position], arg, name, batch_of)
        return tensors

    def _with_batch(self, tensor: Any, arg: ArgDef, name: str, inputs: Sequence[Any]) -> Any:
        pairs = zip(inputs, self._binding.inputs.slots, strict=True)
        batched = [(x, given) for x, (_, given) in pairs if given.has_batch]
        if any(x.shape.rank is None for x in (tensor, *(x for x, _ in batched))):
            return tensor
        for back, axis in enumerate(reversed(batch_axes(arg, tensor.shape.rank)), 1):
            rows = [(x, batch_axes(given, x.shape.rank)) for x, given in batched]
            sizes = [_size(x, batch[-back]) for x, batch in rows if len(batch) >= back]
            known = [size for size in sizes if type(size) is int and size != 1]
            wanted = known[0] if known else functools.reduce(_broadcast, sizes)
            tensor = _with_size(tensor, axis, wanted, f"output {name}", "that the inputs have")
        return tensor


def _size(tensor: Any, axis: int) -> Any:
    return tf.shape(tensor)[axis] if tensor.shape[axis] is None else tensor.shape[axis]


def _broadcast(a: Any, b: Any) -> Any:
    if type(a) is int or type(b) is int:  # and so 1
        return b if type(a) is int else a
    return tf.where(tf.equal(a, 1), b, a)


def _with_size(tensor: Any, axis: int, size: Any, subject: str, dim: Dim) -> Any:
    """XLA ignores the assertion, and TensorFlow's own optimiser removes the split into one part."""
    if type(size) is int and tensor.shape[axis] is not None:
        return tensor  # it was checked while tracing
    with tf.name_scope("size_must_fit_pattern"):
        message = f"axis {axis} of {subject} must have the size {dim}"
        with tf.control_dependencies([tf.Assert(tf.equal(_size(tensor, axis), size), [message])]):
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
