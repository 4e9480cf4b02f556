"""What `torch.compile` traces in place of an op."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch

from opforge.bridges import to_torch
from opforge.bridges.routes import deployment
from opforge.bridges.torch.modes import in_graph
from opforge.bridges.torch.private import never_compiled, stand_in_of
from opforge.core.op import Op
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.support.scope import contained

_torch_ops: WeakValueDictionary[str, Any] = WeakValueDictionary()
_serials = itertools.count()
_SEQUENCES = list, tuple  # the compiler of PyTorch 2.9 cannot trace a union


def opforge_call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """The compiler runs this on fake tensors, so a compiled call is checked as an eager one is."""
    return _run_in_graph(_torch_ops[name].function, args, keywords)


@contained
def _run_in_graph(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    in_graph.set(True)
    return function(*args, **keywords)


class StandIns:
    """Those of one TorchOp. `torch.compile` compiles again when it finds another name on one."""

    def __init__(self) -> None:
        self._revision: object = None
        self._made: dict[object, Callable[..., Any]] = {}

    def current(self, torch_op: Any, for_handle: bool) -> Callable[..., Any]:
        revision = torch_op.name, torch_op.serial, _traced_parts(torch_op.op)
        if revision != self._revision:
            self._revision, self._made = revision, {}
        if (key := (deployment(), for_handle)) not in self._made:
            name = f"{torch_op.name} {next(_serials)}"
            self._made.setdefault(key, _stand_in(torch_op, name, for_handle))
        return self._made[key]


def may_be_inlined(op: Op) -> bool:
    table = op.kernel_table
    return bool(table.array_api_kernels or op.decomposed or table.compiled_kernels)


def _traced_parts(op: Op) -> object:
    """What a compiled program holds of an op. A kernel that it calls back is found on every run."""
    derivative, table = op.derivative, op.kernel_table
    derived = [_traced_parts(x) for x in (derivative.gradient_op, derivative.jvp_op) if x]
    return derivative, may_be_inlined(op) and table, derived


def _stand_in(torch_op: Any, name: str, for_handle: bool) -> Callable[..., Any]:
    """It passes the op by name, since the compiler tells functions apart only by their code."""
    _torch_ops[name] = torch_op
    torch.compiler.allow_in_graph(opforge_call)
    torch.compiler.assume_constant_result(_name_with_label)
    on_plain_data = None
    if for_handle:  # without a tensor among its arguments, that gives no tensors
        never_compiled(Op._first_call)
        on_plain_data = torch.compiler.disable(torch_op.op.using(torch_op.label).__call__)

    def traced(*args: Any, **keywords: Any) -> Any:
        if not _has_tensor([args, list(keywords.values())]) and on_plain_data is not None:
            return on_plain_data(*args, **keywords)
        return _call_in_graph(name, *args, **keywords)

    vars(traced)["name"] = name
    return traced


def traced_to_torch(op: Op, label: str) -> Callable[..., Any]:
    """`to_torch` inside a compiled function, where a handle shows nothing but its stand-in."""
    name = _name_with_label(stand_in_of(op).name, label)
    return functools.partial(_call_in_graph, name)


def _name_with_label(name: str, label: str) -> str:
    return str(stand_in_of(to_torch(_torch_ops[name].op, label=label)).name)


def _call_in_graph(name: str, /, *args: Any, **keywords: Any) -> Any:
    attrs = {keyword: storable(value) for keyword, value in keywords.items()}
    return opforge_call(name, *storable(args), **attrs)


def _has_tensor(value: Any) -> bool:
    if isinstance(value, _SEQUENCES):
        return any(_has_tensor(item) for item in value)
    return isinstance(value, torch.Tensor)


def storable(value: Any) -> Any:
    """An argument in a form that a graph can hold."""
    if isinstance(value, DType):
        return value.name
    if isinstance(value, Shape):
        return value.dims
    if isinstance(value, _SEQUENCES):
        return [storable(item) for item in value]
    return value
