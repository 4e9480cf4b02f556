"""A graph of validated nodes."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from opforge.core.call import BoundCall, Call
from opforge.core.handlers import choose
from opforge.core.op import Op
from opforge.data.libraries import CPU, Library, get_device
from opforge.errors import NodeLookupError, ValidationError, blaming
from opforge.graph import drawing
from opforge.graph.capturing import Trace
from opforge.graph.node import Node, Value
from opforge.graph.validation import make_node, name_data_sizes
from opforge.support.forks import new_lock
from opforge.support.location import Location, user_location
from opforge.support.messages import brief, plural, suggest
from opforge.support.scope import active_scope

_OUTPUT_NAME = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)


class Scope(NamedTuple):
    graph: Graph
    prefix: str = ""
    control_inputs: tuple[Node, ...] = ()
    outer: Scope | None = None
    """What was active before the graph was entered."""


class Added(NamedTuple):
    node: Node
    outputs: Sequence[Value]
    """What the caller gets, which a subclass may give in place of the node's own."""


class _SureExit:
    """Ctrl-C can strike as a `with` block starts or ends, and leave its graph open for good.

    The block holds the bound `__exit__` meanwhile, so the graph is left when that is dropped.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __get__(self, graph: Graph | None, owner: type) -> Callable[..., None]:
        if graph is None:
            return self._function
        bound, outer = functools.partial(self._function, graph), active_scope.get()

        def leave_if_open() -> None:
            if (scope := active_scope.get()) and scope.graph is graph and scope.outer is outer:
                active_scope.set(outer)

        weakref.finalize(bound, leave_if_open)
        return bound


class Graph:
    """Inside `with Graph()`, or given a graph's values, an op adds a node instead of running."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._aliases: dict[str, Value] = {}
        self._suffixes: dict[str, int] = {}
        self._prefixes: set[str] = set()
        self._lock = new_lock()
        self._is_frozen = False
        self.trace: Trace | None = None

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node, in the order in which they were added."""
        return tuple(self._nodes.values())

    def node(self, name: str) -> Node:
        """The node of this name. Raises a LookupError if there is none."""
        if name not in self._nodes:
            hint = suggest(str(name), list(self._nodes)[:5000])
            raise NodeLookupError(f"the graph has no node {brief(name)}{hint}")
        return self._nodes[name]

    def value(self, name: str) -> Value:
        """The output that `"node:1"` names. A bare `"node"` is its first."""
        if name in self._aliases:
            return self._aliases[name]
        parts = _OUTPUT_NAME.fullmatch(str(name))
        node, index = (self.node(parts[1]), int(parts[2])) if parts else (self.node(name), 0)
        if index >= len(node.outputs):
            count = plural(len(node.outputs), "output")
            raise NodeLookupError(f"there is no {brief(name)}: node {node.name!r} has {count}")
        return node.outputs[index]

    def draw(self) -> Any:
        """A `graphviz.Digraph`, with dtypes and shapes on its edges. It needs the extra `draw`."""
        return drawing.draw(self.nodes)

    def add_alias(self, name: str, value: Value) -> None:
        """Let a value keep a name from a file that no node could give it, such as `"split:1"`."""
        node = self.own_node(value)
        with self._lock:
            parts = _OUTPUT_NAME.fullmatch(name)
            owner = self._nodes.get(parts[1] if parts else name)
            is_real = owner and (not parts or int(parts[2]) < len(owner.outputs))
            if is_real or name in self._aliases:
                raise ValidationError(f"the name {brief(name)} is taken")
            self._aliases[name] = value
            node.aliases += ((name, value.index),)

    def add_node(
        self,
        op: Op,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        name: str,
        *,
        absent: Collection[str] = (),
        control_inputs: Iterable[Node] = (),
        label: str = "",
        device: str | None = None,
        made_at: Location | None = None,
    ) -> Node:
        """Add a node as files store one: with flat inputs, its full name and no scope."""
        with blaming(op.name, name):
            scope = Scope(self, "", tuple(map(self.own_node, control_inputs)))
            layout = op.op_def.flat_inputs or op.op_def.resolve(attrs, absent).inputs
            layout.require_count(len(inputs))
            call = Call(op, inputs, layout.lengths, attrs, name, label)
            place = get_device(device) if device else None
            bound = choose(inputs).bind(call)
            return self._add(bound, inputs, scope, made_at or user_location(), place)

    def add(self, call: Call, device: Library | None = None) -> Added:
        """Add a node in the current scope. `device` overrules the one that it would get."""
        return self.add_bound(choose(call.inputs).bind(call), call.inputs, device)

    def add_bound(
        self, call: BoundCall, inputs: Sequence[Any], device: Library | None = None
    ) -> Added:
        """Every new node but a loaded one comes this way."""
        node = self._add(call, inputs, self.scope(), user_location(), device)
        return Added(node, node.outputs)

    def add_source(self, call: BoundCall) -> Node:
        """Add a node with no inputs, on the CPU and in no scope."""
        return self._add(call, (), Scope(self), user_location(), CPU)

    def empty_like(self) -> Graph:
        """For a function that is traced while this graph is being built."""
        return Graph()

    def freeze(self) -> None:
        self._is_frozen, self.trace = True, None

    def scope(self) -> Scope:
        """The innermost scope that the running code has entered in this graph."""
        scope: Scope | None = active_scope.get()
        while scope and scope.graph is not self:
            scope = scope.outer
        return scope or Scope(self)

    def own_node(self, item: Node | Value) -> Node:
        node = item.node if isinstance(item, Value) else item
        if not isinstance(node, Node):
            raise ValidationError(f"{brief(item)} is not a node or a value of a graph")
        if node.graph is not self:
            raise ValidationError(f"{item!r} belongs to another graph")
        return node

    def claim_prefix(self, name: str) -> str:
        """A prefix for a name scope, which differs from any before."""
        with self._lock:
            prefix = self._unused(name, self._prefixes)
            self._prefixes.add(prefix)
        return prefix + "/"

    def _add(
        self,
        call: BoundCall,
        inputs: Sequence[Any],
        scope: Scope,
        made_at: Location,
        device: Library | None,
    ) -> Node:
        if self._is_frozen:
            raise ValidationError(
                "it takes a value from inside a function, whose tracing is over. "
                "Return that value from the function"
            )
        if call.name is not None:
            check_name(call.name)
        node, constants = make_node(call, inputs, self, made_at, device)
        node.control_inputs, node.label = scope.control_inputs, call.label
        with self._lock:
            name = self._node_name(call, scope)
            if constants:
                slots = [slot.replace("[", "_").rstrip("]") for slot in call.binding.inputs.names]
                for position, constant in constants.items():
                    self._insert(constant, self._unused(f"{name}/{slots[position]}", self._nodes))
            self._insert(node, name)
        if call.binding.op_def.data_sizes:
            name_data_sizes(node)
        return node

    def _node_name(self, call: BoundCall, scope: Scope) -> str:
        if call.name is None:
            return self._unused(scope.prefix + call.op.name.replace(">", "_"), self._nodes)
        name = scope.prefix + call.name
        if name in self._nodes:
            made_at = self._nodes[name].made_at
            raise ValidationError(f"the graph already has a node of this name, made at {made_at}")
        return name

    def _unused(self, stem: str, taken: Any) -> str:
        name = stem
        while name in taken:
            suffix = self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        return name

    def _insert(self, node: Node, name: str) -> None:
        node.graph, node.name, node.position = self, name, len(self._nodes)
        self._nodes[name] = node

    def __enter__(self) -> Self:
        active_scope.set(self.scope()._replace(outer=active_scope.get()))
        return self

    @_SureExit
    def __exit__(self, *exception: object) -> None:
        scope = active_scope.get()
        active_scope.set(scope.outer if scope else None)

    def __len__(self) -> int:
        return len(self._nodes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __contains__(self, name: object) -> bool:
        return name in self._nodes

    def __getstate__(self) -> list[tuple[Any, ...]]:
        """A flat list, since pickle would recurse along a chain of nodes."""
        attrs: dict[object, dict[str, Any]] = {}
        return [
            (
                node.op,
                [(value.node.position, value.index) for value in node.inputs],
                attrs.get(node.binding) or attrs.setdefault(node.binding, dict(node.attrs)),
                node.name,
                [control.position for control in node.control_inputs],
                (node.label, node.device.name, node.made_at),
                (node.placement, node.aliases, node.is_pinned),
                *node.binding.inputs.absent,
            )
            for node in self.nodes
        ]

    def __setstate__(self, rows: list[tuple[Any, ...]]) -> None:
        Graph.__init__(self)
        nodes: list[Node] = []
        for op, inputs, attrs, name, controls, (label, device, made_at), notes, *absent in rows:
            node = self.add_node(
                op,
                [nodes[position].outputs[index] for position, index in inputs],
                attrs,
                name,
                absent=absent,
                control_inputs=[nodes[position] for position in controls],
                label=label,
                device=device,
                made_at=made_at,
            )
            node.placement, aliases, node.is_pinned = notes
            for alias, index in aliases:
                self.add_alias(alias, node.outputs[index])
            nodes.append(node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (), self.__getstate__()

    def __repr__(self) -> str:
        return f"<Graph of {plural(len(self), 'node')}>"

    def _repr_svg_(self) -> str | None:
        return drawing.notebook_svg(self.nodes)


def check_name(name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ValidationError(f"a name is a printable string, not {brief(name)}")
    if name.startswith("^") or _OUTPUT_NAME.fullmatch(name):
        raise ValidationError("a name cannot start with '^', or end in ':' and a number")
