"""Writes the nodes of a Graph as a GraphDef."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.errors import FormatError
from opforge.formats.gaps import gaps_in, unwritten_lengths
from opforge.formats.graphdef import marks, protos
from opforge.formats.graphdef.protos import Message
from opforge.formats.graphdef.values import notes_on, write_value
from opforge.formats.kept import kept_by
from opforge.formats.missing import module_of
from opforge.formats.storable import elements
from opforge.graph.node import Node
from opforge.support.messages import brief

_PRODUCER = 27
"""The GraphDef version of TensorFlow 1.13. The ops that we share mean the same in all since."""

_REFUSED_BY_TENSORFLOW = re.compile(r"[^A-Za-z0-9_./-]")


def dump(path: Path, nodes: Sequence[Node], outputs: object) -> bytes:
    """A GraphDef keeps no list of outputs: any of its values can be fetched."""
    graph, names = protos.GraphDef(), _stored_names(nodes)
    modules = {op: module_of(op) for op in {node.op for node in nodes}}
    for node in nodes:
        try:
            _write_node(node, graph.node.add(), names, modules[node.op])
        except UnicodeError as error:
            raise FormatError(f"node {brief(node.name)} holds a broken string: {error}") from None
        except FormatError as error:
            raise FormatError(f"node {brief(node.name)}: {error}") from None
    if nodes:
        write_value(max(map(_version, nodes)), graph.node[0].attr[marks.VERSION])
    graph.versions.producer = _PRODUCER
    return protos.serialize(path, graph)


def _stored_names(nodes: Sequence[Node]) -> dict[Node, str]:
    names, taken = {}, {node.name for node in nodes}
    for node in nodes:
        name = _REFUSED_BY_TENSORFLOW.sub("_", node.name)
        name = f"node{name}" if name[0] in "_/-" else name
        while name != node.name and name in taken:
            name += f"_{node.position}"
        names[node] = name
        taken.add(name)
    return names


def _write_node(
    node: Node, message: Message, names: Mapping[Node, str], module: str | None
) -> None:
    message.name, message.op, message.device = names[node], node.op.name, node.placement
    for value in node.inputs:
        message.input.append(names[value.node] + (f":{value.index}" if value.index else ""))
    message.input.extend(f"^{names[control]}" for control in node.control_inputs)
    unwritten = unwritten_lengths(node.binding)
    for name, value in node.attrs.items():
        if value is not None and name not in unwritten:
            write_value(value, message.attr[name])
    for name, value in _marks(node, names[node], module).items():
        if value:
            write_value(value, message.attr[name])


def _version(node: Node) -> int:
    """The lowest that holds the node."""
    items = elements(tuple(node.attrs.values()))
    has_new_attr = any(x is None or (isinstance(x, Shape) and x.has_names) for x in items)
    has_outlines = kept_by(node.op, node.binding).outlines
    return 2 if has_new_attr or has_outlines or node.binding.inputs.absent else 1


def _marks(node: Node, stored_name: str, module: str | None) -> dict[str, Any]:
    defaults = [a.name for a in node.op.op_def.attrs if a.is_default(node.attrs[a.name])]
    version, kept = _version(node), kept_by(node.op, node.binding)
    return {
        marks.VERSION: version > 1 and version,  # which outlasts a tool's pruning of the first node
        marks.NAME: node.name != stored_name and node.name,
        marks.MODULE: module,
        marks.LABEL: node.label,
        marks.DEVICE: node.device is not CPU and node.device.name,
        marks.ALIASES: tuple(f"{alias}:{index}" for alias, index in node.aliases),
        marks.DEFAULTS: tuple(defaults),
        marks.GAPS: gaps_in(node.binding.inputs.with_gaps(node.inputs)),
        marks.NONE: tuple(name for name, value in node.attrs.items() if value is None),
        marks.RESIDUALS: kept.residuals,
        marks.FIRST_RESIDUAL: kept.first_residual,
        marks.OUTLINES: kept.outlines,
        **{marks.EXACT_PREFIX + name: tuple(notes_on(x)) for name, x in node.attrs.items()},
    }
