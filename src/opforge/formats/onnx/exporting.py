"""Translates a graph's nodes: by their exporters, as functions, or as custom nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from onnx import FunctionProto, helper

from opforge.binding import functions
from opforge.bridges.routes import is_deploying
from opforge.core.decomposition import InOps
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, NUMPY
from opforge.dispatch.describing import obstacle
from opforge.dispatch.outputs import flatten
from opforge.dispatch.selection import Demand
from opforge.errors import FormatError, OpForgeError
from opforge.formats.kept import visible_outputs
from opforge.formats.missing import module_of
from opforge.formats.onnx import custom, tensors
from opforge.formats.onnx.converters import EXPORTERS, Exporter
from opforge.formats.onnx.drafts import Draft, Wire
from opforge.formats.onnx.exportable import check_handles, check_order, refuse_unknown, subject
from opforge.formats.onnx.functions import MAX_ADDED_NODES, MAX_DEPTH, walk
from opforge.formats.onnx.naming import Names
from opforge.formats.onnx.schemas import ensure_schema, onnx_infers_custom_nodes
from opforge.formats.onnx.writer import OPSET, Writer
from opforge.formats.storable import check_storable
from opforge.functions.function import Function
from opforge.functions.replaying import replay
from opforge.graph.building import constant, name_scope, placeholder
from opforge.graph.builtins import Const, Placeholder, const_call
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value, needed_by
from opforge.plugins import is_standard
from opforge.support.scope import active_scope

FUNCTION_DOMAIN = "opforge.functions"


def name_of(value: Value) -> str:
    """The name that it had in a file, or else its node's, with `:1` for a second output."""
    aliases = [name for name, index in value.node.aliases if index == value.index]
    return aliases[0] if aliases else value.name if value.index else value.node.name


def default_of(node: Node) -> Array | None:
    """What stands in for an input that is not fed, if ONNX can hold that as an initializer."""
    is_optional = node.op.name == "PlaceholderWithDefault" and not module_of(node.op)
    return node.inputs[0].constant if is_optional else None


def opsets_for(nodes: Sequence[Any]) -> list[Any]:
    domains = sorted({node.domain for node in walk(nodes)} - {""})
    return [helper.make_opsetid("", OPSET), *(helper.make_opsetid(d, 1) for d in domains)]


class Translator:
    def __init__(self) -> None:
        self.functions: dict[bytes, FunctionProto] = {}
        """By their bodies, so that equal calls share one. Each comes after those that it calls."""
        self._names = Names([])
        self._depth = self._inlined = 0
        self._checks: set[Op] = set()
        """The ops whose exporters have called `require`."""

    def write(self, nodes: Sequence[Node], results: Iterable[Value], nesting: int = 0) -> Writer:
        """A node's residuals are written only if one is read, or is among the `results`."""
        writer = Writer(self._inline, nesting)
        self._write_into(writer, nodes, results)
        return writer

    def _write_into(self, writer: Writer, nodes: Sequence[Node], results: Iterable[Value]) -> None:
        refuse_unknown(nodes)
        if self._depth:
            check_storable(nodes)
        read = {*results, *(value for node in nodes for value in node.inputs)}
        for node in nodes:
            writer._stem = node.name
            gives_residuals = not read.isdisjoint(node.outputs[node.binding.visible.count :])
            try:
                wires = self._node(writer, node, gives_residuals)
            except NotImplementedError as error:
                raise FormatError(f"{subject(node)}: {error} cannot be saved to ONNX") from None
            except OpForgeError as error:
                if self._depth and isinstance(error, FormatError):
                    raise
                raise FormatError(f"{subject(node)}: {error}") from error
            lacks_rank = any(x.shape.rank is None for x in node.inputs)
            for value, wire in zip_longest(node.outputs, wires):
                if wire and wire.source and wire.stem.startswith(f"{node.name}/"):
                    wire.stem = name_of(value)
                if wire and wire.source and _needs_hint(wire.source, value, lacks_rank):
                    wire.hint = value
                writer._wires[value] = wire

    def _inline(self, writer: Writer, function: Function, inputs: Sequence[Any]) -> list[Any]:
        """It is traced again, since many ONNX ops need the constants that it may be given."""
        self._inlined += len(function.nodes)
        if self._inlined > MAX_ADDED_NODES:
            raise FormatError(f"its functions would expand to over {MAX_ADDED_NODES} nodes")
        stem, values = writer._stem, {}
        with Graph() as graph, name_scope(stem):
            for parameter, item in zip(function.inputs, inputs, strict=True):
                values[parameter] = _stand_in(writer, parameter, item)
            results = replay(function.nodes, values, function.outputs, ())
            outputs = [x if isinstance(x, Value) else constant(x) for x in results]
        self._write_into(writer, [node for node in graph if node.op is not Placeholder], outputs)
        writer._stem = stem
        return [writer._wire(value) for value in outputs]

    def _node(self, writer: Writer, node: Node, gives_residuals: bool) -> Sequence[Wire | None]:
        check_order(node, self._checks)
        if node.op in (Const, Placeholder):
            return [_source(writer, node.outputs[0])]
        if not self._depth and not writer._block and (default := default_of(node)) is not None:
            return [Wire(name_of(node.outputs[0]), data=default)]
        if node.op in EXPORTERS:
            before, exported = len(writer._checks), _export(EXPORTERS[node.op], writer, node)
            if len(writer._checks) > before:
                self._checks.add(node.op)
            return exported
        count = len(node.outputs if gives_residuals else visible_outputs(node))
        if count and _in_ops(node) and (wires := self._call_function(writer, node, count)):
            return wires
        if gives_residuals and not module_of(node.op):
            raise NotImplementedError("a residual that its decomposition does not give")
        if is_deploying.get() and not _can_be_built(node):
            raise NotImplementedError("inside of.deployable(), an op whose kernels all need Python")
        attributes, metadata = custom.describe(node.op, node.binding, node.label, gives_residuals)
        ensure_schema(node.op)
        row = node.binding.inputs.with_gaps(node.inputs)
        return writer._add(node.op.name, custom.DOMAIN, row, count, attributes, metadata)

    def _call_function(self, writer: Writer, node: Node, count: int) -> list[Wire] | None:
        """Its first `count` outputs, or None if its decomposition stops before those."""
        if self._depth == MAX_DEPTH:
            raise FormatError(f"its decomposition nests more than {MAX_DEPTH} deep")
        # Axes and sizes stay constants in the body, since many ONNX ops need them so.
        passed = [x.constant is None or x.dtype.kind != "int" for x in node.inputs]
        self._depth += 1
        try:
            function = self._function(node, passed, count, writer._nesting)
        finally:
            self._depth -= 1
        if function is None:
            return None
        function = self.functions.setdefault(function.SerializeToString(), function)
        if not function.domain:
            function.name, function.domain = self._names.fresh(function.name), FUNCTION_DOMAIN
        inputs = [x for x, is_passed in zip(node.inputs, passed, strict=True) if is_passed]
        wires = writer._add(function.name, FUNCTION_DOMAIN, inputs, len(function.output))
        writer._checks += wires[count:]
        return wires[:count]

    def _function(
        self, node: Node, passed: Sequence[bool], count: int, nesting: int
    ) -> FunctionProto | None:
        """Traced for this node's attrs, dtypes and shapes. Its checks make one more output."""
        in_ops, visible = _in_ops(node), node.binding.visible.count
        assert in_ops
        with Graph():
            inputs = [
                placeholder(x.dtype, x.shape) if is_passed else constant(x.constant)
                for x, is_passed in zip(node.inputs, passed, strict=True)
            ]
            results = in_ops.apply(node.binding, inputs)[:count]
            if len(results) < count or any(isinstance(x, Handle) for x in results[visible:]):
                return None
            outputs = [x if isinstance(x, Value) else constant(x) for x in results]
        for output, declared in zip(outputs, node.outputs, strict=False):
            if not output.shape.is_compatible_with(declared.shape):
                raise FormatError(f"{in_ops} gives shape {output.shape}, not {declared.shape}")
        writer = self.write(
            needed_by(value.node for value in (*inputs, *outputs)), outputs, nesting
        )
        rows = zip(node.binding.inputs.names, inputs, passed, strict=True)
        parameters = {name: writer._wire(x) for name, x, is_passed in rows if is_passed}
        names = Names(parameters)
        named = dict(zip(map(names.fresh, node.binding.outputs.names), outputs, strict=False))
        if writer._checks:
            named[names.fresh("verdict")] = writer._verdict()
        body = writer._finish(parameters, named)
        constants = [helper.make_node("Constant", [], [t.name], value=t) for t in body.constants]
        return FunctionProto(
            name=node.op.name.replace(">", "_"),
            input=parameters,
            output=named,
            node=[*constants, *body.nodes],
            opset_import=opsets_for(body.nodes),
            doc_string=node.op.op_def.doc,
        )


def _needs_hint(source: Draft, value: Value, lacks_rank: bool) -> bool:
    """Whether ONNX might not infer what the graph knows of a value. Its checker needs each type."""
    if value.dtype.kind == "opaque":
        return False
    if source.proto.domain and not onnx_infers_custom_nodes():
        return True
    return lacks_rank and value.shape.rank is not None


def _stand_in(writer: Writer, parameter: Value, item: Any) -> Any:
    """What a function gets for an input, which is None if the function is known not to read it."""
    if isinstance(item, Value) and item.constant is not None:
        # Unlike `constant`, this makes no copy, which would be saved as another weight.
        return active_scope.get().graph.add(const_call(item.constant)).outputs[0]
    shape = item.shape if isinstance(item, Value) else parameter.shape
    adds_rank = shape.rank is None and parameter.shape.rank is not None
    value = placeholder(parameter.dtype, parameter.shape if adds_rank else shape)
    is_known = item is None or isinstance(item, Value)
    writer._wires[value] = writer._wires.get(item) if is_known else writer._wire(item)
    return value


def _in_ops(node: Node) -> InOps | None:
    """A decomposition comes first here, since it is written for this purpose."""
    return node.op.decomposed or node.op.derivative.in_ops(node.binding)


def _can_be_built(node: Node) -> bool:
    """Whether a library from `opforge build` would run it."""
    op, demand = node.op, Demand(NUMPY, CPU.name)
    fitting = [x for x in op.kernel_table.compiled_kernels if not demand.miss(x, node.attrs)]
    return not node.label and any(not obstacle((op.parent or op).binder, x) for x in fitting)


def _source(writer: Writer, value: Value) -> Wire:
    """Small constants stay apart, under their own names."""
    tensors.refuse_handles([value.dtype])
    name, array = name_of(value), value.constant
    if array is not None and array.nbytes > tensors.MAX_COMPARED_BYTES:
        return writer._constant(name, array)
    return Wire(name, data=array)


def _export(exporter: Exporter, writer: Writer, node: Node) -> list[Wire | None]:
    """Like a decomposition, an exporter may stop before the residuals."""
    if is_standard(exporter.origin):
        check_handles(node)
    keywords = functions.as_keywords(node.attrs, exporter.keywords)
    if "outputs" in exporter.keywords:
        keywords.setdefault("outputs", visible_outputs(node))
    result = exporter.function(writer, *node.binding.inputs.group(node.inputs), **keywords)
    is_whole = isinstance(result, tuple) and len(result) == len(node.binding.outputs.args)
    layout = node.binding.outputs if is_whole else node.binding.visible
    return [None if x is None else writer._wire(x) for x in flatten(result, layout)]
