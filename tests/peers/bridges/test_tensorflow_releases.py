"""The messages for a TensorFlow that is too old, or that has dropped a private hook."""

import runpy
from types import SimpleNamespace

import pytest
import tensorflow as tf
from tensorflow.python.eager import context, forwardprop_util, record
from tensorflow.python.ops import script_ops
from tensorflow.python.ops.parallel_for import pfor

import opforge as of
from bridged_ops import counter
from declaring import raises
from opforge.bridges.tensorflow import private, tensors


def lacks(hook):
    phrases = f"tensorflow {tf.__version__} lacks a hook", hook, "tested on: 2.20 to "
    return raises(of.OpForgeError, *phrases)


@pytest.mark.parametrize("module", [private, tensors])
def test_a_release_below_the_bound_is_refused(module, monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.19.1")
    with raises(of.OpForgeError, "needs tensorflow 2.20 or later, but 2.19.1 is installed"):
        runpy.run_path(module.__file__)


@pytest.mark.parametrize(
    ("owner", "hook"),
    [
        (record, "record_operation"),
        (forwardprop_util, "pack_tangents"),
        (script_ops._py_funcs, "_funcs"),
        (tf.Operation, "_set_attr"),
        (context.Context, "host_address_space"),
        (tf.__internal__.FuncGraph, "mark_as_unsaveable"),
        (pfor.WhileOp, "pfor_converter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hook_that_has_gone_is_reported_as_the_bridge_loads(owner, hook, monkeypatch):
    monkeypatch.delattr(owner, hook)
    with lacks(hook):
        runpy.run_path(private.__file__)


def test_a_map_whose_inputs_have_changed_their_form_is_reported():
    private.set_vectoriser(node := SimpleNamespace(), lambda *_: None)
    with lacks("is_stacked"):
        node.pfor_converter(SimpleNamespace(op=node, inputs=[SimpleNamespace(t=None)]))


def test_an_op_with_state_is_refused_under_a_tape_if_recomputation_cannot_be_seen(monkeypatch):
    monkeypatch.setattr(tf, "recompute_grad", lambda function: function)
    op, _ = counter()
    assert op(tf.constant(1.0)).shape == ()
    with lacks("inner_recompute_grad"), tf.GradientTape():
        op(tf.constant(1.0))
