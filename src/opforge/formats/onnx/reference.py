"""Lets ONNX's reference evaluator run custom nodes through their kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ModelProto
from onnx.reference.op_run import OpRun

from opforge.core import eager, handlers
from opforge.core.op import Op
from opforge.core.registry import DEFAULT, Registry
from opforge.errors import blaming
from opforge.formats.onnx import attributes, custom
from opforge.formats.onnx.model import Model


def reference_ops(model: ModelProto, registry: Registry | None = None) -> list[type[OpRun]]:
    """The `new_ops` with which `onnx.reference.ReferenceEvaluator` can run a model's custom ops."""
    classes = {}
    for step in Model(model).steps:
        if step.domain and (op := custom.op_for(step.proto, registry or DEFAULT)):
            members = {"op": op, "op_domain": step.domain}
            classes[step.title] = type(step.op_type, (_KernelRun,), members)
    return list(classes.values())


class _KernelRun(OpRun):
    op: Op
    op_schema = None  # or else it would take that of ONNX's own op of the same name

    def _load_attributes(self) -> None:
        # OpRun would make each attribute a member, which fails for an attr such as `run`.
        self.has_linked_attribute = False
        self.attributes_names_: set[str] = set()
        self._values = {a.name: attributes.read(a) for a in self.onnx_node.attribute}

    def _run(self, *inputs: Any) -> tuple[Any, ...]:
        with blaming(self.op.name, self.onnx_node.name):
            call = custom.stored_call(self.op, inputs, self._values, self.onnx_node)
            binding, listed = eager.HANDLER.bind(call).binding, self.onnx_node.output
            count = custom.output_count(self.op, binding, self.onnx_node, listed)
            outputs = handlers.run(call, eager.HANDLER)
        return tuple(map(np.asarray, outputs[:count]))
