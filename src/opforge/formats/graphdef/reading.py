"""Builds a Graph from a GraphDef, through the same validation as any other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any

from opforge.core.op import Op
from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN
from opforge.defs.attr_def import AttrDef
from opforge.errors import FormatError, NodeLookupError, OpForgeError, ValidationError
from opforge.formats import gaps
from opforge.formats.graphdef import marks
from opforge.formats.graphdef.cutting import needed_nodes
from opforge.formats.graphdef.stored import Port, StoredGraph, StoredNode
from opforge.formats.graphdef.survey import Survey
from opforge.formats.graphdef.values import single
from opforge.formats.kept import check_derived, check_residuals
from opforge.formats.missing import missing_ops_error
from opforge.formats.ordering import in_order
from opforge.formats.request import Budget, Cut, Request
from opforge.graph.builtins import Placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.support.location import Location
from opforge.support.messages import brief, plural

_BYTES_PER_LISTED_OUTPUT = 1024
"""An attr of a few bytes can ask for a million outputs, so those count against the budget."""


def load(path: Path, request: Request) -> Graph:
    stored = StoredGraph(path)
    survey = Survey(stored, request.registry)
    cuts = _cut_ports(stored, survey, request.inputs)
    outputs = None if request.outputs is None else list(map(stored.port, request.outputs))
    nodes = needed_nodes(stored, cuts, outputs)
    for port, cut in cuts.items():
        dtype = survey.type_of(port) or _inferred_type(stored, survey, port, request.budget)
        cut.check_dtype(str(port), dtype)
    if missing := survey.missing(nodes):
        raise missing_ops_error(missing)
    ops = {node: op for node in nodes if (op := survey.op_of(node))}
    for node, op in ops.items():
        _spend(request.budget, node, op)

    reader = _Reader(stored, Location(str(path), 0))
    kept = {node.name for node in nodes}
    for port, cut in cuts.items():
        if port.node not in kept:
            reader.add_placeholder(port, cut)
    for node, op in ops.items():
        reader.add_node(node, op)
    reader.add_aliases()
    for port, cut in cuts.items():
        _check_cut(reader.graph.value(str(port)), cut)
    for port in outputs or ():
        if port.output:
            reader.check_port(port)
            reader.graph.value(str(port))  # raises if the node has too few outputs
    return reader.graph


class _Reader:
    def __init__(self, stored: StoredGraph, made_at: Location) -> None:
        self.graph = Graph()
        self._stored, self._made_at = stored, made_at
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
        inputs = [self._input(stored, port) for port in stored.inputs]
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

    def _input(self, stored: StoredNode, port: Port) -> Value:
        self.check_port(port)
        if port not in self._values:
            count = plural(len(self.graph.node(port.node).outputs), "output")
            raise FormatError(
                f"dangling input: node {brief(stored.name)} needs {brief(str(port))}, "
                f"but that node has {count}"
            )
        return self._values[port]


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


def _cut_ports(stored: StoredGraph, survey: Survey, inputs: Mapping[str, Cut]) -> dict[Port, Cut]:
    cuts: dict[Port, Cut] = {}
    for name, cut in inputs.items():
        port = stored.port(name)
        if port in cuts:
            raise ValidationError(f"input {brief(str(port))} is given twice")
        node = stored.nodes[port.node]
        if (types := survey.declared_types(node, "results")) is not None:
            if port.output >= len(types):
                what = "a placeholder" if node.op == "Placeholder" else f"that {node.op} node"
                raise NodeLookupError(
                    f"input {brief(name)} is not in the file: "
                    f"{what} has {plural(len(types), 'output')}"
                )
            cut.check_dtype(name, types[port.output])
        cuts[port] = cut
    return cuts


def _inferred_type(stored: StoredGraph, survey: Survey, port: Port, budget: Budget) -> DType | None:
    """A node may leave its type attrs to its inputs, so build it on placeholders for those."""
    cut_node = stored.nodes[port.node]
    if (op := survey.op_of(cut_node)) is None:
        return None
    # A type that cannot be read is an error, since it is not the type of the cut.
    type_attrs = {arg.type_attr for arg in op.op_def.results}
    stored.attrs(cut_node, [name for name in cut_node.attr_names if name in type_attrs])

    def untyped_parents(name: str) -> list[str]:
        return [x.node for x in stored.nodes[name].inputs if not survey.type_of(x)]

    reader = _Reader(stored, Location("", 0))
    with suppress(OpForgeError, KeyError):  # what is cut off need not be valid
        nodes = [stored.nodes[name] for name in in_order([port.node], untyped_parents)]
        built = {node.name for node in nodes}
        for source in {x for node in nodes for x in node.inputs if x.node not in built}:
            if dtype := survey.type_of(source):
                reader.add_placeholder(source, Cut(dtype, UNKNOWN))
        for node in nodes:
            if (op := survey.op_of(node)) is None:
                return None
            _spend(copy(budget), node, op)
            reader.add_node(node, op)
        return reader.graph.value(str(port)).dtype
    return None


def _check_cut(value: Value, cut: Cut) -> None:
    """A node that is needed for its other outputs stays, and a feed overrides the cut one."""
    cut.check_dtype(value.name, value.dtype)
    if not value.shape.is_compatible_with(cut.shape):
        raise ValidationError(
            f"input {brief(value.name)} has shape {cut.shape}, but the file has {value.shape}"
        )


def _spend(budget: Budget, node: StoredNode, op: Op) -> None:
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
