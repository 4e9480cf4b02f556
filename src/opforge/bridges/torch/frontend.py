"""Sends calls on PyTorch's tensors to the op's TorchOp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opforge.binding.binder import Binding, Dims
from opforge.bridges.bound import BoundCall
from opforge.bridges.bridge import Bridge
from opforge.bridges.frameworks import TORCH
from opforge.bridges.torch import cuda, onnx_export
from opforge.bridges.torch.compiling import never_compiled
from opforge.bridges.torch.custom_op import TorchOp, torch_op
from opforge.bridges.torch.tensors import are_traced, from_array, own_type, to_array, torch_type
from opforge.core.call import Call, Outcome
from opforge.core.handlers import types_with_shortcuts
from opforge.core.op import Op
from opforge.data.arrays import Array, read_only
from opforge.data.dtypes import DType
from opforge.errors import OpForgeError, ValidationError

_PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter})
types_with_shortcuts.update(_PLAIN_TYPES)


class _TorchBridge(Bridge):
    title, frontend = "PyTorch's tensors", TORCH

    def native(self, op: Op, label: str) -> TorchOp:
        return torch_op(op, label)

    def run(self, call: Call) -> Outcome:
        if torch.compiler.is_dynamo_compiling():  # it got here after a graph break
            return torch.compiler.disable(super().run)(call)  # type: ignore[no-any-return]
        return super().run(call)

    @never_compiled
    def shortcut(self, call: Call) -> Callable[..., Any] | None:
        if not all(type(x) in _PLAIN_TYPES and x.is_cpu for x in call.inputs):
            return None
        try:
            bound, inputs = self.bind(call)
        except OpForgeError:
            return None  # the general route reports it
        if bound.binding.ref_inputs or bound.binding.outputs.lengths != (None,):
            return None
        native = torch_op(call.op, call.label)
        overload, attrs = native.overload, native.schema.write(bound, inputs)[len(inputs) :]

        def repeat(*tensors: torch.Tensor) -> Any:
            if onnx_export.is_active():  # a model's constants stay plain tensors meanwhile
                return self.launch(bound, list(tensors))[0]
            return overload(*tensors, *attrs)

        return repeat

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        if gpu := cuda.gpu_of(inputs):
            cuda.require_one_device(call, inputs, gpu)
        for position, value in enumerate(inputs):
            if not isinstance(value, torch.Tensor):
                inputs[position] = from_array(value, call.binding.input_types[position])
                if gpu and position not in call.binding.host_inputs:
                    inputs[position] = inputs[position].to(gpu)
        if onnx_export.is_active():
            return onnx_export.custom_node(call, inputs)
        return torch_op(call.op, call.label).launch(call, inputs)

    def check_refs(self, binding: Binding, inputs: Sequence[Any]) -> None:
        for position in binding.ref_inputs:
            tensor = inputs[position]
            if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu or _repeats(tensor):
                name, _ = binding.inputs.slots()[position]
                raise ValidationError(
                    f"input {name} is a Ref, so it must be a CPU tensor, and not an expanded one"
                )

    def check_type(self, dtype: DType) -> None:
        torch_type(dtype)

    def dtype_of(self, tensor: torch.Tensor) -> DType:
        return own_type(tensor.dtype)

    def dims_of(self, tensor: torch.Tensor) -> Dims:
        return tuple(size if type(size) is int else None for size in tensor.shape)

    def constant_value(self, tensor: torch.Tensor) -> Array | None:
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        if is_wrapped or tensor.requires_grad or not tensor.is_cpu or are_traced([tensor]):
            return None
        return read_only(to_array(tensor))

    def frozen_value(self, tensor: torch.Tensor) -> None:
        return None  # some tracers run on real tensors

    def plain_value(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return own_type(value)
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            # The program is then compiled for this value alone.
            return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
        return value


def _repeats(tensor: torch.Tensor) -> bool:
    return any(
        step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


BRIDGE = _TorchBridge()
