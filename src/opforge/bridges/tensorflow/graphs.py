"""A call in a graph: one node, which finds the call and its gradient by its token.

That node calls the kernel back, is a native op, or passes on what other nodes have computed.
TensorFlow copies nodes, to vectorise a function or to differentiate a loop, and a copy keeps only
the attrs. So all that there is to know about the call hangs on those.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf
from attrs import field, frozen

from opforge.bridges.batching import fold, maps_in_one_call
from opforge.bridges.handler import needs_python, refuse_tickets
from opforge.bridges.routes import Route
from opforge.bridges.tensorflow import gradients, inlining, native, private, tensors
from opforge.core import linear
from opforge.core.call import BoundCall
from opforge.core.op import Op, register_op
from opforge.core.registry import Registry
from opforge.data.arrays import Array
from opforge.data.libraries import Library
from opforge.data.shapes import Shape
from opforge.errors import DispatchError, OpForgeError
from opforge.support.scope import contained


@frozen(eq=False)
class _Callback:
    call: BoundCall
    needs: Sequence[bool]
    caller: Library
    is_for_xla: bool = field(factory=inlining.is_for_xla)

    def __call__(self, *values: Any) -> list[Array]:
        return tensors.run_kernel(self.call, values, self.caller)


def add_call(call: BoundCall, inputs: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    """The outputs. A tape sees one call, and not the nodes that make it up."""
    shapes = call.output_shapes(list(map(tensors.dims_of, inputs)))
    route = inlining.route_of(call, inputs)
    callback = _Callback(call, needs, route.caller)
    with private.stop_recording():
        if results := route.trace(inlining.run, route, inputs):
            outputs = _pass_on(callback, inputs, results)
        elif route.is_native and route.demand.deployable:
            results = _call_natively(callback, route, inputs, shapes)
            outputs = _pass_on(callback, inputs, list(map(tf.stop_gradient, results)))
        elif _can_link(route, inputs):
            outputs = _call_in_this_process(callback, route, inputs, shapes)
        else:
            outputs = _call_back(callback, inputs, shapes)
    gradients.record(call, inputs, outputs, needs)
    return outputs


def _can_link(route: Route, inputs: Sequence[Any]) -> bool:
    try:
        return route.can_link([x.shape.rank for x in inputs])
    except OpForgeError as error:
        raise private.past_autograph(error) from None


def _call_back(callback: _Callback, inputs: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
    call, graph = callback.call, tf.compat.v1.get_default_graph()
    name = call.op.name
    call.require_kernel(callback.caller)
    if call.op.parent:
        refuse_tickets(call.op, "a TensorFlow graph")
    _forbid_saving(_unsaveable(name))

    # Where TensorFlow does not find the token, it shows it. XLA shows the node's name.
    remark = f"{name}'s Python kernel, which runs only where it was traced; see of.deployable()"
    private.add_callback(graph, token := f"{uuid.uuid4().hex} ({remark})", callback)
    node_name = f"{inlining.scope_name(call.op)}_needs_Python_outside_of.deployable"
    kind = "PyFunc" if call.has_effects else "PyFuncStateless"
    overrides = {kind: _gradient_type(name, False)} if any(callback.needs) else {}
    with private.on_host(), graph.gradient_override_map(overrides):
        add = getattr(tf.raw_ops, kind)
        results = add(input=inputs, token=token, Tout=tensors.output_types(call), name=node_name)
    return _with_shapes(results, shapes)


def _call_in_this_process(
    callback: _Callback, route: Route, inputs: Sequence[Any], shapes: Sequence[Shape]
) -> list[Any]:
    name = callback.call.op.name
    _forbid_saving(
        DispatchError(
            "cannot be saved: its compiled kernel is an op that only this process knows. Trace and "
            "save the model inside `with of.deployable():`, and serve it with the library from "
            "`opforge build --for tensorflow`"
        ).blame(name)
    )
    gradient = _gradient_type(name, False) if any(callback.needs) else ""
    with private.on_host():
        return _call_natively(callback, route, inputs, shapes, gradient)


def _call_natively(
    callback: _Callback,
    route: Route,
    inputs: Sequence[Any],
    shapes: Sequence[Shape],
    gradient: str = "",
) -> list[Any]:
    graph = tf.compat.v1.get_default_graph()
    try:
        type_, attrs = native.node_for(route, [x.shape.rank for x in inputs])
    except OpForgeError as error:
        raise private.past_autograph(error) from None
    types, name = tensors.output_types(route.call), inlining.scope_name(route.call.op)
    with graph.gradient_override_map({type_: gradient} if gradient else {}):
        node = graph.create_op(type_, list(inputs), types, name=name, attrs=attrs)
    private.add_callback(graph, token := uuid.uuid4().hex, callback)
    private.set_token(node, token)
    return _with_shapes(node.outputs, shapes)


def _forbid_saving(error: OpForgeError) -> None:
    if private.is_saving():
        raise private.past_autograph(error)
    private.forbid_saving(tf.compat.v1.get_default_graph(), str(error))


def _with_shapes(results: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
    outputs = [tf.ensure_shape(results[i], shape.dims) for i, shape in enumerate(shapes)]
    for i, output in enumerate(outputs):
        private.set_vectoriser(results[i].op, _vectorise)
        # A map keeps static shapes by itself, and its own rule for this node fails in forward mode.
        private.set_vectoriser(output.op, lambda node, inputs, axes: inputs)
    return outputs


def _pass_on(callback: _Callback, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Through a node whose gradient is the op's, and goes around the kernel's own nodes."""
    call, graph = callback.call, tf.compat.v1.get_default_graph()
    if not any(callback.needs):
        return list(map(tf.stop_gradient, results))
    if private.is_saving():
        return _with_saved_gradient(callback, inputs, results)
    with graph.gradient_override_map({"IdentityN": _gradient_type(call.op.name, True)}):
        passed = tf.identity_n([*results, *inputs])
    private.add_callback(graph, token := uuid.uuid4().hex, callback)
    private.set_token(passed[0].op, token)
    private.set_vectoriser(passed[0].op, _vectorise_passing)
    return list(passed[: len(results)])


def _with_saved_gradient(
    callback: _Callback, inputs: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    """A SavedModel stores the gradient of `tf.custom_gradient`, if that needs no Python."""
    call = callback.call

    def gradient(*seeds: Any) -> list[Any]:
        try:
            return gradients.of_inputs(call, inputs, outputs, seeds, callback.needs)
        except OpForgeError:
            return _unsaved_gradient(call.op.name, inputs)

    outputs = list(tf.custom_gradient(lambda *_: (list(results), gradient))(*inputs))
    return outputs


def _unsaved_gradient(name: str, like: Sequence[Any]) -> list[Any]:
    """It fails only if it is run, so that the model can still be saved and served."""
    failure = tf.debugging.Assert(
        False, [f"the gradient of {name} needs Python, and was not saved"]
    )
    with tf.control_dependencies([failure]):
        return [tf.identity(x) for x in like]


def _vectorise(node: Any, inputs: Sequence[Any], axes: Sequence[int | None]) -> list[Any] | None:
    """One call for a whole `tf.vectorized_map`, or None for a loop over copies of the node."""
    callback = private.callback_of(node)
    call, needs = callback.call, callback.needs
    if 0 not in axes and not call.has_effects:
        return add_call(call, inputs, needs)
    if not maps_in_one_call(call, axes) or any(x.shape.rank is None for x in inputs):
        return None
    move_axis = tf.experimental.numpy.moveaxis
    folded, out_axes = fold(call, inputs, axes, move_axis)
    outputs = add_call(call, folded, needs)
    return [move_axis(y, axis, 0) for y, axis in zip(outputs, out_axes, strict=True)]


def _vectorise_passing(node: Any, values: Sequence[Any], axes: Sequence[Any]) -> list[Any] | None:
    count = private.callback_of(node).call.binding.outputs.count
    outputs = _vectorise(node, values[count:], axes[count:])
    return outputs and [*outputs, *values[count:]]


@functools.cache
def _gradient_type(name: str, is_passing: bool) -> str:
    """TensorFlow keeps a registered gradient for good, so it must not hold the op."""

    @contained
    def gradient(node: Any, *seeds: Any) -> list[Any]:
        if node is None:  # a SavedModel is tracing it
            if is_passing:
                return _unsaved_gradient(name, seeds)
            raise private.past_autograph(_unsaveable(name))
        callback = private.callback_of(node)
        inlining.follows_xla.set(callback.is_for_xla)
        call, count = callback.call, callback.call.binding.outputs.count
        results = [None] * count if is_passing else []
        inputs, outputs = list(node.inputs)[len(results) :], node.outputs[:count]
        shapes = call.output_shapes(list(map(tensors.dims_of, inputs)))
        for output, shape in zip(outputs, shapes, strict=True):
            output.set_shape(shape.dims)
        return results + _gradients(call, inputs, outputs, seeds[:count], callback.needs)

    registered = f"Opforge-{uuid.uuid4().hex}"
    tf.RegisterGradient(registered)(gradient)
    return registered


def _gradients(call: BoundCall, inputs: Any, outputs: Any, seeds: Any, needs: Any) -> list[Any]:
    """For forward mode through a function, TensorFlow takes the gradient of its gradient.

    It asks for every input's, but uses only the seeds'. So the rest fail only if they are run.
    """
    try:
        return gradients.of_inputs(call, inputs, outputs, seeds, needs)
    except DispatchError as error:
        parent = call.op.parent
        if not (parent and (parent.derivative.jvp_op or parent.gradient_rule)):
            raise
        reason = str(error)
    given = [i for group in linear.sets_of(call.op, call.binding) for i in group]
    found = gradients.of_inputs(
        call, inputs, outputs, seeds, [need and i in given for i, need in enumerate(needs)]
    )
    return [
        _refusal()(x, reason) if need and i not in given else found[i]
        for i, (x, need) in enumerate(zip(inputs, needs, strict=True))
    ]


@functools.cache
def _refusal() -> Op:
    def refuse(like: Array, *, reason: str) -> NoReturn:
        raise DispatchError(reason)

    op = register_op("Refusal", registry=Registry()).attr("T: type").attr("reason: string")
    op.input("like: T[...]").output("never: T[...]").not_differentiable().kernel(refuse)
    return op


def _unsaveable(name: str) -> OpForgeError:
    return DispatchError(
        f"{needs_python('a SavedModel', name)}. Save the weights instead (tf.train.Checkpoint, "
        "or Keras's model.save) if the model can be built again in Python"
    ).blame(name)
