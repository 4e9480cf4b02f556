"""The `torch.library` op behind an opforge op."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.library import CustomOpDef

from opforge.binding.signature import docstring_of, signature_of
from opforge.bridges import batching, to_torch
from opforge.bridges.routes import is_deploying
from opforge.bridges.torch import (
    autocast,
    autograd,
    compiling,
    cuda,
    fakes,
    inlining,
    private,
    running,
    state,
)
from opforge.bridges.torch.definition import Definition, retire_outdated
from opforge.bridges.torch.schema import Schema
from opforge.bridges.torch.tensors import (
    are_distributed,
)
from opforge.core.call import BoundCall
from opforge.core.calling import Variant, make_function
from opforge.core.handlers import Handler
from opforge.core.op import Op
from opforge.errors import ValidationError, blaming
from opforge.releases import require_release
from opforge.support import trees

_AUTOCAST = functools.reduce(
    operator.or_,
    (torch.DispatchKeySet(getattr(torch.DispatchKey, x)) for x in autocast.KEYS.values()),
)


class TorchOp(CustomOpDef):
    """A call takes all that the opforge op takes. `overload` takes only what its schema does."""

    # All else is shared with its Definition, so that PyTorch's tools take the one for the other.
    __slots__ = ("definition", "function", "label", "op", "results_vary", "schema", "stand_ins")

    def __init__(self, op: Op, label: str, handler: Handler) -> None:
        self.op, self.label, self.schema = op, label, Schema(op, label)
        self.results_vary = state.results_vary(op)
        self.function = private.never_compiled(make_function(op, label, handler))
        private.never_compiled(cast(Variant, op.using(label)).__call__)
        self.stand_ins = compiling.StandIns()
        self.definition = Definition(self)
        object.__setattr__(self, "__dict__", vars(self.definition))
        self.definition.__name__, self.definition.__doc__ = op.name, docstring_of(op.op_def)
        self.definition.__signature__ = signature_of(op.op_def)

    register_autograd = Definition.register_autograd

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype) -> None:
        self.definition.register_autocast(device_type, cast_inputs)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)

    def stand_in(self, for_handle: bool) -> Callable[..., Any]:
        if self.definition.is_outdated:
            retire_outdated()
        return self.stand_ins.current(self, for_handle)

    def may_inline(self, inputs: Sequence[torch.Tensor]) -> bool:
        """A kernel that somebody has registered with PyTorch is reached only through the op."""
        if is_deploying.get():
            return True
        return compiling.may_be_inlined(self.op) and not self.definition.has_other_kernels(
            "CUDA" if cuda.gpu_of(inputs) else "CPU"
        )

    def launch(self, call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return call.binding.outputs.unpack(self.overload(*self.schema.write(call, inputs)))

    def autocast(self, *args: Any) -> Any:
        """The handle has made these casts already, but an exported program has not."""
        if self.definition.autocast_rules or not self.schema.admits(args):
            casts = iter(autocast.POLICY.cast_inputs(self.schema.unbound(args)))
            args = trees.map_leaves(lambda x: next(casts) if torch.is_tensor(x) else x, args)
        with torch.ExcludeDispatchKeyGuard(_AUTOCAST):
            return self.overload(*args)

    def record(self, keys: Any, *args: Any) -> Any:
        if self.results_vary:
            state.refuse_recomputation(self.op)
        call, inputs = self.schema.read(args)
        if private.is_transforming():  # DTensors come by here again once they are unwrapped
            if are_distributed(map(torch.func.debug_unwrap, inputs)):
                with blaming(self.op.name):
                    require_release("torch", "2.13", "torch.func on DTensors")
        elif are_distributed(inputs):
            from opforge.bridges.torch import distributed  # it takes a second to import

            return self.schema.result(call, distributed.run(call, inputs, self.launch))
        return autograd.record(self, keys, args, call, inputs)

    def inline(self, call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[Any] | None:
        return inlining.below_autograd(call, inputs) if self.may_inline(inputs) else None

    def check_randomness(self, *args: Any) -> Any:
        return state.check_randomness(self.overload, self.schema, args)

    def compute(self, *args: Any) -> Any:
        call, inputs = self.schema.read(args)
        return self.schema.result(call, running.results(call, inputs))

    def infer(self, *args: Any) -> Any:
        if torch.compiler.is_exporting():
            self.definition.keep_for_programs()
        call, inputs = self.schema.read(args)
        dims = [tuple(tensor.shape) for tensor in inputs]
        return self.schema.result(call, fakes.outputs_of(call, inputs, dims))

    def map(self, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        call, inputs = self.schema.read(args)
        count = len(call.binding.inputs.args)  # PyTorch drops those at the end that are None
        axes = call.binding.inputs.spread([*in_dims, *[None] * count][:count])
        if batching.maps_in_one_call(call, axes):
            folded, out_axes = batching.fold(call, inputs, axes, torch.movedim)
            outputs = self.launch(call, folded)
        else:
            outputs = self._loop(call, inputs, axes, info.batch_size)
            out_axes = [0] * len(outputs)
        return self.schema.result(call, outputs), self.schema.result(call, out_axes)

    def _loop(
        self, call: BoundCall, inputs: Sequence[Any], axes: Sequence[int | None], size: int
    ) -> list[torch.Tensor]:
        for position in call.binding.ref_inputs:
            if axes[position] is None:
                name = call.binding.inputs.names[position]
                problem = f"input {name} is a Ref, so vmap must map over it too"
                raise ValidationError(problem).blame(self.op.name)
        if size == 0:
            return fakes.no_outputs(call, inputs, batching.element_dims(inputs, axes))
        pairs = list(zip(inputs, axes, strict=True))
        rows = [
            self.launch(call, [x if axis is None else x.select(axis, i) for x, axis in pairs])
            for i in range(size)
        ]
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.op, self.label)


private.pass_for_overload(TorchOp)
private.trace_instances_as(TorchOp, lambda op: op.stand_in(for_handle=False))


def _restore(op: Op, label: str) -> Any:
    return to_torch(op, label=label)
