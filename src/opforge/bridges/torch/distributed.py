"""Runs a call on DTensors as an ordinary call on each rank's shards.

Autograd follows the steps to the shards and back, so every kernel and rule sees plain tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from opforge.bridges.sharding import Split, splits_of
from opforge.bridges.torch import fakes, private, state
from opforge.core.call import BoundCall
from opforge.data.shapes import Shape
from opforge.errors import ValidationError, blaming
from opforge.releases import is_at_least, require_release

Launch = Callable[[BoundCall, list[Any]], Sequence[Any]]

_TWICE_DIFFERENTIABLE = "2.13"
"""In older releases, the step to the shards drops terms of a second derivative."""


def run(
    call: BoundCall, inputs: Sequence[torch.Tensor], launch: Launch, guests: Sequence[int] = ()
) -> list[DTensor]:
    """The inputs at `guests` were made from literals or arrays, which every rank has."""
    mesh = next(x.device_mesh for x in inputs if isinstance(x, DTensor))
    with blaming(call.op.name):
        names = call.binding.inputs.names
        inputs = [
            DTensor.from_local(x, mesh) if i in guests else _on_mesh(names[i], x, mesh)
            for i, x in enumerate(inputs)
        ]
        dims = [tuple(x.shape) for x in inputs]
        shapes = fakes.shapes_of(call, dims)
        splits = splits_of(call, dims) if _may_split(call, inputs, shapes) else []
        chosen = [_split_along(axis, splits, inputs) for axis in range(mesh.ndim)]
        shards = [_shard(call, position, x, chosen) for position, x in enumerate(inputs)]
    if not is_at_least("torch", _TWICE_DIFFERENTIABLE):
        for shard in filter(lambda x: x.requires_grad and x.grad_fn, shards):
            shard.register_hook(lambda _: _refuse_higher_orders(call))
    outputs = launch(call, shards)
    torch.autograd.graph.increment_version([inputs[i] for i in call.binding.ref_inputs])
    if state.results_vary(call.op):
        return [_of_first_rank(y, mesh) for y in outputs]
    return [
        _whole(y, mesh, shape, [_placement(x.outputs[i]) if x else Replicate() for x in chosen])
        for i, (y, shape) in enumerate(zip(outputs, shapes, strict=True))
    ]


def _refuse_higher_orders(call: BoundCall) -> None:
    if torch.is_grad_enabled():
        with blaming(call.op.name):
            require_release("torch", _TWICE_DIFFERENTIABLE, "create_graph=True on DTensors")


def _on_mesh(name: str, tensor: torch.Tensor, mesh: Any) -> DTensor:
    if not isinstance(tensor, DTensor):
        if tensor.ndim and not private.replicates_implicitly(DTensor):
            raise ValidationError(
                f"input {name} is a plain tensor, but another is a DTensor. "
                "Say how it is distributed, with DTensor.from_local or distribute_tensor"
            )
        return DTensor.from_local(tensor, mesh)
    if tensor.device_mesh != mesh:
        raise ValidationError(f"input {name} is on another device mesh than those before it")
    return tensor


def _may_split(call: BoundCall, inputs: Sequence[DTensor], shapes: Sequence[Shape]) -> bool:
    """The gradient is split as the call is, and a surrogate may need the whole batch."""
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if is_recorded and call.binding.op_def.has_surrogate_gradient:
        return False
    return all(shape.is_known for shape in shapes)


def _split_along(mesh_axis: int, splits: Sequence[Split], inputs: Sequence[DTensor]) -> Any:
    """One that leaves an input as it is, or None if every rank is to do all the work."""
    for position, tensor in enumerate(inputs):
        for split in splits:
            axis, placement = split.inputs[position], tensor.placements[mesh_axis]
            if type(placement) is Shard and placement.dim == axis:
                return split
    return None


def _placement(axis: int | None) -> Any:
    return Partial() if axis is None else Shard(axis)


def _shard(call: BoundCall, position: int, tensor: DTensor, chosen: Sequence[Any]) -> torch.Tensor:
    axes = [split and split.inputs[position] for split in chosen]
    placements = tuple(Replicate() if axis is None else Shard(axis) for axis in axes)
    if placements != tensor.placements:
        if position in call.binding.ref_inputs:
            raise ValidationError(
                f"input {call.binding.inputs.names[position]} is a Ref, so it cannot be moved "
                f"from {tensor.placements} to {placements}. Only a .batched() op writes to shards"
            )
        tensor = tensor.redistribute(placements=placements)
    # Where ranks do different work with the same input, its gradient is the sum of theirs.
    differ = [bool(split) or state.results_vary(call.op) for split in chosen]
    pairs = zip(axes, differ, strict=True)
    return tensor.to_local(grad_placements=[_placement(x) if d else Replicate() for x, d in pairs])


def _whole(shard: torch.Tensor, mesh: Any, shape: Shape, placements: Sequence[Any]) -> DTensor:
    """Shards may differ in size, so PyTorch cannot tell the shape from one."""
    sizes = torch.Size(shape if shape.is_known else shard.shape)
    stride = torch.empty_permuted(sizes, shard.dim_order(), device="meta").stride()
    return DTensor.from_local(shard, mesh, placements, shape=sizes, stride=stride)


def _of_first_rank(result: torch.Tensor, mesh: Any) -> DTensor:
    """Replicas must be equal, and so must their gradients, although the op has state."""
    is_first = torch.tensor(not any(mesh.get_coordinate()), device=result.device)
    term = torch.where(is_first, result, torch.zeros_like(result))
    total = DTensor.from_local(term, mesh, [Partial()] * mesh.ndim)
    return total.redistribute(placements=[Replicate()] * mesh.ndim)
