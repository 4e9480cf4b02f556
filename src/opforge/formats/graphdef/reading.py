"""Loads the part of a GraphDef that a caller asks for."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path

from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN
from opforge.errors import NodeLookupError, OpForgeError, ValidationError
from opforge.formats.graphdef.bodies import Bodies
from opforge.formats.graphdef.builder import Builder, spend
from opforge.formats.graphdef.cutting import needed_nodes
from opforge.formats.graphdef.nodes import Port
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.survey import Survey
from opforge.formats.missing import missing_ops_error
from opforge.formats.ordering import in_order
from opforge.formats.request import Budget, Cut, Request
from opforge.graph.graph import Graph
from opforge.graph.node import Value
from opforge.support import progress
from opforge.support.location import Location
from opforge.support.messages import brief, plural


def load(path: Path, request: Request) -> Graph:
    return to_graph(StoredGraph.read(path, request.registry), path, request)


def to_graph(stored: StoredGraph, path: Path, request: Request) -> Graph:
    survey = Survey(stored, request.registry)
    cuts = _cut_ports(stored, survey, request.inputs)
    outputs = None if request.outputs is None else list(map(stored.port, request.outputs))
    nodes, pinned = needed_nodes(stored, cuts, outputs, request.budget)
    for port, cut in cuts.items():
        dtype = survey.type_of(port) or _inferred_type(stored, survey, port, request.budget)
        cut.check_dtype(str(port), dtype)
    if missing := survey.missing(nodes):
        raise missing_ops_error(missing)
    ops = {node: op for node in nodes if (op := survey.op_of(node))}
    for node, op in ops.items():
        spend(request.budget, node, op)

    made_at = Location(str(path), 0)
    stored = stored.with_nodes([*stored.nodes.values(), *nodes])
    builder = Builder(stored, made_at, Bodies(stored, survey, request.budget, made_at).resolved)
    kept = {node.name for node in nodes}
    for port, cut in cuts.items():
        if port.node not in kept:
            builder.add_placeholder(port, cut)
    for node, op in progress.counting("Adding nodes", ops.items()):
        builder.add_node(node, op)
    builder.add_aliases()
    for name in kept.intersection(pinned):
        builder.graph.node(name).is_pinned = True
    for port, cut in cuts.items():
        _check_cut(builder.graph.value(str(port)), cut)
    for port in outputs or ():
        if port.output:
            builder.check_port(port)
            builder.graph.value(str(port))  # raises if the node has too few outputs
    return builder.graph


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

    nowhere = Location("", 0)
    builder = Builder(stored, nowhere, Bodies(stored, survey, copy(budget), nowhere).resolved)
    with suppress(OpForgeError, KeyError):  # what is cut off need not be valid
        nodes = [stored.nodes[name] for name in in_order([port.node], untyped_parents)]
        built = {node.name for node in nodes}
        for source in {x for node in nodes for x in node.inputs if x.node not in built}:
            if dtype := survey.type_of(source):
                builder.add_placeholder(source, Cut(dtype, UNKNOWN))
        for node in nodes:
            if (op := survey.op_of(node)) is None:
                return None
            spend(copy(budget), node, op)
            builder.add_node(node, op)
        return builder.graph.value(str(port)).dtype
    return None


def _check_cut(value: Value, cut: Cut) -> None:
    """A node that is needed for its other outputs stays, and a feed overrides the cut one."""
    cut.check_dtype(value.name, value.dtype)
    if not value.shape.is_compatible_with(cut.shape):
        raise ValidationError(
            f"input {brief(value.name)} has shape {cut.shape}, but the file has {value.shape}"
        )
