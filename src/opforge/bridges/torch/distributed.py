"""Runs a call on DTensors as an ordinary call on each rank's shards.

Autograd follows the steps to the shards and back, so every kernel and rule sees plain tensors.
On each axis of the mesh, a tensor has one of three *roles*. It is a `Shard`. Or every rank does the
same work with all of it, which is `Replicate`. Or ranks do different work with all of it, which is
`Partial`, since its gradient is then the sum of theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from opforge.bridges.sharding import Split, splits_of
from opforge.bridges.torch import fakes, private, state
from opforge.core.call import BoundCall
from opforge.core.unsaved import is_saved
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.errors import ValidationError, blaming

Launch = Callable[[BoundCall, list[Any]], Sequence[Any]]


def run(
    call: BoundCall, inputs: Sequence[torch.Tensor], launch: Launch, guests: Sequence[int] = ()
) -> list[DTensor]:
    """The inputs at `guests` were made from literals or arrays, which every rank has."""
    mesh = next(x.device_mesh for x in inputs if isinstance(x, DTensor))
    names, results_vary = call.binding.inputs.names, state.results_vary(call.op)
    guests = [*guests, *call.binding.value_inputs, *call.binding.host_inputs]  # axes and sizes
    with blaming(call.op.name):
        inputs = [_on_mesh(names[i], x, mesh, i in guests) for i, x in enumerate(inputs)]
        dims = [tuple(x.shape) for x in inputs]
        shapes = fakes.shapes_of(call, dims)
        splits = splits_of(call, dims) if _may_split(call, inputs, shapes) else []
        deciding = [(i, inputs[i]) for i in call.binding.ref_inputs or range(len(inputs))]
        chosen = [_split_along(axis, splits, deciding) for axis in range(mesh.ndim)]
        unsplit = Partial() if results_vary else Replicate()
        plans = [
            _Plan(mesh, x.shape, tuple(_role(s.inputs[i]) if s else unsplit for s in chosen))
            for i, x in enumerate(inputs)
        ]
        for position in call.binding.ref_inputs:
            _require_in_place(names[position], inputs[position], plans[position])
    outputs = _shielded(call, inputs, launch(call, list(map(_ToShard.apply, inputs, plans))))
    torch.autograd.graph.increment_version([inputs[i] for i in call.binding.ref_inputs])
    if results_vary:
        return [_of_first_rank(y, mesh) for y in outputs]
    plans = [
        _Plan(
            mesh,
            torch.Size(shape) if shape.is_known else outputs[i].shape,
            tuple(_role(s.outputs[i]) if s else unsplit for s in chosen),
        )
        for i, shape in enumerate(shapes)
    ]
    return list(map(_FromShard.apply, outputs, plans))


def _on_mesh(name: str, tensor: torch.Tensor, mesh: Any, is_guest: bool) -> DTensor:
    if isinstance(tensor, DTensor):
        if tensor.device_mesh != mesh:
            raise ValidationError(f"input {name} is on another device mesh than those before it")
        return tensor
    if tensor.ndim and not (is_guest or private.replicates_implicitly(DTensor)):
        raise ValidationError(
            f"input {name} is a plain tensor, but another is a DTensor. "
            "Say how it is distributed, with DTensor.from_local or distribute_tensor"
        )
    return _FromShard.apply(tensor, _Plan.alike(mesh, tensor, Replicate()))


def _may_split(call: BoundCall, inputs: Sequence[DTensor], shapes: Sequence[Shape]) -> bool:
    """The gradient is split as the call is, and a surrogate may need the whole batch."""
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if is_recorded and call.binding.op_def.has_surrogate_gradient:
        return False
    return all(shape.is_known for shape in shapes)


def _split_along(
    mesh_axis: int, splits: Sequence[Split], inputs: Sequence[tuple[int, DTensor]]
) -> Split | None:
    """One that leaves one of these inputs as it is, or None if every rank is to do all the work."""
    for position, tensor in inputs:
        placement = tensor.placements[mesh_axis]
        for split in splits:
            if type(placement) is Shard and placement.dim == split.inputs[position]:
                return split
    return None


def _role(axis: int | None) -> Any:
    return Partial() if axis is None else Shard(axis)


def _require_in_place(name: str, tensor: DTensor, plan: _Plan) -> None:
    if tensor.placements != plan.placements:
        raise ValidationError(
            f"input {name} is a Ref, so it cannot be moved from {tensor.placements} to "
            f"{plan.placements}. Refs must be replicated, or else be sharded alike along the '...' "
            "of a .batched() op"
        )


def _shielded(call: BoundCall, inputs: Sequence[DTensor], outputs: Sequence[Any]) -> list[Any]:
    """Autograd has saved shards, and does not notice when their DTensors are changed in place.

    So an output that it may have saved is copied, and such an input is watched.
    """
    binding, is_declared = call.binding, bool(call.op.derivative.origin)

    def may_be_saved(slot: tuple[str, ArgDef]) -> bool:
        return not is_declared or is_saved(binding.op_def, slot[1].name)

    watched = [x.detach() for x in compress(inputs, map(may_be_saved, binding.inputs.slots))]
    outputs, is_recorded = list(outputs), any(y.requires_grad for y in outputs)
    for position, slot in enumerate(binding.visible.slots) if is_recorded else ():
        y = outputs[position].clone() if may_be_saved(slot) else outputs[position]
        outputs[position] = _Watch.apply(y, *watched) if y.requires_grad else y
    return outputs


class _Watch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *watched: DTensor) -> torch.Tensor:
        ctx.save_for_backward(*watched)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, *[None for _ in ctx.saved_tensors]  # it raises if one has changed


def _of_first_rank(result: torch.Tensor, mesh: Any) -> DTensor:
    """Replicas must be equal, and so must their gradients, although the op has state."""
    is_first = torch.tensor(not any(mesh.get_coordinate()), device=result.device)
    term = torch.where(is_first, result, torch.zeros_like(result))
    total = _FromShard.apply(term, _Plan.alike(mesh, result, Partial()))
    everywhere = _Plan.alike(mesh, result, Replicate())
    return _FromShard.apply(_ToShard.apply(total, everywhere), everywhere)


class _Plan(NamedTuple):
    mesh: Any
    shape: torch.Size
    """Of the whole tensor, which shards of unequal sizes do not tell."""
    roles: tuple[Any, ...]

    @staticmethod
    def alike(mesh: Any, tensor: torch.Tensor, role: Any) -> _Plan:
        return _Plan(mesh, tensor.shape, (role,) * mesh.ndim)

    @property
    def placements(self) -> tuple[Any, ...]:
        return tuple(Replicate() if role.is_partial() else role for role in self.roles)


# Each step is the other's gradient, so derivatives of every order are right. Those of `to_local`
# and `redistribute` lose terms after the first.


class _Step(torch.autograd.Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, _Plan], output: Any) -> None:
        _, ctx.plan = inputs


class _ToShard(_Step):
    @staticmethod
    def forward(tensor: DTensor, plan: _Plan) -> torch.Tensor:
        if tensor.placements != plan.placements:
            tensor = tensor.redistribute(placements=plan.placements)
        return tensor.to_local().detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _FromShard.apply(gradient, ctx.plan), None


class _FromShard(_Step):
    @staticmethod
    def forward(shard: torch.Tensor, plan: _Plan) -> DTensor:
        if shard.stride() != torch.empty_like(shard, device="meta").stride():
            shard = shard.clone()  # the whole is said to be dense, which a gradient need not be
        order = tuple(range(shard.ndim)) if shard.is_contiguous() else shard.dim_order()
        stride = torch.empty_permuted(plan.shape, order, device="meta").stride()
        return DTensor.from_local(shard, plan.mesh, plan.roles, shape=plan.shape, stride=stride)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> Any:
        return _ToShard.apply(gradient, ctx.plan), None
