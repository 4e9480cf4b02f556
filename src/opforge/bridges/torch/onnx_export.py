"""Under `torch.onnx.export`, a call becomes the custom node that `save_graph` would write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opforge.bridges.torch import fakes
from opforge.core.call import BoundCall
from opforge.errors import blaming, require


def is_active() -> bool:
    return bool(torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export())


def custom_node(call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    custom = require("opforge.formats.onnx.custom", "onnx")
    with blaming(call.op.name):
        attrs, metadata = custom.describe_plainly(call.op, call.binding, call.label)
    outputs = fakes.outputs_of(call, inputs, [tuple(tensor.shape) for tensor in inputs])
    results: Any = torch.onnx.ops.symbolic_multi_out(
        f"{custom.DOMAIN}::{call.op.name}",
        call.binding.inputs.with_gaps(inputs),
        attrs,
        dtypes=[output.dtype for output in outputs],
        shapes=[output.shape for output in outputs],
        version=custom.VERSION,
        metadata_props=metadata,
    )
    return list(results)
