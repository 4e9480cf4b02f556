"""The op's kernel for PyTorch's autograd: backward, forward and under `torch.func`.

It records the call as a built-in op's kernel does: once for each level of `torch.func`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd import forward_ad

from opforge.bridges.handler import refuse_tickets
from opforge.bridges.routes import tentatively
from opforge.bridges.torch import inlining, private
from opforge.bridges.torch.modes import may_be_in_forward_mode
from opforge.bridges.torch.private import FunctionAtOneLevel, is_transforming
from opforge.bridges.torch.tensors import are_traced, from_array
from opforge.core.call import BoundCall
from opforge.core.handlers import constant_value
from opforge.core.tape import Row
from opforge.core.unsaved import Unsaved, kept
from opforge.errors import ValidationError

_Keys, _Key = torch.DispatchKeySet, torch.DispatchKey
_CPU = _Keys(_Key.CPU)
_PLAIN_CPU = (_Keys(_Key.AutogradCPU) | _CPU).raw_repr()


def record(
    native: Any, keys: Any, args: Sequence[Any], call: BoundCall, inputs: Sequence[torch.Tensor]
) -> Any:
    """For a TorchOp. It goes on through the dispatcher, unless the op is inlined."""
    overload, schema = native.overload, native.schema
    varying = _varying(inputs)
    if varying and call.binding.ref_inputs:
        _check_refs(call, varying)
    # A kernel may use autograd itself, so that is switched off only for a mode or a transform.
    if keys.raw_repr() == _PLAIN_CPU:
        result = overload.redispatch(_CPU, *args)
    elif outputs := native.inline(call, inputs):
        result = schema.result(call, outputs)
    else:
        with private.below_autograd():
            result = overload.redispatch(keys & private.after_autograd, *args)
    binding = call.binding
    if not (varying and any(map(binding.differentiable_inputs.__getitem__, varying))):
        return result
    if binding.op_def.ticketed and are_traced(inputs):
        refuse_tickets(call.op, "PyTorch's compiler")
    with private.at_one_level() if is_transforming() else nullcontext():
        return schema.result(
            call, _attacher(call.op.name)((call, binding.outputs.unpack(result)), *inputs)
        )


def _varying(inputs: Sequence[torch.Tensor]) -> list[int]:
    """The positions of the inputs that autograd is following, backward or forward."""
    found = [i for i, x in enumerate(inputs) if x.requires_grad] if torch.is_grad_enabled() else []
    if may_be_in_forward_mode():
        found += [i for i, x in enumerate(inputs) if _unpack(x).tangent is not None]
    return found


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


class _Record(FunctionAtOneLevel):
    """Attaches outputs that have been computed already to their inputs."""

    @staticmethod
    def forward(ctx: Any, record: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        call, outputs = record
        binding = call.binding
        values = [value for row in kept(binding, inputs, outputs) for value in row]
        ctx.call, ctx.unsaved = call, [x if type(x) is Unsaved else None for x in values]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[None if type(x) is Unsaved else x for x in values])
        if may_be_in_forward_mode():
            ctx.save_for_forward(*inputs, *outputs)
        if binding.op_def.not_differentiable:
            pairs = zip(outputs, binding.differentiable_outputs, strict=True)
            ctx.mark_non_differentiable(*[y for y, varies in pairs if not varies])
        return tuple(outputs)

    @staticmethod
    @private.never_compiled
    def backward(ctx: Any, *gradients: Any) -> Any:
        call = ctx.call
        saved = [y if x is None else x for x, y in zip(_saved(ctx), ctx.unsaved, strict=True)]
        inputs, outputs = saved[: -len(gradients)], saved[-len(gradients) :]
        flows = zip(ctx.needs_input_grad[1:], call.binding.differentiable_inputs, strict=True)
        needs = [need and flow for need, flow in flows]
        seeds = [dy.to_dense() if dy is not None and dy.is_sparse else dy for dy in gradients]
        found = _gradients(call, inputs, outputs, seeds, needs)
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


def _gradients(call: BoundCall, inputs: Row, outputs: Row, seeds: Row, needs: Row) -> list[Any]:
    derivative, row = call.op.derivative, (call, inputs, outputs, seeds, needs)
    if derivative.kernel_op:
        return derivative.vjp(*row)
    if not may_be_in_forward_mode() and (found := inlining.gradients(call, inputs, seeds, needs)):
        return found
    if not are_traced(given := [dy for dy in seeds if dy is not None]):
        return derivative.vjp(*row)
    with private.without_data_sizes(given):  # a rule may need what the compiler lacks
        traced = tentatively(derivative.vjp, *row)
    return traced or derivative.vjp(*row, fuse=True)


def _saved(ctx: Any) -> Sequence[Any]:
    try:
        return ctx.saved_tensors  # type: ignore[no-any-return]
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        raise RuntimeError(
            f"{ctx.call.op.name}: {error}\nIf its gradient does not read that value, "
            "leave it out of the op's .saves(...)"
        ) from None


@functools.lru_cache(maxsize=1024)
def _attacher(op_name: str) -> Callable[..., Any]:
    """PyTorch names a `grad_fn` after its class."""
    function: Any = type(op_name, (_Record,), {})
    return function.apply  # type: ignore[no-any-return]


def _as_tensor(value: Any, like: Any) -> Any:
    """A rule gives an ndarray or a Tensor for a gradient that it made from constants alone."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    array: Any = constant_value(value)
    return from_array(array.copy()).to((like.blank(1) if type(like) is Unsaved else like).device)
