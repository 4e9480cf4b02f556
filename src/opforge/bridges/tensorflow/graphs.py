"""A call in a graph: one node, which finds the kernel and the gradient by its token.

TensorFlow copies nodes, to vectorise a function or to differentiate a loop, and a copy keeps only
the attrs. So all that there is to know about the call hangs on those.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from attrs import frozen

from opforge.arrays import Array
from opforge.bridges.batching import fold, maps_in_one_call
from opforge.bridges.bound import BoundCall
from opforge.bridges.tensorflow import gradients, private, tensors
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
    if private.is_saving():
        raise private.past_autograph(_unsaveable(name))
    private.forbid_saving(graph, str(_unsaveable(name)))

    # Where TensorFlow does not find the token, it shows it.
    token = f"{uuid.uuid4().hex} ({name}'s Python kernel, which runs only where it was traced)"
    private.add_callback(graph, token, _Callback(call, needs))
    kind = "PyFunc" if call.has_effects else "PyFuncStateless"
    overrides = {kind: _gradient_type(name), "PreventGradient": "Identity"} if any(needs) else {}
    with private.stop_recording(), graph.gradient_override_map(overrides):
        with private.on_host():
            outputs = getattr(tf.raw_ops, kind)(
                input=inputs, token=token, Tout=tensors.output_types(call)
            )
        shaped = [tf.ensure_shape(outputs[i], shape.dims) for i, shape in enumerate(shapes)]
        guarded = [_guard(y, name) for y in shaped] if any(needs) else []
    for y in *shaped, *guarded:
        private.omit_when_mapped(y.op)
    if shaped:
        private.set_vectoriser(outputs[0].op, _vectorise)
    gradients.record(call, inputs, guarded or shaped, needs)
    return guarded or shaped


def _vectorise(node: Any, inputs: Sequence[Any], axes: Sequence[int | None]) -> list[Any] | None:
    """One call for a whole `tf.vectorized_map`, or None for a loop over copies of the node."""
    callback = private.callback_of(node)
    call = callback.call
    if not maps_in_one_call(call, axes) or any(x.shape.rank is None for x in inputs):
        return None
    move_axis = tf.experimental.numpy.moveaxis
    folded, out_axes = fold(call, inputs, axes, move_axis)
    outputs = add_call(call, folded, callback.needs)
    return [move_axis(y, axis, 0) for y, axis in zip(outputs, out_axes, strict=True)]


def _guard(output: Any, name: str) -> Any:
    """A tape that sees a copy of the node being made ignores its attrs, and finds no gradient.

    That happens where `tf.vectorized_map` needs no loop for it. The tape then meets this node too.
    """
    return tf.raw_ops.PreventGradient(
        input=output,
        message=f"tf.vectorized_map has hidden the gradient of {name} from a tape in the same "
        "tf.function, since the op's inputs are the same for every element. Call it outside the "
        "mapped function, or put tf.vectorized_map in a tf.function of its own",
    )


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
        return gradients.of_inputs(call, inputs, node.outputs, seeds, callback.needs)

    registered = f"Opforge-{uuid.uuid4().hex}"
    tf.RegisterGradient(registered)(gradient)
    return registered


def _unsaveable(name: str) -> OpForgeError:
    return DispatchError(  # Keras shows the message without the blame, so it has the name too
        f"cannot be saved: a SavedModel cannot hold {name}'s Python kernel. Save the weights "
        "(tf.train.Checkpoint, or Keras's model.save) and build the model again in Python, "
        "or replace the op with TensorFlow's own in the function that you save"
    ).blame(name)
