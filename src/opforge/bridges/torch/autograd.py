"""The op's kernel for PyTorch's autograd: backward, forward and under `torch.func`.

It records the call as a built-in op's kernel does: once for each level of `torch.func`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd import forward_ad

from opforge.bridges.torch import private
from opforge.bridges.torch.compiling import in_graph
from opforge.bridges.torch.private import forward_level, is_transforming
from opforge.bridges.torch.schema import Schema
from opforge.bridges.torch.tensors import are_traced, from_array
from opforge.core.call import BoundCall
from opforge.core.handlers import constant_value
from opforge.errors import ValidationError

_Keys, _Key = torch.DispatchKeySet, torch.DispatchKey
_CPU = _Keys(_Key.CPU)
_PLAIN_CPU = (_Keys(_Key.AutogradCPU) | _CPU).raw_repr()


def record(overload: Any, schema: Schema, keys: Any, args: Sequence[Any]) -> Any:
    """It goes on through the dispatcher, which may hold kernels that a user has registered."""
    call, inputs = schema.read(args)
    varying = _varying(inputs)
    if varying and call.binding.ref_inputs:
        _check_refs(call, varying)
    # A kernel may use autograd itself, so that is switched off only for a mode or a transform.
    if keys.raw_repr() == _PLAIN_CPU:
        result = overload.redispatch(_CPU, *args)
    else:
        _require_dense(call, inputs)
        with private.below_autograd():
            result = overload.redispatch(keys & private.after_autograd, *args)
    binding = call.binding
    if not (varying and any(map(binding.differentiable_inputs.__getitem__, varying))):
        return result
    with private.at_one_level() if is_transforming() else nullcontext():
        return schema.result(call, _attach((call, binding.outputs.unpack(result)), *inputs))


def _require_dense(call: BoundCall, inputs: Sequence[torch.Tensor]) -> None:
    for position, tensor in enumerate(inputs):
        if tensor.layout is not torch.strided or tensor.is_nested:
            name = call.binding.inputs.names[position]
            problem = f"input {name}: sparse and nested tensors are not supported"
            raise ValidationError(problem).blame(call.op.name)


def _varying(inputs: Sequence[torch.Tensor]) -> list[int]:
    """The positions of the inputs that autograd is following, backward or forward."""
    found = [i for i, x in enumerate(inputs) if x.requires_grad] if torch.is_grad_enabled() else []
    if may_be_in_forward_mode():
        found += [i for i, x in enumerate(inputs) if _unpack(x).tangent is not None]
    return found


def may_be_in_forward_mode() -> bool:
    """A compiled graph enters it without telling `forward_ad`."""
    return forward_level(forward_ad) >= 0 or is_transforming() or in_graph.get()


def _unpack(tensor: torch.Tensor) -> Any:
    return forward_ad.unpack_dual(tensor, level=0)


def _check_refs(call: BoundCall, varying: Sequence[int]) -> None:
    binding = call.binding
    for position in varying:
        if position in binding.ref_inputs or binding.differentiable_inputs[position]:
            name = binding.inputs.names[position]
            raise ValidationError(
                f"an op that writes to a Ref input cannot be differentiated, but input {name} "
                "requires a gradient. Call it under torch.no_grad(), or on detached tensors"
            ).blame(call.op.name)


class _Record(torch.autograd.Function):
    """Attaches outputs that have been computed already to their inputs."""

    @staticmethod
    def forward(ctx: Any, record: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        ctx.call, outputs = record
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        if may_be_in_forward_mode():
            ctx.save_for_forward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    @private.never_compiled
    def backward(ctx: Any, *gradients: Any) -> Any:
        call, saved = ctx.call, ctx.saved_tensors
        derivative, count = call.op.derivative, call.binding.inputs.count
        inputs, outputs = saved[:count], saved[count:]
        flows = zip(ctx.needs_input_grad[1:], call.binding.differentiable_inputs, strict=True)
        seeds = [
            torch.zeros_like(y) if dy is None else dy.to_dense() if dy.is_sparse else dy
            for y, dy in zip(outputs, gradients, strict=True)
        ]
        is_one_op = derivative.kernel_op or are_traced(outputs)
        vjp = derivative.vjp_in_one_op if is_one_op else derivative.vjp
        found = vjp(call, inputs, outputs, seeds, [need and flow for need, flow in flows])
        return None, *map(_as_tensor, found, inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        call = ctx.call
        flows = zip(tangents, call.binding.differentiable_inputs, strict=True)
        flowing = [tangent if flow else None for tangent, flow in flows]
        with private.set_forward_mode(True):
            saved = [_unpack(tensor).primal for tensor in ctx.saved_tensors]
            inputs, outputs = saved[: len(tangents)], saved[len(tangents) :]
            found = call.op.derivative.jvp(call, inputs, outputs, flowing)
            return tuple(map(_as_tensor, found, outputs))


_attach = private.apply_at_one_level(_Record)


def _as_tensor(value: Any, like: torch.Tensor) -> Any:
    """A rule gives an ndarray or a Tensor for a gradient that it made from constants alone."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    array: Any = constant_value(value)
    return from_array(array.copy()).to(like.device)
