"""Inlines a model's local functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx import FunctionProto, ModelProto, NodeProto, helper, inliner

from opforge.errors import FormatError
from opforge.formats.onnx.converters import plain_domain
from opforge.formats.ordering import in_order
from opforge.support.messages import brief, printable, shorten

MAX_DEPTH = 32
MAX_ADDED_NODES = 250_000
MAX_ADDED_BYTES = 2**28

Key: TypeAlias = tuple[str, str, str]


class _Extent(NamedTuple):
    """What some nodes come to once they are inlined."""

    nodes: int
    size: int
    """In bytes, at most."""
    copies: int
    """How many times an attribute or a name from the caller may be repeated."""
    depth: int


def inlined_nodes(model: ModelProto, opsets: dict[str, int]) -> Sequence[NodeProto]:
    """The main graph's nodes. `opsets` gains the domains that only functions use."""
    nodes: Sequence[NodeProto] = model.graph.node
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    called = in_order(
        _calls(nodes, functions), lambda key: _calls(functions[key].node, functions), _describe
    )
    if not called:
        return nodes
    extents: dict[Key, _Extent] = {}
    for key in called:
        extents[key] = _extent(functions[key].node, extents, functions[key].attribute_proto)
        _check_opsets(functions[key], opsets)
    whole = _extent([node for node in walk(nodes) if _key(node) in functions], extents)
    try:
        work = _without_weights(model, [functions[key] for key in called], opsets)
        # The inliner ignores defaults. So inline callers first, and fill those in between rounds.
        for depth in range(whole.depth - 1, 0, -1):
            for node in walk(work.graph.node):
                if _key(node) in functions:
                    given = {attribute.name for attribute in node.attribute}
                    defaults = functions[_key(node)].attribute_proto
                    node.attribute.extend(a for a in defaults if a.name not in given)
            later = [key[:2] for key in called if extents[key].depth < depth]
            work = inliner.inline_selected_functions(work, later, exclude=True)
    except (RuntimeError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        reason = printable(shorten(str(error), 300))
        raise FormatError(f"its functions cannot be inlined: {reason}") from None
    return list(work.graph.node)


def _key(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def _describe(key: Key) -> str:
    return f"function {brief(key[1])}"


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from walk(graph.node)


def _calls(nodes: Iterable[NodeProto], functions: Mapping[Key, FunctionProto]) -> list[Key]:
    return [_key(node) for node in walk(nodes) if _key(node) in functions]


def _extent(
    nodes: Iterable[NodeProto], extents: Mapping[Key, _Extent], defaults: Iterable[Any] = ()
) -> _Extent:
    """A few functions that each call the next twice can describe more nodes than memory holds."""
    count = size = copies = depth = 0
    for node in walk(nodes):
        callee = extents.get(_key(node), _Extent(1, 0, 1, 0))
        count, depth = count + callee.nodes, max(depth, callee.depth)
        size += callee.size + node.ByteSize() * callee.copies
        copies += callee.copies * max(len(node.input), len(node.attribute), 1)
    size += sum(default.ByteSize() for default in defaults) * copies
    if count > MAX_ADDED_NODES or size > MAX_ADDED_BYTES or depth > MAX_DEPTH:
        raise FormatError(
            f"its functions would expand past the limits of {MAX_ADDED_NODES} nodes, "
            f"{MAX_ADDED_BYTES} bytes and {MAX_DEPTH} nested calls"
        )
    return _Extent(count, size, copies, depth + 1)


def _check_opsets(function: FunctionProto, opsets: dict[str, int]) -> None:
    """A function may name another opset than the model's, if its ops are the same in both."""
    own = {plain_domain(entry.domain): entry.version for entry in function.opset_import}
    for domain, version in own.items():
        opsets.setdefault(domain, version)
    if "" in own and own[""] != opsets[""]:
        nodes = walk(function.node)
        for op_type in {node.op_type for node in nodes if not plain_domain(node.domain)}:
            if differs(op_type, own[""], opsets[""]):
                raise FormatError(
                    f"function {brief(function.name)} uses {brief(op_type)} from opset "
                    f"{own['']}, which is not the one in the model's opset, {opsets['']}"
                )


def differs(op_type: str, opset: int, other_opset: int) -> bool:
    """Whether one of ONNX's ops changed between two opsets."""
    return _version(op_type, opset) != _version(op_type, other_opset)


def _version(op_type: str, opset: int) -> int | None:
    try:
        return int(onnx.defs.get_schema(op_type, opset).since_version)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _without_weights(
    model: ModelProto, functions: Sequence[FunctionProto], opsets: Mapping[str, int]
) -> ModelProto:
    """What the inliner needs, since it copies all that it is given."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    work = ModelProto(ir_version=model.ir_version, opset_import=imports, functions=functions)
    for function in work.functions:
        del function.opset_import[:]
        function.opset_import.extend(imports)
    work.graph.node.extend(model.graph.node)
    work.graph.output.extend(model.graph.output)
    for source in (*model.graph.input, *model.graph.initializer):
        work.graph.input.add(name=source.name)
    return work
