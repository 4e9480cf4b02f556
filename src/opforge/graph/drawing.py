"""Draws a graph with Graphviz."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

from attrs import Factory, define

from opforge.errors import MissingExtraError, require
from opforge.graph.node import Node
from opforge.graph.sketches import Box, Sketch, sketch_of
from opforge.support.messages import printable, shorten

MAX_NOTEBOOK_SIZE = 1000
"""Nodes, their inputs and their outputs together. More are slow to lay out, and unreadable."""
MAX_NOTEBOOK_SECONDS = 5.0
"""Even a small graph can take minutes to lay out, if many of its edges are long."""

_MAX_SCOPE_DEPTH = 16

_FONT = {"fontname": "Helvetica", "fontsize": "11"}
_INK, _FAINT, _ALARM = "#57606a", "#afb8c1", "#cf222e"
_LOOKS = {
    "input": {"fillcolor": "#dafbe1"},
    "constant": {"fillcolor": "#f6f8fa"},
    "op": {"fillcolor": "#ddf4ff"},
    "missing": {"fillcolor": "#ffebe9", "color": _ALARM, "style": "filled,dashed", "penwidth": "2"},
}
# In an HTML label a backslash still starts an escape, and a lone "]" is a syntax error.
_ESCAPES = str.maketrans({"\\": "\\\\", "]": "&#93;"})


@define
class _NameScope:
    boxes: list[tuple[str, Box]] = Factory(list)
    """Each with the part of its name that the scope does not tell."""
    inner: dict[str, _NameScope] = Factory(dict)


def draw(nodes: Sequence[Node]) -> Any:
    return picture_of(sketch_of(nodes))


def picture_of(sketch: Sketch) -> Any:
    """A `graphviz.Digraph`."""
    picture = require("graphviz", "draw").Digraph(
        "graph",
        graph_attr={**_FONT, "fontcolor": _INK, "nodesep": "0.3", "ranksep": "0.25"},
        node_attr={**_FONT, "shape": "box", "style": "rounded,filled", "color": _INK},
        edge_attr={**_FONT, "fontsize": "9", "fontcolor": _INK, "color": _INK, "arrowsize": "0.7"},
    )
    _Drawing(picture, sketch).draw()
    return picture


def notebook_svg(nodes: Sequence[Node]) -> str | None:
    """None has the notebook show the graph's repr instead."""
    if not 0 < len(nodes) <= MAX_NOTEBOOK_SIZE:
        return None
    sketch = sketch_of(nodes)
    size = sum(len(x.inputs) + len(x.controls) + len(x.outputs) + 1 for x in sketch.all_boxes)
    if size > MAX_NOTEBOOK_SIZE:
        return None
    import subprocess  # only notebooks should pay for this import

    try:
        # Not through `Digraph.pipe`, which cannot be given a time limit.
        return subprocess.check_output(
            ["dot", "-Tsvg"],
            input=picture_of(sketch).source,
            encoding="utf-8",
            stderr=subprocess.DEVNULL,
            timeout=MAX_NOTEBOOK_SECONDS,
        )
    except (MissingExtraError, OSError, subprocess.SubprocessError):
        return None


class _Drawing:
    def __init__(self, picture: Any, sketch: Sketch) -> None:
        self._picture, self._sketch, boxes = picture, sketch, sketch.all_boxes
        bodies = sketch.with_bodies()[1:]
        # Not their names, in which Graphviz would read ':' as a port.
        self._ids = {box: f"n{position}" for position, box in enumerate(boxes)}
        self._clusters = {body: f"cluster_f{position}" for position, body in enumerate(bodies)}
        self._read = {end for box in boxes for end in box.inputs}
        self._read.update(end for body in bodies for end in body.results)

    def draw(self) -> None:
        self._boxes(self._picture, self._sketch, "cluster")
        for body, cluster_id in self._clusters.items():
            self._picture.graph_attr["compound"] = "true"  # so that an edge can end at a cluster
            with self._picture.subgraph(name=cluster_id) as cluster:
                cluster.attr(label=_label(body.title, has_heading=True), labeljust="l", color=_INK)
                self._boxes(cluster, body, cluster_id)
        # An edge inside a cluster would pull both of its ends in.
        for box in self._ids:
            self._edges(box)
        for body, cluster_id in self._clusters.items():
            for position, end in enumerate(body.results):
                self._value(*end, f"{cluster_id}_result{position}")

    def _boxes(self, picture: Any, sketch: Sketch, cluster_id: str) -> None:
        self._scope(picture, _nest(sketch.boxes), cluster_id)
        for box in sketch.boxes:
            for index in self._unread(box):
                picture.node(f"{self._ids[box]}_{index}", "", shape="point", fillcolor=_INK)
        for position in range(len(sketch.results)):
            label = _label(f"result {position}")
            picture.node(f"{cluster_id}_result{position}", label, shape="plain", style="")

    def _scope(self, picture: Any, scope: _NameScope, cluster_id: str) -> None:
        for name, box in scope.boxes:
            heading = box.op if box.role != "missing" else f"{shorten(box.op, 50)} (missing)"
            titles = [heading] if name == box.op else [heading, name]
            label = _label(*titles, *box.details, has_heading=True)
            picture.node(self._ids[box], label, **_LOOKS[box.role])
        for index, (name, inner) in enumerate(scope.inner.items()):
            inner_id = f"{cluster_id}_{index}"
            with picture.subgraph(name=inner_id) as cluster:
                cluster.attr(label=_label(name), labeljust="l", style="rounded", color=_FAINT)
                self._scope(cluster, inner, inner_id)

    def _edges(self, box: Box) -> None:
        here = self._ids[box]
        for end in box.inputs:
            self._value(*end, here)
        for control in box.controls:
            self._picture.edge(self._ids[control], here, style="dashed")
        for index in self._unread(box):  # it needs an edge too, to show its type
            self._value(box, index, f"{here}_{index}")
        for name, body in box.bodies:
            cluster_id = self._clusters[body]
            if body.boxes or body.results:
                first = self._ids[body.boxes[0]] if body.boxes else f"{cluster_id}_result0"
                looks = {"lhead": cluster_id, "style": "dotted", "minlen": "2"}
                self._picture.edge(here, first, _label(f" {name} "), **looks)

    def _value(self, box: Box, index: int, target: str) -> None:
        number = f"{index}: " if index or len(box.outputs) > 1 else ""
        label = _label(f" {number}{box.outputs.get(index, '')} ")
        self._picture.edge(self._ids[box], target, label)

    def _unread(self, box: Box) -> list[int]:
        return [index for index in box.outputs if (box, index) not in self._read]


def _nest(boxes: Sequence[Box]) -> _NameScope:
    root, names = _NameScope(), {box.name for box in boxes}
    for box in boxes:
        # The constant made for an input is named under its node, which is not a scope.
        owner, _, slot = box.name.rpartition("/")
        is_operand = box.role == "constant" and owner in names
        *path, name = (owner if is_operand else box.name).split("/", _MAX_SCOPE_DEPTH)
        scope = root
        for part in filter(None, path):
            scope = scope.inner.setdefault(part, _NameScope())
        scope.boxes.append((f"{name}/{slot}" if is_operand else name, box))
    return root


def _label(*lines: str, has_heading: bool = False) -> str:
    """A label in Graphviz's dialect of HTML."""
    texts = [html.escape(printable(shorten(line or " ", 60))) for line in lines]
    if has_heading:
        texts[0] = f"<b>{texts[0]}</b>"
    return "<" + "<br/>".join(texts).translate(_ESCAPES) + ">"
