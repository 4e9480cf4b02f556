"""All that the bridge uses of TensorFlow beyond its public API, and why."""

from __future__ import annotations

import inspect
import operator
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

import tensorflow as tf
from attrs import frozen

from opforge.releases import private_hooks

# All are looked up now, so that one that has gone does not fail halfway through a trace.
with private_hooks("tensorflow"):
    from tensorflow.python.eager import context, forwardprop_util, record
    from tensorflow.python.framework import op_def_registry
    from tensorflow.python.ops import script_ops
    from tensorflow.python.ops.parallel_for import pfor
    from tensorflow.python.saved_model import save_context

    # `tf.custom_gradient` would do for first derivatives. But in a graph it gives forward mode
    # zeros, and it fails once TensorFlow copies the graph to differentiate it again.
    record_operation = record.record_operation
    stop_recording = record.stop_recording
    is_recording = record.could_possibly_record

    # Nothing public tells a trace that it is made for a SavedModel.
    is_saving = save_context.in_save_context

    # Nor that it is made for `jit_compile=True`. This gives None if it is not.
    xla_context = tf.__internal__.get_enclosing_xla_context

    # The OpDef of a type, or None. `tf.raw_ops` has none that a library has brought.
    find_op = op_def_registry.get

    # The functions below give the reasons for these.
    _pack_tangents = forwardprop_util.pack_tangents
    _is_on_a_tape = record.should_record_backprop
    _callbacks = script_ops._py_funcs._funcs
    _set_attr = tf.Operation._set_attr
    _context, _host_of = context.context, context.Context.host_address_space
    _FuncGraph = tf.__internal__.FuncGraph
    _mark_as_unsaveable, _outer_graph = _FuncGraph.mark_as_unsaveable, _FuncGraph.outer_graph.fget
    _wrap, _NoConversion = pfor.wrap, pfor.ConversionNotImplementedError
    _is_stateful = pfor._is_stateful_pfor_op
    _ = pfor.WhileOp.pfor_converter  # a sign that a node's attribute of this name is still read


def is_watched(tensor: Any) -> bool:
    """Whether any tape or accumulator follows it. The public way asks each one by name."""
    _, tangents = _pack_tangents([tensor])
    return bool(tangents) or bool(_is_on_a_tape([tensor]))


def add_callback(graph: Any, token: str, callback: Any) -> None:
    """Under a token of our choosing, for as long as the graph lives.

    `tf.numpy_function` numbers its tokens in order of tracing, so one in a saved graph would mean
    another kernel in another process.
    """
    _callbacks[token] = callback  # a weak reference
    if not hasattr(graph, "_py_funcs_used_in_graph"):
        graph._py_funcs_used_in_graph = []
    graph._py_funcs_used_in_graph.append(callback)


def set_token(node: Any, token: str) -> None:
    """For a node whose op has no attr for one. Copies of the node keep it."""
    _set_attr(node, "_token", tf.compat.v1.AttrValue(s=token.encode()))


def callback_of(node: Any) -> Any:
    token = node.get_attr("token" if node.type.startswith("PyFunc") else "_token")
    return _callbacks[token.decode()]


def on_host() -> Any:
    """Places a callback in this process, as `tf.numpy_function` does, and not on a worker."""
    is_local = tf.compat.v1.executing_eagerly_outside_functions()
    return tf.device(_host_of(_context()) if is_local else "")


def forbid_saving(graph: Any, reason: str) -> None:
    """For a concrete function, which a SavedModel takes without tracing it again."""
    while isinstance(graph, _FuncGraph):  # a loop's body does not tell its function
        _mark_as_unsaveable(graph, reason)
        graph = _outer_graph(graph)


def past_autograph(error: Exception) -> Exception:
    """AutoGraph would raise an error of another class in its place."""
    vars(error)["ag_pass_through"] = True
    return error


@frozen
class _Converter:
    rule: Callable[[Any, list[Any], list[int | None]], list[Any] | None]

    def __call__(self, mapped: Any) -> list[Any]:
        with private_hooks("tensorflow"):
            node, inputs = mapped.op, [x.t for x in mapped.inputs]
            axes = [0 if x.is_stacked else None for x in mapped.inputs]
        is_unchanged = (
            node.graph is tf.compat.v1.get_default_graph()
            and all(map(operator.is_, inputs, node.inputs))
            and not (node.op_def.is_stateful or node.control_inputs)
        )
        outputs = node.outputs if is_unchanged else self.rule(node, inputs, axes)
        if outputs is None:
            raise _NoConversion("the op cannot take the mapped axis in `...`")
        # An input that is only passed on stays as it is, mapped or not.
        passed = {id(x.t): x for x in mapped.inputs}
        return [passed.get(id(y)) or _wrap(y, 0 in axes) for y in outputs]


def set_vectoriser(node: Any, rule: Callable[..., list[Any] | None]) -> None:
    """`tf.vectorized_map` has no public way to take a rule. One that gives None gets a loop."""
    node.pfor_converter = _Converter(rule)


# With no input mapped, `tf.vectorized_map` asks for the rule of a stateful node only. It copies any
# other, and the tapes find no gradient for the copy. So to it alone, our nodes count as stateful.
pfor._is_stateful_pfor_op = lambda node: (
    isinstance(getattr(node, "pfor_converter", None), _Converter) or _is_stateful(node)
)


def is_recomputing() -> bool:
    """There is no flag for it, but `tf.recompute_grad` runs its function again, under a tape."""
    if not is_recording():
        return False
    with private_hooks("tensorflow"):
        code = _inner_code(inspect.unwrap(tf.recompute_grad).__code__, "inner_recompute_grad")
        if code is None:
            raise AttributeError("tf.recompute_grad has no inner_recompute_grad")
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(None))


def _inner_code(code: CodeType, name: str) -> CodeType | None:
    if code.co_name == name:
        return code
    inner = (_inner_code(x, name) for x in code.co_consts if isinstance(x, CodeType))
    return next(filter(None, inner), None)
