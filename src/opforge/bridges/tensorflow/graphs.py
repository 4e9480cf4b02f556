"""A call in a graph: one node, which finds the kernel and the gradient by its token.

TensorFlow copies nodes, to vectorise a function or to differentiate a loop, and a copy keeps only
the attrs. So all that there is to know about the call hangs on those.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf
from attrs import frozen

from opforge.bridges.batching import fold, maps_in_one_call
from opforge.bridges.handler import refuse_tickets
from opforge.bridges.tensorflow import gradients, private, tensors
from opforge.core import linear
from opforge.core.call import BoundCall
from opforge.core.op import Op, register_op
from opforge.core.registry import Registry
from opforge.data.arrays import Array
from opforge.errors import DispatchError, OpForgeError


@frozen(eq=False)
class _Callback:
    call: BoundCall
    needs: Sequence[bool]

    def __call__(self, *values: Any) -> list[Array]:
        return tensors.run_kernel(self.call, values)


def add_call(call: BoundCall, inputs: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    """The outputs. A tape sees one call, and not the nodes that make it up."""
    name, graph = call.op.name, tf.compat.v1.get_default_graph()
    shapes = call.output_shapes(list(map(tensors.dims_of, inputs)))
    call.require_kernel()
    if call.op.parent:
        refuse_tickets(call.op, "a TensorFlow graph")
    if private.is_saving():
        raise private.past_autograph(_unsaveable(name))
    private.forbid_saving(graph, str(_unsaveable(name)))

    # Where TensorFlow does not find the token, it shows it.
    token = f"{uuid.uuid4().hex} ({name}'s Python kernel, which runs only where it was traced)"
    private.add_callback(graph, token, _Callback(call, needs))
    kind = "PyFunc" if call.has_effects else "PyFuncStateless"
    overrides = {kind: _gradient_type(name)} if any(needs) else {}
    with private.stop_recording():
        with private.on_host(), graph.gradient_override_map(overrides):
            results = getattr(tf.raw_ops, kind)(
                input=inputs, token=token, Tout=tensors.output_types(call)
            )
        outputs = [tf.ensure_shape(results[i], shape.dims) for i, shape in enumerate(shapes)]
    for i, output in enumerate(outputs):
        private.set_vectoriser(results[i].op, _vectorise)
        # A map keeps static shapes by itself, and its own rule for this node fails in forward mode.
        private.set_vectoriser(output.op, lambda node, inputs, axes: inputs)
    gradients.record(call, inputs, outputs, needs)
    return outputs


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


@functools.cache
def _gradient_type(name: str) -> str:
    """TensorFlow keeps a registered gradient for good, so it must not hold the op."""

    def gradient(node: Any, *seeds: Any) -> list[Any]:
        if node is None:  # a SavedModel is tracing it
            raise private.past_autograph(_unsaveable(name))
        callback = private.callback_of(node)
        call, inputs = callback.call, list(node.inputs)
        shapes = call.output_shapes(list(map(tensors.dims_of, inputs)))
        for output, shape in zip(node.outputs, shapes, strict=True):
            output.set_shape(shape.dims)
        return _gradients(call, inputs, node.outputs, seeds, callback.needs)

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
    return DispatchError(  # Keras shows the message without the blame, so it has the name too
        f"cannot be saved: a SavedModel cannot hold {name}'s Python kernel. Save the weights "
        "(tf.train.Checkpoint, or Keras's model.save) and build the model again in Python, "
        "or replace the op with TensorFlow's own in the function that you save"
    ).blame(name)
