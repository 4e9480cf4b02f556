"""The `torch.library` op behind an opforge op."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.library import CustomOpDef

from opforge.bridges import batching, to_torch
from opforge.bridges.bound import BoundCall
from opforge.bridges.frameworks import TORCH, hide_from_compilers
from opforge.bridges.torch import autograd, compiling, cuda, fakes, state
from opforge.bridges.torch.schema import Schema
from opforge.bridges.torch.tensors import compute_on_host
from opforge.errors import ValidationError
from opforge.runtime.op import Op
from opforge.runtime.signature import docstring_of, signature_of
from opforge.runtime.wrapper import make_wrapper

NAMESPACE = "opforge"

# A compiled or exported program names its ops, so none is ever replaced or forgotten.
_by_op: dict[tuple[Op, str], TorchOp] = {}
_by_name: dict[str, TorchOp] = {}
_lock = threading.RLock()


class TorchOp(CustomOpDef):
    """A call takes all that the opforge op takes. `overload` takes only what its schema does."""

    def __init__(self, op: Op, label: str, name: str) -> None:
        self.op, self.label, self.schema = op, label, Schema(op, label)
        self._function = compiling.never_compiled(make_wrapper(op, label, TORCH))
        super().__init__(NAMESPACE, name, str(self.schema), self._function)
        self.overload = self._opoverload
        self.__doc__, self.__signature__ = docstring_of(op.op_def), signature_of(op.op_def)
        self._lib.impl(name, self._compute, "CompositeExplicitAutograd")
        self.register_fake(self._infer)
        self.register_vmap(self._map)
        op_def = op.op_def
        has_refs = any(arg.is_ref for arg in op_def.inputs)
        if (op_def.is_stateful or not op_def.outputs) and not has_refs:
            self.register_effect(torch.library.EffectType.ORDERED)
        if state.results_vary(op):
            self._lib.impl(name, state.vmap_kernel(self.overload, self.schema), "FuncTorchVmapMode")

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._function(*args, **keywords)

    def stand_in(self, for_handle: bool) -> Callable[..., Any]:
        """What `torch.compile` traces. It compiles again when it finds another name here.

        A program calls the op of a gradient kernel directly, so it is outdated along with that.
        """
        name = f"{self._name} {id(None if self.op.gradient_rule else self.op.gradient_op)}"
        return compiling.stand_in(name, self.op, self._function, for_handle)

    def launch(self, call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self.schema.outputs(self.overload(*self.schema.write(call, inputs)))

    def _register_autograd_dispatcher_impl(self) -> None:
        # The inherited kernel fails under torch.func.grad, and drops forward-mode tangents.
        kernel = autograd.make_kernel(self.op, self._opoverload, self.schema)
        self._lib.impl(self._name, kernel, "Autograd", with_keyset=True)

    @compiling.never_compiled
    def _compute(self, *args: Any) -> Any:
        call, inputs = self.schema.read(args)
        if (gpu := cuda.gpu_of(inputs)) and cuda.has_kernel(call):
            return self.schema.results(call.binding, cuda.compute(call, inputs, gpu))
        outputs = compute_on_host(call, inputs)
        if elsewhere := [tensor.device for tensor in inputs if not tensor.is_cpu]:
            outputs = [output.to(elsewhere[0]) for output in outputs]
        return self.schema.results(call.binding, outputs)

    def _infer(self, *args: Any) -> Any:
        call, inputs = self.schema.read(args)
        dims = [tuple(tensor.shape) for tensor in inputs]
        return self.schema.results(call.binding, fakes.outputs_of(call, inputs, dims))

    @compiling.never_compiled
    def _map(self, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        call, inputs = self.schema.read(args)
        axes = self.schema.inputs(in_dims)
        if batching.maps_in_one_call(call, axes):
            folded, out_axes = batching.fold(call, inputs, axes, torch.movedim)
            outputs = self.launch(call, folded)
        else:
            outputs = self._loop(call, inputs, axes, info.batch_size)
            out_axes = [0] * len(outputs)
        binding = call.binding
        return self.schema.results(binding, outputs), self.schema.results(binding, out_axes)

    def _loop(
        self, call: BoundCall, inputs: Sequence[Any], axes: Sequence[int | None], size: int
    ) -> list[torch.Tensor]:
        for position in call.binding.ref_inputs:
            if axes[position] is None:
                name, _ = call.binding.inputs.slots()[position]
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


hide_from_compilers(TorchOp, lambda op: op.stand_in(for_handle=False))


def _restore(op: Op, label: str) -> Any:
    return to_torch(op, label=label)


def torch_op(op: Op, label: str) -> TorchOp:
    """The one TorchOp of an op. A later op of the same name gets a number after it."""
    found = _by_op.get((op, label))
    if found is None:
        with _lock:
            if (op, label) not in _by_op:
                base = _base_name(op, label)
                names = (f"{base}_{n}" if n > 1 else base for n in itertools.count(1))
                name = next(name for name in names if name not in _by_name)
                _by_name[name] = _by_op[op, label] = TorchOp(op, label, name)
            found = _by_op[op, label]
    return found


def _base_name(op: Op, label: str) -> str:
    """A saved program has only this to find the kernels by, so it spells out the label."""
    name = op.name.replace(">", "_").lstrip("_")
    escaped = re.sub("[^A-Za-z0-9]", lambda match: f"_x{ord(match[0]):x}_", label)
    return f"{name}__{escaped}" if label else name


def find(overload: Any) -> TorchOp | None:
    """The TorchOp behind the target of a node in an exported program, if it has one.

    `found.schema.read(node.args)` then gives the binding, for args that have a `dtype`.
    """
    if getattr(overload, "namespace", None) != NAMESPACE:
        return None
    return _by_name.get(overload.name().partition("::")[2])
