"""opforge as an ONNX back end, which is the interface that ONNX's own tests drive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from opforge.core.handlers import dtype_of, shape_of
from opforge.core.registry import Registry
from opforge.errors import FormatError, ValidationError
from opforge.formats.onnx import tensors
from opforge.formats.onnx.loading import to_graph
from opforge.formats.onnx.model import Model
from opforge.formats.request import DEFAULT_MAX_BYTES, Request
from opforge.session.session import Session
from opforge.support.messages import brief, listing, plural


class Prepared(base.BackendRep):
    def __init__(self, model: Model, registry: Registry | None) -> None:
        request = Request.of(None, None, registry, DEFAULT_MAX_BYTES)
        self._session = Session(to_graph(model, request))
        self._inputs = [name for name in model.inputs if name not in model.initializers]
        self._outputs = list(model.outputs)
        self._result = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Take a dict or a list of inputs, and give a tuple that names can index too."""
        feeds = _by_name(self._inputs, inputs)
        return self._result(*self._session.run(self._outputs, feeds))  # type: ignore[no-any-return]


class Backend(base.Backend):
    """An `onnx.backend.base.Backend`. `prepare` raises FormatError for what is not supported."""

    @classmethod
    def prepare(
        cls,
        model: ModelProto,
        device: str = "CPU",
        *,
        registry: Registry | None = None,
        **options: Any,
    ) -> Prepared:
        """Load a model, and return an object whose `run(inputs)` computes its outputs."""
        if not cls.supports_device(device):
            raise ValidationError(f"ONNX models run on the CPU, not on {brief(device)}")
        return Prepared(Model(model), registry)

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether `prepare` accepts the model."""
        try:
            cls.prepare(model, device, **options)
        except (FormatError, ValidationError):
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The outputs of a single node, for a list or dict of inputs."""
        feeds = _by_name([name for name in node.input if name], inputs)
        types = {name: tensors.write_type(dtype_of(x), shape_of(x)) for name, x in feeds.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, type_) for name, type_ in types.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = options.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is the CPU, the only one that this backend uses."""
        return device.partition(":")[0] == "CPU"


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
    if len(arrays) != len(names):
        count = plural(len(names), "input")
        raise ValidationError(f"the model takes {count} ({listing(names)}), not {len(arrays)}")
    return dict(zip(names, arrays, strict=True))
