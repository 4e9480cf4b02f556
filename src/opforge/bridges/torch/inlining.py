"""Runs a kernel on PyTorch's own tensors: in the place of the op, or inside it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from opforge.bridges.routes import Route, is_deploying, tentatively
from opforge.bridges.torch import fakes, layouts, native, onnx_export, private
from opforge.bridges.torch.library import library_of
from opforge.bridges.torch.tensors import are_traced, to_array
from opforge.core.call import BoundCall
from opforge.core.tape import Row
from opforge.data.symbols import is_symbol
from opforge.errors import blaming
from opforge.support import trees


def route_of(call: BoundCall, inputs: Sequence[Any]) -> Route:
    """For a tracer. A kernel in PyTorch is hidden from it."""
    route = Route.of(call, library_of(inputs), is_tracing=True)
    is_opaque = route.kernel is not None and route.kernel.options.library == "torch"
    return route._replace(obstacle="it is one opaque op") if is_opaque else route


def instead_of_op(call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[Any] | None:
    """The outputs, if PyTorch is to see the kernel's ops and nothing of ours."""
    route, is_compiling = route_of(call, inputs), are_traced(inputs)
    if private.is_tracing():  # its sizes are tensors, which no shape rule takes
        route = route._replace(obstacle="torch.jit.trace cannot follow it. Use torch.export")
        route.require_no_python()
    if (torch.compiler.is_exporting() and is_deploying.get()) or onnx_export.is_active():
        return route.trace(_run, route, inputs)
    if is_compiling:
        route.require_no_python()
    if not route.is_followed:
        return None
    return _in_compiler(route, inputs) if is_compiling else _run(route, inputs)


def below_autograd(call: BoundCall, inputs: Sequence[torch.Tensor]) -> list[Any] | None:
    """The outputs, if `torch.compile` is to see the kernel's ops or its native op.

    Autograd then records the op. An exported program keeps the op itself, since its gradient could
    not be stored.
    """
    is_compiling = private.current_compilation() is not None
    if not is_compiling or torch.compiler.is_exporting() or private.is_transforming():
        return None
    route = route_of(call, inputs)
    if not are_traced(inputs):
        return None
    if route.can_link([x.ndim for x in inputs]):
        return tentatively(native.run, route, [x.detach() for x in inputs])
    if route.obstacle:
        return None
    outputs = _in_compiler(route, [x.detach() for x in inputs])
    if outputs is None:
        return None
    blanks = layouts.empty(call, inputs, [y.shape for y in outputs])
    return [blank.copy_(y.detach()) for blank, y in zip(blanks, outputs, strict=True)]


def compute(route: Route, inputs: Sequence[torch.Tensor]) -> list[Any]:
    """Inside the op, on real tensors."""
    call, library, inputs = route.call, library_of(inputs), [x.detach() for x in inputs]
    if route.demand.deployable:
        return _run(route, inputs)
    place, hosts = library.place, call.binding.host_inputs
    tensors = [to_array(x) if i in hosts else x.to(place) for i, x in enumerate(inputs)]
    # Triton launches on the current GPU.
    current = torch.cuda.device(place) if place.type == "cuda" else nullcontext()
    with current, library.without_autocast():
        return call.compute(tensors, library)


def gradients(call: BoundCall, inputs: Row, seeds: Row, needs: Row) -> list[Any] | None:
    """By PyTorch, from the array API kernel of an op whose values came from another kernel.

    That works for sizes that are symbols, and is far quicker than a walk over the standard ops.
    """
    if torch.is_grad_enabled() or not all(isinstance(x, torch.Tensor) for x in inputs):
        return None
    route = Route.to_follow(call, library_of(inputs))
    if route is None:
        return None
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_(need) for x, need in zip(inputs, needs, strict=True)]
        outputs = _in_compiler(route, leaves) if are_traced(inputs) else _run(route, leaves)
    if outputs is None:
        return None
    visible = zip(outputs[: call.binding.visible.count], seeds, strict=False)
    pairs = [(y, dy) for y, dy in visible if dy is not None and y.requires_grad]
    sources = list(itertools.compress(leaves, needs))
    ys, dys = [y for y, _ in pairs], [dy for _, dy in pairs]
    found = iter(torch.autograd.grad(ys, sources, dys, materialize_grads=True))
    return [next(found) if need else None for need in needs]


def _in_compiler(route: Route, inputs: Sequence[torch.Tensor]) -> list[Any] | None:
    """What cannot be traced stays an opaque op, whose kernel gets the same tensors.

    So does a call with a symbol for an attr, which is then checked on every run.
    """
    if route.call.binding.is_symbolic and not is_deploying.get():
        return None
    with private.without_data_sizes(inputs):
        return tentatively(_run, route, inputs)


def _run(route: Route, inputs: Sequence[torch.Tensor]) -> list[Any]:
    call, library = route.call, library_of(inputs)
    if call.binding.is_symbolic:
        _guard_attrs(call)
    tensors = [x if x.device == library.place else x.to(library.place) for x in inputs]
    with library.without_autocast():
        return route.run(tensors, fakes.shapes_of(call, [tuple(x.shape) for x in inputs]))


def _guard_attrs(call: BoundCall) -> None:
    """Comparing a symbol limits the program to the values that give the same answer."""
    binding = call.binding
    with blaming(call.op.name):
        for attr in binding.op_def.attrs:
            for value in filter(is_symbol, trees.leaves(binding.attrs[attr.name])):
                if not attr.bounds.admits(value):
                    attr.convert_element(int(value), f"attr {attr.name}")
        for check in call.op.binder.attr_checks:
            check.check_attrs(binding.attrs)
