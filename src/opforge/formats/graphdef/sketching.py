"""Sketches the nodes of a GraphDef as they are stored, whether or not they could be loaded."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from opforge.data.dtypes import DType
from opforge.defs.printing import format_value
from opforge.errors import OpForgeError
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.survey import Survey
from opforge.formats.request import Cut, Request
from opforge.graph.sketches import Box, Sketch, describe, slots
from opforge.support.trees import reachable

_MAX_OUTPUTS = 64


def sketch(path: Path, request: Request) -> Sketch:
    return sketch_of(StoredGraph.read(path, request.registry), request)


def sketch_of(stored: StoredGraph, request: Request) -> Sketch:
    cuts = {stored.port(name): cut for name, cut in request.inputs.items()}
    outputs = None if request.outputs is None else list(map(stored.port, request.outputs))
    nodes = _within(stored.nodes, cuts, outputs)
    return _Sketcher(stored, request, nodes).sketch("", stored, nodes, cuts)


class _Sketcher:
    def __init__(self, stored: StoredGraph, request: Request, nodes: list[StoredNode]) -> None:
        self._stored, self._registry = stored, request.registry
        missing = Survey(stored, request.registry).missing(nodes)
        self._missing = {op.name for op in missing}
        self._bodies: dict[str, Sketch] = {}

    def sketch(
        self,
        title: str,
        graph: StoredGraph,
        nodes: Iterable[StoredNode],
        cuts: Mapping[Port, Cut],
        results: Iterable[Port] = (),
    ) -> Sketch:
        """An input that is not in the file is left out."""
        survey = Survey(graph, self._registry)
        boxes = {node.name: self._box(node, survey) for node in nodes}
        fed = {port: _cut_box(port, cut) for port, cut in cuts.items()}

        def ends(ports: Iterable[Port]) -> Iterator[tuple[Box, int]]:
            for port in ports:
                if port in fed:
                    yield fed[port], 0
                elif box := boxes.get(port.node):
                    box.outputs[port.output] = box.outputs.get(port.output) or _type(survey, port)
                    yield box, port.output

        for name, box in boxes.items():
            node = graph.nodes[name]
            box.inputs += ends(node.inputs)
            box.controls += [boxes[name] for name in node.controls if name in boxes]
            box.bodies += self._held_by(node)
        return Sketch(title, [*fed.values(), *boxes.values()], list(ends(results)))

    def _box(self, node: StoredNode, survey: Survey) -> Box:
        types = survey.declared_types(node, "outputs", _MAX_OUTPUTS)
        outputs = {i: str(x or "") for i, x in enumerate([None] if types is None else types)}
        if survey.op_of(node) is None and node.op in self._missing:
            return Box(node.name, node.op, "missing", outputs, list(_details(node)))
        if node.op == "Placeholder" and outputs:
            with suppress(OpForgeError):
                attrs = self._stored.attrs(node, {"shape"} & set(node.attr_names))
                outputs[0] += str(attrs.get("shape", ""))
            return Box(node.name, node.op, "input", outputs)
        return Box(node.name, node.op, "constant" if node.op == "Const" else "op", outputs)

    def _held_by(self, node: StoredNode) -> Iterator[tuple[str, Sketch]]:
        """The survey has refused any recursion among these."""
        keys = self._stored.library.needed_by(node)
        for name in node.attr_names if keys else ():
            attr = node.message.attr[name]
            held = attr.func if attr.HasField("func") else tuple(attr.list.func)
            yield from (
                (slot, self._body(f.name)) for slot, f in slots(name, held) if f.name in keys
            )

    def _body(self, key: str) -> Sketch:
        if key not in self._bodies:
            function = self._stored.library[key]
            title, nodes = f"function {function.name}", function.nodes.values()
            graph = self._stored.with_nodes(nodes)
            self._bodies[key] = self.sketch(title, graph, nodes, {}, function.results)
        return self._bodies[key]


def _within(
    nodes: Mapping[str, StoredNode], cuts: Collection[Port], outputs: Iterable[Port] | None
) -> list[StoredNode]:
    """Those that loading would keep, though here they may form cycles or lack their inputs."""

    def parents(name: str, cuts: Collection[Port] = ()) -> list[str]:
        inputs = [port.node for port in nodes[name].inputs if port not in cuts]
        controls = [control for control in nodes[name].controls if Port(control, 0) not in cuts]
        return [parent for parent in inputs + controls if parent in nodes]

    if outputs is None:
        roots = nodes.keys() - reachable({port.node for port in cuts}, parents)
    else:
        roots = {port.node for port in outputs if port not in cuts}
    kept = reachable(roots, lambda name: parents(name, cuts))
    return [node for node in nodes.values() if node.name in kept]


def _cut_box(port: Port, cut: Cut) -> Box:
    name = str(port) if port.output else port.node
    return Box(name, "Placeholder", "input", {0: describe(cut.dtype, cut.shape)})


def _type(survey: Survey, port: Port) -> str:
    return str(survey.type_of(port) or "")


def _details(node: StoredNode) -> Iterator[str]:
    """Its attrs, but for types, which the edges show, and tensors, which may be huge."""
    for name in node.attr_names:
        with suppress(OpForgeError):
            if not node.attr_bytes(name) and not isinstance(value := node.attr(name), DType):
                yield f"{name} = {format_value(value)}"
