"""What `torch.compile` traces in place of an op, and the code that it must keep out of."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

from opforge.dtypes import DType
from opforge.runtime.op import Op
from opforge.shapes import Shape

F = TypeVar("F", bound=Callable[..., Any])

_functions: dict[str, Callable[..., Any]] = {}


def never_compiled(function: F) -> F:
    """Like `torch.compiler.disable`, but it costs nothing per call and imports no compiler.

    After a graph break, the compiler would otherwise rewrite a NumPy kernel in terms of PyTorch.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def opforge_call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """The compiler runs this on fake tensors, so a compiled call is checked as an eager one is."""
    return _functions[name](*args, **keywords)


@functools.cache
def stand_in(name: str, function: Callable[..., Any], handle: Op | None) -> Callable[..., Any]:
    """It passes the op by name, since the compiler tells functions apart only by their code."""
    _functions[name] = function
    torch.compiler.allow_in_graph(opforge_call)
    on_plain_data = None
    if handle:  # without a tensor among its arguments, it gives no tensors
        never_compiled(Op._first_call)
        on_plain_data = torch.compiler.disable(never_compiled(handle.using("")))

    def traced(*args: Any, **keywords: Any) -> Any:
        if not _has_tensor([args, list(keywords.values())]) and on_plain_data is not None:
            return on_plain_data(*args, **keywords)
        attrs = {keyword: _storable(value) for keyword, value in keywords.items()}
        return opforge_call(name, *_storable(args), **attrs)

    return traced


def _has_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_tensor(item) for item in value)
    return isinstance(value, torch.Tensor)


def _storable(value: Any) -> Any:
    """An argument in a form that a graph can hold."""
    if isinstance(value, DType):
        return value.name
    if isinstance(value, Shape):
        return value.dims
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    return value
