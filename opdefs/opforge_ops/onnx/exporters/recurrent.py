"""Recurrent layers, as ONNX's own with one direction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops.library import ops
from opforge_ops.recurrent import GATES, as_attrs, cell_of, with_parameters


@exporter(ops.onnx.rnn)
@exporter(ops.onnx.gru)
@exporter(ops.onnx.lstm)
def layer(onnx: Writer, *inputs: Any, outputs: Sequence[of.Value], **attrs: Any) -> Any:
    x, w, r, bias, *others, lengths = inputs
    cell = cell_of(outputs[0].node.op)
    if (units := outputs[0].shape[2]) is None:
        raise NotImplementedError("an unknown number of units")
    # ONNX has a second bias for each gate. Only a GRU's last differs in effect from the first.
    second = [np.zeros((1, units), x.dtype.numpy)] * GATES[cell]
    if cell == "GRU":
        second[-1] = _one_way(onnx, others.pop())
    y, *states = getattr(onnx, cell)(
        x,
        _one_way(onnx, w),
        _one_way(onnx, r),
        onnx.Concat(_one_way(onnx, bias), *second, axis=1),
        lengths,
        *(_one_way(onnx, tensor) for tensor in others),
        outputs=len(outputs),
        hidden_size=units,
        **_attributes(attrs),
    )
    return [onnx.Squeeze(y, [1]), *(onnx.Squeeze(state, [0]) for state in states)]


def _one_way(onnx: Writer, tensor: of.Value | None) -> Any:
    """With a first axis for the direction. A runtime packs weights only if they are constants."""
    if tensor is None:
        return None
    return onnx.Unsqueeze(tensor, [0]) if tensor.constant is None else tensor.constant[None]


def _attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    # Runtimes disagree on the parameters' defaults, so all are written.
    full = as_attrs(with_parameters(attrs["activations"], attrs["alphas"], attrs["betas"]))
    return {
        "direction": "reverse" if attrs["reverse"] else "forward",
        "activations": full["activations"],
        "activation_alpha": full["alphas"] or None,
        "activation_beta": full["betas"] or None,
        **{name: attrs.get(name) for name in ("clip", "linear_before_reset", "input_forget")},
    }
