"""The op's kernel for PyTorch's autograd: backward, forward and under `torch.func`.

It records the call as a built-in op's kernel does: once for each level of `torch.func`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opforge.autodiff.rules import differentiable_inputs
from opforge.binding.binder import Binding
from opforge.bridges import derivatives
from opforge.bridges.bound import BoundCall
from opforge.bridges.frameworks import TORCH
from opforge.bridges.torch.compiling import in_graph, never_compiled
from opforge.bridges.torch.schema import Schema
from opforge.bridges.torch.tensors import are_traced, from_array
from opforge.core.handlers import constant_value, dtype_of
from opforge.errors import ValidationError

_AFTER_AUTOGRAD = torch._C._after_autograd_keyset
_Keys, _Key = torch._C.DispatchKeySet, torch._C.DispatchKey
_PLAIN_CPU = (_Keys(_Key.AutogradCPU) | _Keys(_Key.CPU)).raw_repr()


def record(overload: Any, schema: Schema, keys: Any, args: Sequence[Any]) -> Any:
    """It goes on through the dispatcher, which may hold kernels that a user has registered."""
    call, inputs = schema.read(args)
    varying = _varying(inputs)
    if varying and call.binding.ref_inputs:
        _check_refs(call, varying)
    _require_dense(call, inputs)
    # A kernel may use autograd itself, so that is switched off only for a mode or a transform.
    with nullcontext() if keys.raw_repr() == _PLAIN_CPU else torch._C._AutoDispatchBelowAutograd():
        results = overload.redispatch(keys & _AFTER_AUTOGRAD, *args)
    if not varying or (flows := _flows(call.binding)).isdisjoint(varying):
        return results
    outputs = _Record.at_this_level(call, flows, schema.outputs(results), inputs)
    return schema.results(call.binding, outputs)


def _require_dense(call: BoundCall, inputs: Sequence[torch.Tensor]) -> None:
    for position, tensor in enumerate(inputs):
        if tensor.layout is not torch.strided or tensor.is_nested:
            name, _ = call.binding.inputs.slots()[position]
            problem = f"input {name}: sparse and nested tensors are not supported"
            raise ValidationError(problem).blame(call.op.name)


def _varying(inputs: Sequence[torch.Tensor]) -> list[int]:
    """The positions of the inputs that autograd is following, backward or forward."""
    found = []
    if torch._C._any_requires_grad(*inputs) and torch.is_grad_enabled():
        found += [i for i, x in enumerate(inputs) if x.requires_grad]
    if _in_forward_mode():
        found += [i for i, x in enumerate(inputs) if _unpack(x).tangent is not None]
    return found


def _in_forward_mode() -> bool:
    """Whether it may be on. A compiled graph enters it without telling `forward_ad`."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or in_graph.get()
    )


def _unpack(tensor: torch.Tensor) -> Any:
    return forward_ad.unpack_dual(tensor, level=0)


@functools.lru_cache(maxsize=512)
def _flows(binding: Binding) -> frozenset[int]:
    """The positions of the inputs that a gradient can flow to."""
    return frozenset(i for i, flow in enumerate(differentiable_inputs(binding)) if flow)


def _check_refs(call: BoundCall, varying: Sequence[int]) -> None:
    binding = call.binding
    for position in varying:
        if position in binding.ref_inputs or position in _flows(binding):
            name, _ = binding.inputs.slots()[position]
            raise ValidationError(
                f"an op that writes to a Ref input cannot be differentiated, but input {name} "
                "requires a gradient. Call it under torch.no_grad(), or on detached tensors"
            ).blame(call.op.name)


class _Record(torch.autograd.Function):
    """Attaches outputs that have been computed already to their inputs."""

    @classmethod
    def at_this_level(
        cls, call: BoundCall, flows: frozenset[int], outputs: list[Any], inputs: Sequence[Any]
    ) -> Any:
        apply = super(torch.autograd.Function, cls).apply  # Function's own visits every level
        if not torch._C._are_functorch_transforms_active():
            return apply((call, flows, outputs), *inputs)
        with enable_single_level_autograd_function():
            return apply((call, flows, outputs), *inputs)

    @staticmethod
    def forward(ctx: Any, record: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        ctx.call, ctx.flows, outputs = record
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        if _in_forward_mode():
            ctx.save_for_forward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *gradients: Any) -> Any:
        call, saved, count = ctx.call, ctx.saved_tensors, len(ctx.call.binding.input_types)
        inputs, outputs = saved[:count], saved[count:]
        needs = [need and i in ctx.flows for i, need in enumerate(ctx.needs_input_grad[1:])]
        filled = [
            torch.zeros_like(y) if dy is None else dy.to_dense() if dy.is_sparse else dy
            for y, dy in zip(outputs, gradients, strict=True)
        ]
        if derived := call.gradient_call(tuple(needs)):
            native: Any = TORCH.bridge.native(derived.op, derived.label)
            found = native.launch(derived, [*saved, *filled])
            return None, *(dx if need else None for dx, need in zip(found, needs, strict=True))
        if are_traced(outputs):
            return None, *derivatives.fused_gradients(call, inputs, outputs, filled, needs)
        return None, *map(_as_tensor, call.gradients(inputs, outputs, filled, needs), inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        flowing = [tangent if i in ctx.flows else None for i, tangent in enumerate(tangents)]
        # PyTorch turns forward mode off here, and an outer jvp would then get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [_unpack(tensor).primal for tensor in ctx.saved_tensors]
            inputs, outputs = saved[: len(tangents)], saved[len(tangents) :]
            found = derivatives.output_tangents(ctx.call, inputs, outputs, flowing)
            return tuple(map(_as_tensor, found, outputs))


def _as_tensor(value: Any, like: torch.Tensor) -> Any:
    """A rule gives an ndarray or a Tensor for a gradient that it made from constants alone."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    array: Any = constant_value(value)
    return from_array(array.copy(), dtype_of(value)).to(like.device)
