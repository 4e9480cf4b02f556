"""Constants, placeholders and scopes: what a graph is built with, besides ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from opforge.core.call import Call
from opforge.data.dtypes import DTypeLike
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, Library, device_scope, get_device, library_of
from opforge.data.shapes import ShapeLike
from opforge.data.tensor import Tensor, unwrap
from opforge.errors import ValidationError, blaming
from opforge.graph.builtins import Const, Placeholder, const_call
from opforge.graph.graph import Graph, Scope, check_name
from opforge.graph.node import Node, Value
from opforge.graph.ranks import standing_in
from opforge.support.scope import active_scope, active_trace, setting


def constant(value: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Any:
    """A graph value that holds a copy of `value`, on its device. Outside any graph, a Tensor."""
    scope = active_scope.get()
    if isinstance(value, Handle):
        return _source(scope.graph, const_call(value, name, dtype), None) if scope else value
    with blaming(Const.name, name):
        tensor = Tensor(value, dtype)
    if scope is None:
        return tensor
    device = library_of(unwrap(tensor)) or CPU
    place = None if device is CPU or device_scope.get().device else device
    return _source(scope.graph, const_call(device.to_numpy(tensor.data), name), place)


def placeholder(
    dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None, *, device: str | None = None
) -> Value:
    """A value to be fed when the graph runs. With no `shape`, even its rank is left open.

    A size may be None, or a name such as `"batch"`. Feeds must agree on the sizes of one name.
    """
    scope = active_scope.get()
    if scope is None:
        raise ValidationError("a placeholder needs a graph; make it inside `with of.Graph():`")
    call = Call(Placeholder, (), (), {"dtype": dtype, "shape": shape}, name)
    value = _source(scope.graph, call, None if device is None else get_device(device))
    return standing_in(value, shape)


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Prefix the names of new nodes. Outside a graph it does nothing."""
    check_name(name)
    scope = active_scope.get()
    if scope:
        prefix = scope.graph.claim_prefix(scope.prefix + name.removesuffix("/"))
        scope = scope._replace(prefix=prefix)
    with setting(active_scope, scope):
        yield


@contextmanager
def control_dependencies(dependencies: Iterable[Any]) -> Iterator[None]:
    """Have new nodes wait for these nodes or values. Eager results have nothing to wait for."""
    if isinstance(dependencies, Node | Value):
        dependencies = [dependencies]
    items, scope = list(dependencies), active_scope.get()
    if trace := active_trace():
        items = trace.without_outer(items)
    graphs = [item.graph for item in items if isinstance(item, Node | Value)]
    if graphs or scope:
        graph: Graph = graphs[0] if graphs else scope.graph
        inner = graph.scope()
        nodes = dict.fromkeys([*inner.control_inputs, *map(graph.own_node, items)])
        scope = Scope(graph, inner.prefix, tuple(nodes), inner.outer if inner is scope else scope)
    with setting(active_scope, scope):
        yield


def _source(graph: Graph, call: Call, device: Library | None) -> Value:
    with blaming(call.op.name, call.name):
        return graph.add(call, device).outputs[0]
