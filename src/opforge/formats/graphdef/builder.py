"""Turns stored nodes into those of a Graph, through the same validation as any other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opforge.core.op import Op
from opforge.data.shapes import UNKNOWN
from opforge.defs.attr_def import AttrDef
from opforge.errors import FormatError, ValidationError
from opforge.formats import gaps
from opforge.formats.graphdef import marks
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.values import single
from opforge.formats.kept import check_derived, check_residuals
from opforge.formats.request import Budget, Cut
from opforge.graph.builtins import Placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.support.location import Location
from opforge.support.messages import brief, plural

_BYTES_PER_LISTED_OUTPUT = 1024
"""An attr of a few bytes can ask for a million outputs, so those count against the budget."""


WithFunctions = Callable[[StoredNode, dict[str, Any], Sequence[Value]], dict[str, Any]]
"""From a node, its attrs and its inputs to the attrs with functions in the place of their names."""


class Builder:
    def __init__(
        self, stored: StoredGraph, made_at: Location, with_functions: WithFunctions
    ) -> None:
        self.graph = Graph()
        self._stored, self._made_at, self._with_functions = stored, made_at, with_functions
        self._values: dict[Port, Value] = {}
        self._nodes: defaultdict[str, list[Node]] = defaultdict(list)
        """What became of each stored node: itself, or a placeholder for each cut output."""

    def add_node(self, stored: StoredNode, op: Op) -> None:
        declared, defaults = op.op_def.attrs_by_name, set(stored.texts(marks.DEFAULTS))
        # An attr from a later declaration changes nothing while it has its default.
        names = [name for name in stored.attr_names if name in declared or name not in defaults]
        attrs = self._stored.attrs(stored, names)
        for name, value in attrs.items():
            if name in declared and declared[name].kind == "float":
                attrs[name] = _within_bounds(value, declared[name])
        attrs |= {name: None for name in stored.texts(marks.NONE) if name in declared}
        with _about(stored):
            check_derived(op, stored.with_gaps(stored.inputs), attrs, stored.kept)
        inputs = [self.value(port, f"node {brief(stored.name)}") for port in stored.inputs]
        if stored.funcs:
            attrs = self._with_functions(stored, attrs, inputs)
        if (key := _sole_type_list(op)) and (inputs or not op.op_def.inputs[0].is_optional):
            attrs.setdefault(key, [value.dtype for value in inputs])
        controls = [node for name in stored.controls for node in self._nodes[name]]
        row = stored.with_gaps(inputs)
        node = self._add(stored, op, row, attrs, stored.name, dict.fromkeys(controls))
        self._values.update({Port(stored.name, value.index): value for value in node.outputs})

    def add_placeholder(self, port: Port, cut: Cut) -> None:
        stored, shape = self._stored.nodes[port.node], cut.shape
        if stored.op in ("Placeholder", "PlaceholderWithDefault") and shape is None:
            attrs = self._stored.attrs(stored, {"shape"} & set(stored.attr_names))
            shape = attrs.get("shape")
        name = f"{port.node}_{port.output}" if port.output else port.node
        while port.output and (name in self._stored.nodes or name in self.graph):
            name += "_"
        attrs = {"dtype": cut.dtype, "shape": UNKNOWN if shape is None else shape}
        (self._values[port],) = self._add(stored, Placeholder, [], attrs, name, ()).outputs
        if port.output:
            self.graph.add_alias(str(port), self._values[port])

    def value(self, port: Port, reader: str) -> Value:
        self.check_port(port)
        if port not in self._values:
            count = plural(len(self.graph.node(port.node).outputs), "output")
            raise FormatError(
                f"dangling input: {reader} needs {brief(str(port))}, but that node has {count}"
            )
        return self._values[port]

    def check_port(self, port: Port) -> None:
        """Refuse to read a residual in whose place the op now gives something else."""
        stored = self._stored.nodes[port.node]
        if port.output and 0 < stored.kept.first_residual <= port.output:
            with _about(stored):
                for node in self._nodes[port.node]:
                    if node.op is not Placeholder:  # which stands for whatever the caller feeds
                        check_residuals(node.op, node.binding, stored.kept)

    def add_aliases(self) -> None:
        for name, port in self._stored.aliases.items():
            if port in self._values:
                self.graph.add_alias(name, self._values[port])

    def _add(
        self,
        stored: StoredNode,
        op: Op,
        row: Sequence[Value | None],
        attrs: Mapping[str, Any],
        name: str,
        controls: Iterable[Node],
    ) -> Node:
        try:
            node = self.graph.add_node(
                op,
                gaps.present(row),
                attrs,
                name,
                absent=gaps.absent_from(op, row, attrs),
                control_inputs=controls,
                label="" if op is Placeholder else stored.text(marks.LABEL),
                device=stored.text(marks.DEVICE) or "cpu",
                made_at=self._made_at,
            )
        except ValidationError as error:
            error.blame(op.name, name, self._made_at)
            raise
        node.placement = stored.message.device
        self._nodes[stored.name].append(node)
        return node


@contextmanager
def _about(node: StoredNode) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{node.op} (node {brief(node.name)}): {error}") from None
    except ValidationError as error:
        error.blame(node.op, node.name)
        raise


def _sole_type_list(op: Op) -> str | None:
    """The attr that lists the types of all inputs, and that a node may therefore leave out."""
    args = op.op_def.inputs
    is_one = len(args) == 1 and op.op_def.is_list(args[0]) and not args[0].number_attr
    return args[0].type_attr if is_one else None


def spend(budget: Budget, node: StoredNode, op: Op) -> None:
    budget.spend(sum(map(node.attr_bytes, node.attr_names)), f"node {brief(node.name)}")
    for arg in op.op_def.results:
        if arg.number_attr and arg.number_attr in node.message.attr:
            count = max(0, node.message.attr[arg.number_attr].i)
            budget.spend(count * _BYTES_PER_LISTED_OUTPUT, f"the outputs of {brief(node.name)}")


def _within_bounds(value: Any, attr: AttrDef) -> Any:
    """TensorFlow stores 0.1 as a float32 just above 0.1, which must still count as `<= 0.1`."""
    if isinstance(value, tuple):
        return tuple(_within_bounds(item, attr) for item in value)
    if not isinstance(value, float) or attr.bounds.admits(value):
        return value
    near = [bound.limit for bound in attr.bounds if single(bound.limit) == value]
    return near[0] if near else value
