"""A recurrent layer with constant weights becomes one product for all steps, and the steps."""

from typing import Any

import opforge as of
from opforge.optimiser import rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.recurrent import USUAL, Recurrence, cell_of
from opforge_ops.rewrites.operands import is_fusable


@rewrite(ops.onnx.rnn, ops.onnx.gru, ops.onnx.lstm, stage="linear")
def split_layer(node: of.Node) -> Any:
    cell, attrs = cell_of(node.op), node.attrs
    x, w, r, bias, *others = node.inputs
    if not is_fusable(x):
        return None
    count = len(node.outputs) - 1
    states, others = others[:count], others[count:]
    lengths = others.pop() if others and others[-1].dtype == "int32" else None
    if cell == "GRU":
        is_usual = attrs["linear_before_reset"]
    else:  # what is left would be peepholes
        is_usual = not (others or attrs.get("input_forget"))
    if not (is_usual and attrs["activations"] == USUAL[cell] and attrs["clip"] is None):
        return None
    if w.constant is None or any(value.constant is None for value in (r, bias, *others)):
        return None
    y, final = Recurrence(
        fused.FusedMatMul(x, [], weights=w.constant.T, bias=bias.constant),
        states,
        lengths,
        cell=cell,
        r=r.constant,
        state_bias=others[0].constant if others else None,
        reverse=attrs["reverse"],
    )
    return [y, *final]
