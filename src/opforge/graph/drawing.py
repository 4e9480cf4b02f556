"""Draws the nodes of a graph with Graphviz."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import Factory, define

from opforge.defs.printing import format_value
from opforge.defs.values import fingerprint
from opforge.errors import MissingExtraError, require
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node
from opforge.support.messages import printable, shorten

MAX_NOTEBOOK_SIZE = 1000
"""Nodes, their inputs and their outputs together. More are slow to lay out, and unreadable."""
MAX_NOTEBOOK_SECONDS = 5.0
"""Even a small graph can take minutes to lay out, if many of its edges are long."""

_MAX_SCOPE_DEPTH = 16
_MAX_ELEMENTS_SHOWN = 8

_FONT = {"fontname": "Helvetica", "fontsize": "11"}
_INK, _FAINT = "#57606a", "#afb8c1"
_FILLS = {Placeholder: "#dafbe1", Const: "#f6f8fa"}
_OP_FILL = "#ddf4ff"
# In an HTML label a backslash still starts an escape, and a lone "]" is a syntax error.
_ESCAPES = str.maketrans({"\\": "\\\\", "]": "&#93;"})


@define
class _NameScope:
    nodes: list[tuple[str, Node]] = Factory(list)
    """Each with the part of its name that the scope does not tell."""
    inner: dict[str, _NameScope] = Factory(dict)


def draw(nodes: Sequence[Node]) -> Any:
    picture = require("graphviz", "draw").Digraph(
        "graph",
        graph_attr={**_FONT, "fontcolor": _INK, "nodesep": "0.3", "ranksep": "0.25"},
        node_attr={**_FONT, "shape": "box", "style": "rounded,filled", "color": _INK},
        edge_attr={**_FONT, "fontsize": "9", "fontcolor": _INK, "color": _INK, "arrowsize": "0.7"},
    )
    _draw_scope(picture, _nest(nodes), "cluster")
    used = {value for node in nodes for value in node.inputs}
    for node in nodes:
        for value in node.inputs:
            picture.edge(_id(value.node), _id(node), _describe_output(value.node, value.index))
        for control in node.control_inputs:
            picture.edge(_id(control), _id(node), style="dashed")
        for value in node.outputs:
            if value not in used:  # it needs an edge too, to show its type
                end = f"{_id(node)}_{value.index}"
                picture.node(end, "", shape="point", fillcolor=_INK)
                picture.edge(_id(node), end, _describe_output(node, value.index))
    return picture


def notebook_svg(nodes: Sequence[Node]) -> str | None:
    """None has the notebook show the graph's repr instead."""
    size = sum(
        len(node.inputs) + len(node.control_inputs) + len(node.outputs) + 1 for node in nodes
    )
    if not 0 < size <= MAX_NOTEBOOK_SIZE:
        return None
    import subprocess  # only notebooks should pay for this import

    try:
        # Not through `Digraph.pipe`, which cannot be given a time limit.
        return subprocess.check_output(
            ["dot", "-Tsvg"],
            input=draw(nodes).source,
            encoding="utf-8",
            stderr=subprocess.DEVNULL,
            timeout=MAX_NOTEBOOK_SECONDS,
        )
    except (MissingExtraError, OSError, subprocess.SubprocessError):
        return None


def _nest(nodes: Sequence[Node]) -> _NameScope:
    root = _NameScope()
    for node in nodes:
        # The constant made for an input is named under its node, which is not a scope.
        owner, _, slot = node.name.rpartition("/")
        is_operand = node.op is Const and owner in node.graph
        *path, name = (owner if is_operand else node.name).split("/", _MAX_SCOPE_DEPTH)
        scope = root
        for part in path:
            scope = scope.inner.setdefault(part, _NameScope())
        scope.nodes.append((f"{name}/{slot}" if is_operand else name, node))
    return root


def _draw_scope(picture: Any, scope: _NameScope, cluster_id: str) -> None:
    for name, node in scope.nodes:
        titles = [name] if name == node.op.name else [node.op.name, name]
        label = _label(*titles, *_details(node), has_heading=True)
        picture.node(_id(node), label, fillcolor=_FILLS.get(node.op, _OP_FILL))
    for index, (name, inner) in enumerate(scope.inner.items()):
        inner_id = f"{cluster_id}_{index}"
        with picture.subgraph(name=inner_id) as cluster:
            cluster.attr(label=_label(name), labeljust="l", style="rounded", color=_FAINT)
            _draw_scope(cluster, inner, inner_id)


def _id(node: Node) -> str:
    return f"n{node.position}"  # not its name, in which Graphviz would read ':' as a port


def _details(node: Node) -> Iterator[str]:
    """The attrs that neither the declaration nor the edges tell."""
    if node.op is Const:
        value = node.attrs["value"]
        if node.binding.has_handles:
            yield repr(value)
        elif value.size <= _MAX_ELEMENTS_SHOWN:
            yield repr(value.tolist()) if value.dtype.hasobject else " ".join(str(value).split())
    elif node.op is not Placeholder:
        op_def = node.op.op_def
        for attr in op_def.attrs:
            value = node.attrs[attr.name]
            if attr.kind == "tensor" or attr.name in op_def.inferred_attrs:
                continue
            if fingerprint(value) != fingerprint(attr.default):
                yield f"{attr.name} = {format_value(value)}"


def _describe_output(node: Node, index: int) -> str:
    value = node.outputs[index]
    number = f"{index}: " if len(node.outputs) > 1 else ""
    return _label(f" {number}{value.dtype}{value.shape} ")


def _label(*lines: str, has_heading: bool = False) -> str:
    """A label in Graphviz's dialect of HTML."""
    texts = [html.escape(printable(shorten(line or " ", 60))) for line in lines]
    if has_heading:
        texts[0] = f"<b>{texts[0]}</b>"
    return "<" + "<br/>".join(texts).translate(_ESCAPES) + ">"
