"""Writes the nodes of a Graph as a GraphDef."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.defs.values import Func
from opforge.errors import FormatError
from opforge.formats.gaps import gaps_in, unwritten_lengths
from opforge.formats.graphdef import marks, protos
from opforge.formats.graphdef.protos import Message
from opforge.formats.graphdef.values import notes_on, write_value
from opforge.formats.kept import kept_by
from opforge.formats.missing import module_of
from opforge.formats.storable import elements
from opforge.functions.function import Function, functions_in
from opforge.graph.builtins import Placeholder
from opforge.graph.node import Node, Value
from opforge.support import trees
from opforge.support.messages import brief

_PRODUCER = 27
"""The GraphDef version of TensorFlow 1.13. The ops that we share mean the same in all since."""

_REFUSED_BY_TENSORFLOW = re.compile(r"[^A-Za-z0-9_./-]")


def dump(path: Path, nodes: Sequence[Node], outputs: object) -> bytes:
    """A GraphDef keeps no list of outputs: any of its values can be fetched."""
    graph, writer = protos.GraphDef(), _Writer(nodes)
    writer.write_nodes(nodes, graph.node, _stored_names(nodes), _port_in_graph)
    for function, key in writer.keys.items():
        try:
            writer.write_function(function, key, graph.library.function.add())
        except FormatError as error:
            raise FormatError(f"{function}: {error}") from None
    if nodes:
        write_value(max(map(_version, nodes)), graph.node[0].attr[marks.VERSION])
    graph.versions.producer = _PRODUCER
    return protos.serialize(path, graph)


class _Writer:
    def __init__(self, nodes: Sequence[Node]) -> None:
        functions = functions_in(nodes)
        everywhere = [*nodes, *(node for function in functions for node in function.nodes)]
        self._modules = {op: module_of(op) for op in {node.op for node in everywhere}}
        # A bare name must not come back as the function that happens to have it.
        values = (x for node in everywhere for x in elements(tuple(node.attrs.values())))
        names = _Names(x.name for x in values if type(x) is Func)
        self.keys = {function: names.claim(_function_key(function)) for function in functions}
        """The name of each function in the library."""

    def write_function(self, function: Function, key: str, message: Message) -> None:
        """Its parameters are no nodes, and the names of its args must be lowercase."""
        parameters = [value.node for value in function.inputs]
        nodes = [node for node in function.nodes if node.op is not Placeholder]
        names, signature = _stored_names(nodes), message.signature
        unused = _Names(names.values())
        signature.name, signature.is_stateful = key, function.is_stateful
        for position, node in enumerate(parameters):
            names[node], (value,) = unused.claim(f"arg{position}"), node.outputs
            signature.input_arg.add(name=names[node], type=protos.write_dtype(value.dtype))
            notes = {marks.SHAPES: (value.shape,), **_identity(node, names[node])}
            _write_marks(notes, message.arg_attr[position])
        self.write_nodes(nodes, message.node_def, names, _port_in_function)
        for position, value in enumerate(function.outputs):
            result = unused.claim(f"result{position}")
            signature.output_arg.add(name=result, type=protos.write_dtype(value.dtype))
            message.ret[result] = names[value.node] + _port_in_function(value)
        for node in function.effects:
            signature.control_output.append(names[node])
            message.control_ret[names[node]] = names[node]
        is_one = function.gives_tuple and len(function.outputs) == 1
        _write_marks(
            {marks.NAME: function.name != key and function.name, marks.TUPLE: is_one}, message
        )

    def write_nodes(
        self,
        nodes: Iterable[Node],
        messages: Message,
        names: Mapping[Node, str],
        port: Callable[[Value], str],
    ) -> None:
        for node in nodes:
            message = messages.add(name=names[node], op=node.op.name, device=node.placement)
            message.input.extend(names[value.node] + port(value) for value in node.inputs)
            message.input.extend(f"^{names[control]}" for control in node.control_inputs)
            try:
                self._write_attrs(node, message)
            except UnicodeError as error:
                problem = f"holds a broken string: {error}"
                raise FormatError(f"node {brief(node.name)} {problem}") from None
            except FormatError as error:
                raise FormatError(f"node {brief(node.name)}: {error}") from None
            if port is _port_in_function and len(node.binding.outputs.args) > 1:
                args = tuple(arg.name for _, arg in node.binding.outputs.slots)
                _write_marks({marks.OUTPUTS: args}, message)

    def _write_attrs(self, node: Node, message: Message) -> None:
        unwritten = unwritten_lengths(node.binding)
        for name, value in node.attrs.items():
            if value is not None and name not in unwritten:
                write_value(trees.map_leaves(self._by_key, value), message.attr[name])
        _write_marks(_marks(node, message.name, self._modules[node.op]), message)

    def _by_key(self, value: Any) -> Any:
        return Func(self.keys[value]) if isinstance(value, Function) else value


class _Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._serials = set(taken), itertools.count(1)

    def claim(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._serials)}"
        self._taken.add(name)
        return name


def _function_key(function: Function) -> str:
    """TensorFlow refuses the name of an op, and those start with a capital or one underscore."""
    name = re.sub(r"\W", "_", function.name, flags=re.ASCII)
    return name if re.match("[a-z]|__", name) else f"function_{name}"


def _port_in_graph(value: Value) -> str:
    return f":{value.index}" if value.index else ""


def _port_in_function(value: Value) -> str:
    if value.node.op is Placeholder:
        return ""
    name = value.node.binding.outputs.names[value.index]
    arg, _, index = name.removesuffix("]").partition("[")
    return f":{arg}:{index or 0}"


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


def _write_marks(notes: Mapping[str, Any], message: Message) -> None:
    for name, value in notes.items():
        if value:
            write_value(value, message.attr[name])


def _version(node: Node) -> int:
    """The lowest that holds the node."""
    if node.binding.functions:
        return 3
    items = elements(tuple(node.attrs.values()))
    has_new_attr = any(x is None or (isinstance(x, Shape) and x.has_names) for x in items)
    has_outlines = kept_by(node.op, node.binding).outlines
    return 2 if has_new_attr or has_outlines or node.binding.inputs.absent else 1


def _identity(node: Node, stored_name: str) -> dict[str, Any]:
    version = _version(node)
    return {
        marks.VERSION: version > 1 and version,  # which outlasts a tool's pruning of the first node
        marks.NAME: node.name != stored_name and node.name,
    }


def _marks(node: Node, stored_name: str, module: str | None) -> dict[str, Any]:
    defaults = [a.name for a in node.op.op_def.attrs if a.is_default(node.attrs[a.name])]
    kept = kept_by(node.op, node.binding)
    return {
        **_identity(node, stored_name),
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
