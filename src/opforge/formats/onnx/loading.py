"""Makes a graph from an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from opforge.data.shapes import Shape
from opforge.errors import FormatError
from opforge.formats.missing import missing_ops_error
from opforge.formats.onnx import attributes, tensors
from opforge.formats.onnx.converters import load_converters
from opforge.formats.onnx.folding import FoldingGraph, Folds
from opforge.formats.onnx.inspection import missing_ops
from opforge.formats.onnx.model import Model, Step
from opforge.formats.onnx.naming import named_copy
from opforge.formats.onnx.translation import Translation, about
from opforge.formats.onnx.value_types import ValueTypes
from opforge.formats.onnx.varying import DECLARED
from opforge.formats.request import Request
from opforge.graph.building import placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Value
from opforge.support import progress
from opforge.support.location import Location, user_location
from opforge.support.messages import brief


def load(path: Path, request: Request) -> Graph:
    return to_graph(Model.read(path), request)


def to_graph(model: Model, request: Request) -> Graph:
    load_converters()
    model.check_opset()
    outputs = model.outputs if request.outputs is None else request.outputs
    for name in (*request.inputs, *outputs):
        model.require(name)
    checked = _check_cuts(model, request)
    steps = model.steps_for(outputs, request.inputs)
    if missing := missing_ops(model, steps, request.registry):
        raise missing_ops_error(missing)
    used = {*outputs, *(name for step in steps for name in step.reads)}
    is_whole = request.outputs is None and not request.inputs
    inputs = [name for name in model.inputs if is_whole or name in used]
    inputs = list(dict.fromkeys([*inputs, *request.inputs]))
    used.update(inputs)
    weights = [name for name in model.initializers if name in used and name not in request.inputs]
    tensor_bytes = _spend(model, request, weights, steps)
    made_at = Location(str(model.path), 0) if model.path else user_location()

    def translate(folds: Folds) -> Graph:
        loader = _Loader(model, request, checked, folds)
        with loader.graph:
            for name in weights:
                loader.add_initializer(name)
            for name in inputs:
                loader.add_input(name)
            for step in progress.counting("Adding nodes", steps):
                loader.add_step(step, used)
            terminals = loader.terminals(inputs, outputs)
        stems = loader.graph.stems | loader.graph.rank_checks
        graph = named_copy(terminals, loader.values, stems, made_at)
        DECLARED[graph] = loader.ranks_not_imposed(outputs)
        return graph

    folds = Folds(tensor_bytes, lets_ranks_vary=True)
    try:
        return translate(folds)
    except FormatError:
        if not folds.varying.values:
            raise
    return translate(Folds(tensor_bytes))  # an op may need a rank that only the file can give


def _check_cuts(model: Model, request: Request) -> Collection[str]:
    """Refuse a cut of another type than the file's, and name the declarations left to check."""
    types = ValueTypes(model, request.registry)
    stored = {name: types.of(name) for name in request.inputs}
    for name, cut in request.inputs.items():
        cut.check_dtype(name, stored[name])
    # Where the file does not show the type of a cut, any value that follows from it may.
    return {*model.inputs, *model.outputs} if all(stored.values()) else model.types


def _spend(model: Model, request: Request, weights: Sequence[str], steps: Sequence[Step]) -> int:
    """Claim the memory for every tensor, before any is read."""
    inner = [step for _, step in model.walk(steps)]
    stored = [(name, model.initializers[name]) for name in weights]
    stored += [x for s in inner for body in s.bodies.values() for x in body.initializers.items()]
    protos = [(f"initializer {brief(name)}", proto) for name, proto in stored]
    protos += [(str(s), proto) for s in inner for proto in attributes.tensors_in(s.proto.attribute)]
    total = 0
    for subject, proto in protos:
        with about(subject):
            size = tensors.byte_size(proto)
        request.budget.spend(size, subject)
        total += size
    return total


class _Loader(Translation):
    """Translates the main graph, which has placeholders for inputs, and names its outputs."""

    def __init__(
        self, model: Model, request: Request, checked: Collection[str], folds: Folds
    ) -> None:
        super().__init__(model, FoldingGraph(folds), request.registry)
        self._cuts, self._checked = request.inputs, checked

    def add_input(self, name: str) -> None:
        declared, cut = self._body.types.get(name), self._cuts.get(name)
        with about(f"input {brief(name)}"):
            if name in self.values:  # it has a default, which must not be folded into others
                default = self.values[name]
                shape = self._declared_shape(name)
                shape = default.shape if shape.rank is None else shape
                self.values[name] = self._unfolded("PlaceholderWithDefault", default, shape)
            elif cut is None:
                self.values[name] = placeholder(*tensors.read_type(declared))
            elif cut.shape is None and name in self._body.initializers:
                self.values[name] = placeholder(cut.dtype, [*self._body.initializers[name].dims])
            else:
                shape = self._declared_shape(name) if cut.shape is None else cut.shape
                self.values[name] = placeholder(cut.dtype, shape)

    def terminals(self, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, Value]:
        """The inputs and outputs. Each output gets a node that nothing else reads or names."""
        terminals = {name: self.values[name] for name in inputs}
        results = [self.values[name] for name in outputs]
        taken = {*terminals.values(), *(x for node in self.graph for x in node.inputs)}
        taken.update(value for value, count in Counter(results).items() if count > 1)
        for name in outputs:
            if name not in terminals:
                value = self._with_names(name, self.values[name])
                if value in taken or len(value.node.outputs) > 1:
                    value = self._unfolded("Identity", value)
                terminals[name] = value
        return terminals

    def ranks_not_imposed(self, names: Sequence[str]) -> dict[str, Shape]:
        unranked = [name for name in names if self.values[name].shape.rank is None]
        return {name: Shape(self._declared_names(name)) for name in unranked}

    def _as_declared(self, name: str, value: Value) -> Value:
        if name in self._checked:
            code = self._body.types[name].tensor_type.elem_type
            if code and (declared := tensors.read_dtype(code)) != value.dtype:
                hint = ". Check the dtypes of the inputs" if self._cuts else ""
                raise FormatError(
                    f"{brief(name)} is {value.dtype}, but is declared as {declared}{hint}"
                )
        return super()._as_declared(name, value)

    def _with_names(self, name: str, value: Value) -> Value:
        """The file's names for the sizes of which inference knows nothing."""
        names, sizes = self._declared_names(name) or [], value.shape.named_dims or ()
        if len(names) != len(sizes):
            return value
        names = [name if size is None else None for name, size in zip(names, sizes, strict=True)]
        return self._unfolded("EnsureShape", value, names) if any(names) else value
