"""What a picture of a graph shows. A file's nodes can be sketched without being valid."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from attrs import Factory, define

from opforge.defs.printing import format_value
from opforge.defs.values import Func, fingerprint
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node, Value
from opforge.support import trees

_MAX_ELEMENTS_SHOWN = 8


@define(eq=False)
class Box:
    """A node."""

    name: str
    op: str
    role: Literal["input", "constant", "op", "missing"]
    outputs: dict[int, str]
    """The type of each, in words, as far as it is known."""
    details: Sequence[str] = ()
    inputs: list[tuple[Box, int]] = Factory(list)
    controls: list[Box] = Factory(list)
    bodies: list[tuple[str, Sketch]] = Factory(list)
    """The functions that it holds, each with the name of its attr."""


@define(eq=False)
class Sketch:
    """A graph, or the body of a function."""

    title: str = ""
    boxes: list[Box] = Factory(list)
    results: list[tuple[Box, int]] = Factory(list)
    """What a function returns."""

    def with_bodies(self) -> list[Sketch]:
        """Itself, and once each the bodies that its boxes hold, at any depth."""
        found, seen = [self], {self}
        for sketch in found:
            for body in (body for box in sketch.boxes for _, body in box.bodies):
                if body not in seen:
                    seen.add(body)
                    found.append(body)
        return found

    @property
    def all_boxes(self) -> list[Box]:
        return [box for sketch in self.with_bodies() for box in sketch.boxes]


def sketch_of(nodes: Iterable[Node]) -> Sketch:
    bodies: dict[Func, Sketch] = {}

    def body(function: Any) -> Sketch:
        if function not in bodies:
            parameters = [value.node for value in function.inputs]
            inner = dict.fromkeys([*parameters, *function.nodes])
            bodies[function] = sketch(f"function {function.name}", inner, function.outputs)
        return bodies[function]

    def sketch(title: str, nodes: Iterable[Node], results: Iterable[Value]) -> Sketch:
        boxes = {node: _box(node) for node in nodes}
        for node, box in boxes.items():
            box.inputs += [(boxes[value.node], value.index) for value in node.inputs]
            box.controls += [boxes[control] for control in node.control_inputs]
            box.bodies += [(name, body(function)) for name, function in _functions(node)]
        return Sketch(title, [*boxes.values()], [(boxes[x.node], x.index) for x in results])

    return sketch("", nodes, ())


def slots(name: str, value: Any) -> list[tuple[str, Any]]:
    """An attr's value, or each item of a list, with what to call it."""
    if isinstance(value, tuple):
        return [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    return [(name, value)]


def describe(dtype: object, shape: object) -> str:
    """A stored value's type, of which either part may be unknown."""
    return f"{dtype or ''}{'' if shape is None else shape}".removesuffix("[...]")


def _box(node: Node) -> Box:
    return Box(
        node.name,
        node.op.name,
        "input" if node.op is Placeholder else "constant" if node.op is Const else "op",
        {value.index: f"{value.dtype}{value.shape}" for value in node.outputs},
        list(_details(node)),
    )


def _functions(node: Node) -> list[tuple[str, Func]]:
    attrs = node.attrs.items() if node.binding.functions else ()
    return [slot for attr in attrs for slot in slots(*attr) if _is_traced(slot[1])]


def _is_traced(value: object) -> bool:
    return isinstance(value, Func) and value.is_traced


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
            is_drawn = attr.kind == "func" and all(map(_is_traced, trees.leaves(value)))
            if not is_drawn and fingerprint(value) != fingerprint(attr.default):
                yield f"{attr.name} = {format_value(value)}"
