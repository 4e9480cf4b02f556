"""Adds the steps of an ONNX graph to one of ours, along with the graphs that they lead to."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from opforge.core.registry import Registry
from opforge.data.dtypes import DType, as_dtype
from opforge.data.shapes import Shape
from opforge.errors import FormatError, OpForgeError
from opforge.formats.missing import find_op, module_of
from opforge.formats.onnx import attributes, definitions, importing, tensors
from opforge.formats.onnx.folding import FoldingGraph
from opforge.formats.onnx.model import Body, Step
from opforge.formats.onnx.naming import tidy
from opforge.functions.tracing import Spec, Traced
from opforge.graph.building import constant, name_scope
from opforge.graph.node import Value
from opforge.support.messages import brief, plural, printable
from opforge.support.scope import active_scope

_MAX_TRANSLATIONS = 256
"""Of one body. Each loop around it that changes a shape at least doubles the number."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Turn what goes wrong into a FormatError that names its subject."""
    try:
        yield
    except NotImplementedError as error:
        raise FormatError(f"{subject}: {printable(str(error))} is not supported") from None
    except (OpForgeError, OverflowError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, FormatError) else error
        raise FormatError(f"{subject}: {printable(str(error))}") from cause


class Translation:
    """The values of one body. Its methods add nodes to `graph`, which must be the current one."""

    def __init__(self, body: Body, graph: FoldingGraph, registry: Registry) -> None:
        self._body, self.graph, self._registry = body, graph, registry
        self.values: dict[str, Value] = {}

    def run(self, inputs: Sequence[Value], captured: Mapping[str, Value]) -> list[Value]:
        """The outputs of a body that lies inside another, or defines a node of it."""
        body = self._body
        if len(inputs) != len(body.inputs):
            raise FormatError(f"it takes {plural(len(body.inputs), 'input')}, not {len(inputs)}")
        self.values |= captured
        for name, value in zip(body.inputs, inputs, strict=True):
            self.values[name] = self._as_declared(name, value)
        steps = body.steps_for(body.outputs, self.values)
        read = {*body.outputs, *(name for step in steps for name in step.reads)}
        for name in body.initializers:
            if name in read and name not in self.values:
                self.add_initializer(name)
        for step in steps:
            self.add_step(step, read)
        return [self.values[name] for name in body.outputs]

    def add_initializer(self, name: str) -> None:
        body, arrays = self._body, self.graph.folds.tensors
        with about(f"initializer {brief(name)}"):
            if (body, name) not in arrays:
                arrays[body, name] = tensors.read_tensor(body.initializers[name], body.model.path)
            self.values[name] = self._as_declared(name, self.graph.constant(arrays[body, name]))

    def add_step(self, step: Step, read: Container[str]) -> None:
        """`read` has the names of the values that are needed."""
        start = len(self.graph)
        with self._doubting_types(step), about(self._subject(step)), self._naming(step):
            inputs = [self._local(self.values[name]) if name else None for name in step.inputs]
            for name, value in zip(step.outputs, self._translate(step, inputs, read), strict=False):
                if name and name not in self.values:  # unless the graph was cut here
                    self.graph.folds.varying.note(value, (self.values[x] for x in step.reads))
                    self.values[name] = self._as_declared(name, value)
        self.graph.stems.update(dict.fromkeys(self.graph.added_since(start), step.name))

    def _translate(
        self, step: Step, inputs: Sequence[Value | None], read: Container[str]
    ) -> Sequence[Any]:
        """A value for as many outputs as are computed."""
        if converter := importing.converter_for(step):
            values = {key: Subgraph(key, body, self) for key, body in step.bodies.items()}
            return importing.convert(converter, step, inputs, self._attributes(step, values))
        if op := importing.op_for(step, self._registry):
            return importing.call_op(op, step, inputs, self._attributes(step, {}), read)
        return self._expand(step, inputs)

    def _expand(self, step: Step, inputs: Sequence[Value | None]) -> list[Value | None]:
        importing.check_against_schema(step)
        types = [None if x is None else tensors.write_type(x.dtype, x.shape) for x in inputs]
        model = definitions.definition_of(step, types)
        if model is None:
            raise NotImplementedError("an op with no converter")
        definition = _Definition(model, self.graph, self._registry)
        results = iter(definition.run([x for x in inputs if x is not None], {}))
        return [next(results) if name else None for name in step.outputs]

    def _attributes(self, step: Step, graphs: Mapping[str, Subgraph]) -> dict[str, Any]:
        path = self._body.model.path
        return {
            a.name: graphs.get(a.name) or attributes.read(a, path) for a in step.proto.attribute
        }

    def _local(self, value: Value) -> Value:
        """A constant from around a body stays one inside it, so that ops on it are folded."""
        array = value.constant
        return value if array is None or value.graph is self.graph else self.graph.constant(array)

    @contextmanager
    def _doubting_types(self, step: Step) -> Iterator[None]:
        """An error about a dtype that only a user's declaration gives may be that one's fault."""
        try:
            yield
        except FormatError as error:
            for name in filter(None, step.inputs):
                value = self.values[name]
                op, is_shown = value.node.op, name in self._body.owner_of(name).types
                if not is_shown and module_of(op) and str(value.dtype) in str(error):
                    raise FormatError(
                        f"{error}. The file does not show the type of {brief(name)}. It is "
                        f"{value.dtype} by the declaration of {op.name} at {op.origin}, "
                        "which may be a wrong guess"
                    ) from error.__cause__
            raise

    def _naming(self, step: Step) -> AbstractContextManager[None]:
        """A function's nodes keep these names. Others are named later, if there is no error."""
        return name_scope(tidy(step.name or step.op_type))

    def _subject(self, step: Step) -> str:
        return str(step)

    def _as_declared(self, name: str, value: Value) -> Value:
        """Where inference has no rank, the file may. Its numbers are too often stale to use."""
        folds = self.graph.folds
        if value.shape.rank is not None or (
            folds.lets_ranks_vary and value in folds.varying.values
        ):
            return value
        if (names := self._declared_names(name)) is None:
            return value
        # The check's name is what tells of its origin in an error, so another node takes `name`.
        stem = tidy(f"rank_declared_in_file/{name}")
        with name_scope(stem):
            checked = self._unfolded("EnsureShape", value, names)
        self.graph.rank_checks[checked.node] = stem
        return self._unfolded("Identity", checked)

    def _declared_names(self, name: str) -> list[str | None] | None:
        sizes = self._declared_shape(name).named_dims
        if sizes is None:
            return None
        # Inside a loop, one name may stand for another size at each step.
        return [x if isinstance(x, str) and not self._body.outer else None for x in sizes]

    def _declared_shape(self, name: str) -> Shape:
        declared = self._body.types.get(name)
        return Shape(None) if declared is None else tensors.read_shape(declared)

    def _unfolded(self, op_name: str, *arguments: Any) -> Value:
        """A node of one of the standard ops that pass a value on."""
        op = find_op(op_name, self._registry, is_users=False)
        assert op
        with self.graph.without_folding():
            result: Value = op(*arguments)
        return result


class _Definition(Translation):
    """The user has never seen its names, so neither an error nor a size takes one."""

    def _subject(self, step: Step) -> str:
        return f"through {step.title} of opset {step.opset}"

    def _naming(self, step: Step) -> AbstractContextManager[None]:
        return nullcontext()

    def _declared_shape(self, name: str) -> Shape:
        return Shape(None)


class Subgraph:
    """What an importer gets for an attribute that is a graph: a function from values to a tuple.

    Each call adds the graph's nodes anew, so `of.cond` and `of.while_loop` can trace it.
    """

    def __init__(self, name: str, body: Body, outer: Translation) -> None:
        self._name, self._body, self._outer = name, body, outer
        self.input_shapes = [tensors.read_shape(info.type) for info in body.inputs.values()]
        """As the file declares them."""

    def __call__(self, *inputs: Any) -> tuple[Value, ...]:
        outer, graph = self._outer, active_scope.get().graph
        inner = (_Definition if isinstance(outer, _Definition) else Translation)(
            self._body, graph, outer._registry
        )
        with about(f"in {printable(self._name)}"):
            graph.folds.translations[self._body] += 1
            if graph.folds.translations[self._body] > _MAX_TRANSLATIONS:
                raise FormatError("the shapes in the loops around it take too long to settle")
            values = [x if isinstance(x, Value) else constant(x) for x in inputs]
            return tuple(inner.run(values, {x: outer.values[x] for x in self._body.captured}))

    def output_dtypes(self, *parameters: tuple[Any, Any]) -> list[DType]:
        """For inputs of these dtypes and shapes. It adds no node."""
        specs = [Spec(as_dtype(dtype), Shape(shape)) for dtype, shape in parameters]
        known, key = self._outer.graph.folds.output_dtypes, (self._body, *(x.dtype for x in specs))
        if key not in known:
            known[key] = [value.dtype for value in Traced(self, specs).outputs]
        return known[key]
