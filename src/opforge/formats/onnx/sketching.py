"""Sketches the nodes of a model as they are stored, whether or not they could be loaded."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from opforge.defs.printing import format_value
from opforge.errors import FormatError
from opforge.formats.onnx import attributes, tensors
from opforge.formats.onnx.converters import load_converters
from opforge.formats.onnx.inspection import missing_ops
from opforge.formats.onnx.model import Body, Model, Step
from opforge.formats.onnx.value_types import ValueTypes
from opforge.formats.request import Cut, Request
from opforge.graph.sketches import Box, Sketch, describe

_Ends: TypeAlias = ChainMap[str, tuple[Box, int]]
"""The output of a box that each name stands for, in a body and those around it."""


def sketch(path: Path, request: Request) -> Sketch:
    load_converters()
    model = Model.read(path)
    outputs = model.outputs if request.outputs is None else request.outputs
    for name in (*request.inputs, *outputs):
        model.require(name)
    steps = model.steps_for(outputs, request.inputs)
    missing = {op.name: set(op.nodes) for op in missing_ops(model, steps, request.registry)}
    sketcher = _Sketcher(model, request, missing)
    return Sketch("", sketcher.boxes(steps, outputs, request.inputs))


class _Sketcher:
    def __init__(
        self,
        body: Body,
        request: Request,
        missing: Mapping[str, set[str]],
        outer: _Sketcher | None = None,
    ) -> None:
        """`missing` has the names of the nodes of each missing op."""
        self._body, self._request, self._missing = body, request, missing
        outer_types = outer._types if outer else None
        self._types: ValueTypes = ValueTypes(body, request.registry, outer_types)
        self._ends: _Ends = outer._ends.new_child() if outer else ChainMap()

    def boxes(
        self, steps: Sequence[Step], outputs: Sequence[str], cuts: Mapping[str, Cut]
    ) -> list[Box]:
        body, read = self._body, {*outputs, *(name for step in steps for name in step.reads)}
        inputs = [name for name in body.inputs if body.outer or name in read]
        weights = [name for name in body.initializers if name in read and name not in body.inputs]
        sources = {name: _source(name, "input", self._type(name)) for name in inputs}
        sources |= {name: _source(name, "constant", self._type(name)) for name in weights}
        sources |= {k: _source(k, "input", describe(x.dtype, x.shape)) for k, x in cuts.items()}
        boxes = list(map(self._box, steps))
        for step, box in zip(steps, boxes, strict=True):
            self._ends.update({name: (box, i) for i, name in enumerate(step.outputs) if name})
        self._ends.update({name: (box, 0) for name, box in sources.items()})
        for step, box in zip(steps, boxes, strict=True):
            box.inputs += self._find(step.inputs)
            box.bodies += [(key, self._inner(step, key)) for key in step.bodies]
        return [*sources.values(), *boxes]

    def _inner(self, step: Step, key: str) -> Sketch:
        body = step.bodies[key]
        inner = _Sketcher(body, self._request, self._missing, self)
        boxes = inner.boxes(body.steps, body.outputs, {})
        return Sketch(f"{key} of {step.name}", boxes, inner._find(body.outputs))

    def _find(self, names: Sequence[str]) -> list[tuple[Box, int]]:
        return [self._ends[name] for name in names if name in self._ends]

    def _box(self, step: Step) -> Box:
        outputs = {index: self._type(name) for index, name in enumerate(step.outputs) if name}
        if step.name in self._missing.get(step.title, ()):
            return Box(step.name, step.title, "missing", outputs, list(_details(step)))
        return Box(step.name, step.title, "constant" if step.title == "Constant" else "op", outputs)

    def _type(self, name: str) -> str:
        shape: object = None
        if name in self._body.initializers:
            shape = list(self._body.initializers[name].dims)
        elif name in self._body.types:
            with suppress(FormatError):
                shape = tensors.read_shape(self._body.types[name])
        return describe(self._types.of(name), shape)


def _source(name: str, role: Literal["input", "constant"], type_: str) -> Box:
    return Box(name, "Placeholder" if role == "input" else "Const", role, {0: type_})


def _details(step: Step) -> Iterator[str]:
    """Its attributes, but for tensors, which may be huge, and graphs, which are drawn."""
    for attribute in step.proto.attribute:
        is_own = not attribute.name.startswith(attributes.EXACT)
        if is_own and not list(attributes.tensors_in([attribute])):
            with suppress(FormatError):
                yield f"{attribute.name} = {format_value(attributes.read(attribute))}"
