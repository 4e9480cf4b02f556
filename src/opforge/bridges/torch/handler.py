"""The handler of PyTorch's tensors: it sends a call to the op's TorchOp."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from opforge.binding.binder import Binding, Dims
from opforge.bridges.handler import FrameworkHandler
from opforge.bridges.routes import Route
from opforge.bridges.torch import autocast, cuda, definition, direct, inlining, onnx_export, private
from opforge.bridges.torch.custom_op import TorchOp
from opforge.bridges.torch.library import library_of
from opforge.bridges.torch.tensors import (
    are_distributed,
    are_traced,
    from_array,
    own_type,
    require_dense,
    to_array,
    torch_type,
)
from opforge.core import handlers
from opforge.core.call import BoundCall
from opforge.core.handlers import Blank, KeyFunction, Prepared, outlined
from opforge.core.op import Op
from opforge.data.arrays import Array, read_only
from opforge.data.dtypes import DType
from opforge.errors import ValidationError


class _TorchHandler(FrameworkHandler):
    title, policy = "PyTorch's tensors", autocast.POLICY

    def native(self, op: Op, label: str) -> TorchOp:
        if (self, label) not in op.memo:
            with definition.lock:
                if (self, label) not in op.memo:
                    op.memo[self, label] = TorchOp(op, label, self)
        return op.memo[self, label]  # type: ignore[no-any-return]

    def key_function(self, cls: type) -> KeyFunction:
        return direct.key_of if cls in direct.PLAIN_TYPES else super().key_function(cls)

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        if torch.compiler.is_dynamo_compiling():  # it got here after a graph break
            return torch.compiler.disable(self.prepare)(call, inputs)  # type: ignore[no-any-return]
        for dtype in call.binding.output_types:
            self.check_type(dtype)
        dispatch, binding = private.never_compiled(super().prepare(call, inputs)), call.binding
        is_plain = all(map(direct.is_plain, inputs)) and not self.misfits(binding, inputs)
        if binding.ref_inputs or binding.is_symbolic or not is_plain:
            return dispatch
        return direct.prepare(self.native(call.op, call.label), call, inputs, dispatch)

    def launch(self, call: BoundCall, inputs: list[Any]) -> Sequence[Any]:
        if gpu := cuda.gpu_of(inputs):
            cuda.require_one_device(call, inputs, gpu)
        guests = [i for i, value in enumerate(inputs) if not isinstance(value, torch.Tensor)]
        for position in guests:
            inputs[position] = _as_tensor(
                inputs[position], position in call.binding.host_inputs, gpu
            )
        if are_distributed(inputs) and not private.is_transforming():  # which hides some
            from opforge.bridges.torch import distributed  # it takes a second to import

            return distributed.run(call, inputs, self.launch, guests)
        require_dense(call, inputs)
        native = self.native(call.op, call.label)
        if native.definition.autocast_rules:
            ruled = autocast.POLICY.cast_inputs(call.unbound(inputs))
            if any(map(operator.is_not, ruled, inputs)):
                return handlers.run(call.unbound(ruled), self)
        if native.may_inline(inputs) and (outputs := inlining.instead_of_op(call, inputs)):
            return outputs
        if onnx_export.is_active():
            return onnx_export.custom_node(call, inputs)
        return native.launch(call, inputs)

    def route_of(self, call: BoundCall, inputs: Sequence[Any]) -> Route:
        return Route.of(call, library_of(inputs), is_tracing=True)

    def check_refs(self, binding: Binding, inputs: Sequence[Any]) -> None:
        for position in binding.ref_inputs:
            tensor = inputs[position]
            if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu or _repeats(tensor):
                name = binding.inputs.names[position]
                raise ValidationError(
                    f"input {name} is a Ref, so it must be a CPU tensor, and not an expanded one"
                )

    def check_type(self, dtype: DType) -> None:
        torch_type(dtype)

    def dtype_of(self, tensor: torch.Tensor) -> DType:
        return own_type(tensor.dtype)

    def blank(self, tensor: torch.Tensor) -> Blank:
        shape, dtype, device = tensor.shape, tensor.dtype, tensor.device
        return lambda change: torch.zeros(outlined(shape, change), dtype=dtype, device=device)

    def dims_of(self, tensor: torch.Tensor) -> Dims:
        return tuple(size if type(size) is int else None for size in tensor.shape)

    def constant_value(self, tensor: torch.Tensor) -> Array | None:
        is_wrapped = torch.func.debug_unwrap(tensor, recurse=False) is not tensor
        is_wrapped = is_wrapped or are_traced([tensor]) or are_distributed([tensor])
        if is_wrapped or tensor.requires_grad or not tensor.is_cpu:
            return None
        return read_only(to_array(tensor))

    def truth(self, flag: torch.Tensor) -> bool:
        return bool(flag)  # PyTorch's tracers know what to make of a branch in Python

    def frozen_value(self, tensor: torch.Tensor) -> None:
        return None  # some tracers run on real tensors

    def plain_value(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return own_type(value)
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            # The program is then compiled for this value alone.
            return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
        return value


def _as_tensor(array: Array, stays_on_host: bool, gpu: torch.device | None) -> torch.Tensor:
    tensor = from_array(array)
    if stays_on_host:  # the exporter of 2.9 fails on a constant that nothing reads
        return tensor.clone() if torch.compiler.is_exporting() else tensor
    return tensor.to(gpu) if gpu else tensor


def _repeats(tensor: torch.Tensor) -> bool:
    return any(
        step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


HANDLER = _TorchHandler()
