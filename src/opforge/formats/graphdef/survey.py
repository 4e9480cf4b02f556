"""What a GraphDef shows of itself, even where its ops are missing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opforge.defs.arg_def import ArgDef
from opforge.defs.values import Func
from opforge.dtypes import DType
from opforge.errors import OpForgeError
from opforge.formats.graphdef.cutting import is_control_flow
from opforge.formats.graphdef.stored import Port, StoredGraph, StoredNode
from opforge.formats.missing import MissingOp, find_op
from opforge.formats.starter import Use, starter
from opforge.formats.summary import Summary, Terminal
from opforge.registry import Registry
from opforge.runtime.builtins import Const, Placeholder
from opforge.runtime.gradient_rules import GRADIENT_SUFFIX
from opforge.runtime.op import Op
from opforge.shapes import UNKNOWN

_MAX_GUESSED_TENSORS = 1024

_NOT_FROZEN = "The graph has variables: freeze it first"
_NO_FUNCTIONS = "Functions are not supported: inline them when freezing"
_REMARKS = {
    **dict.fromkeys(("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp"), _NOT_FROZEN),
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), _NO_FUNCTIONS),
    **{
        prefix + name: "Control flow is not supported"
        for name in ("If", "While", "Case")
        for prefix in ("", "Stateless")
    },
}


def summarize(path: Path, registry: Registry) -> Summary:
    stored = StoredGraph(path)
    survey, nodes = Survey(stored, registry), list(stored.nodes.values())
    version = f", opforge format {stored.version}" if stored.version else ""
    return Summary(
        f"GraphDef (producer {stored.producer}{version})",
        list(survey.inputs()),
        list(survey.outputs()),
        Counter(node.op for node in nodes),
        survey.missing(nodes),
    )


class Survey:
    """Judges each node alone, and so gets on without shapes, order or valid neighbours."""

    def __init__(self, stored: StoredGraph, registry: Registry) -> None:
        self._stored, self._registry = stored, registry
        self._ops: dict[tuple[str, bool], Op | None] = {}

    def op_of(self, node: StoredNode) -> Op | None:
        key = node.op, node.module is not None
        if key not in self._ops:
            self._ops[key] = find_op(node.op, self._registry, is_users=key[1])
        return self._ops[key]

    def missing(self, nodes: Sequence[StoredNode]) -> list[MissingOp]:
        by_op = defaultdict(list)
        for node in nodes:
            if self.op_of(node) is None:
                by_op[node.op].append(node)
        return [self._missing_op(by_op[name]) for name in sorted(by_op)]

    def inputs(self) -> Iterator[Terminal]:
        for node in self._stored.nodes.values():
            if node.op in ("Placeholder", "PlaceholderWithDefault"):
                attrs = self._stored.attrs(node, {"dtype", "shape"} & set(node.attr_names))
                optional = "" if node.op == "Placeholder" else " (optional)"
                type_ = f"{attrs.get('dtype', '?')}{attrs.get('shape', UNKNOWN)}"
                yield Terminal(node.output_name(), type_ + optional)

    def outputs(self) -> Iterator[Terminal]:
        """The values of the nodes that nothing uses. Stray constants count only if that is all."""
        used = {name for node in self._stored.nodes.values() for name in node.parents}
        last = [node for node in self._stored.nodes.values() if node.name not in used]
        for node in [node for node in last if self.op_of(node) not in (Const, Placeholder)] or last:
            types = self._declared_types(node, "outputs")
            if types is None:
                yield Terminal(node.output_name(), f"from {node.op}")
            for index, dtype in enumerate(types or ()):
                name = node.output_name(None if len(types or ()) == 1 else index)
                yield Terminal(name, f"{dtype} from {node.op}")

    def _missing_op(self, nodes: Sequence[StoredNode]) -> MissingOp:
        first = nodes[0]
        remark = self._remark(first)
        source = "" if remark else starter(first.op, list(map(self._use, nodes)))
        return MissingOp(first.op, [node.name for node in nodes], first.module, source, remark)

    def _remark(self, node: StoredNode) -> str:
        if is_control_flow(node):
            return "TensorFlow 1 control flow is not supported"
        if node.op in self._stored.functions:
            return _NO_FUNCTIONS
        if node.op.endswith(GRADIENT_SUFFIX):
            return "It comes with its op's gradient_kernel"
        return _REMARKS.get(node.op, "") if node.module is None else ""

    def _use(self, node: StoredNode) -> Use:
        wanted = self._wanted_types[node.name]
        shapes = node.message.attr.get("_output_shapes")
        count = max(max(wanted, default=0) + 1, len(shapes.list.shape) if shapes else 0)
        return Use(
            [self._type_of(port) for port in node.inputs],
            [wanted.get(index) for index in range(min(count, _MAX_GUESSED_TENSORS))],
            {name: _sample(node, name) for name in node.attr_names},
        )

    def _type_of(self, port: Port) -> DType | None:
        source = self._stored.nodes.get(port.node)
        types = (source and self._declared_types(source, "outputs")) or ()
        if port.output < len(types):
            return types[port.output]
        return self._wanted_types[port.node].get(port.output)

    @cached_property
    def _wanted_types(self) -> defaultdict[str, dict[int, DType | None]]:
        """For each node, the outputs that others read, and as what type if that is known."""
        wanted: defaultdict[str, dict[int, DType | None]] = defaultdict(dict)
        for node in self._stored.nodes.values():
            types = self._declared_types(node, "inputs") or ()
            for index, (source, output) in enumerate(node.inputs):
                dtype = types[index] if index < len(types) else None
                wanted[source][output] = wanted[source].get(output) or dtype
        return wanted

    def _declared_types(self, node: StoredNode, side: str) -> list[DType] | None:
        """None if the op is missing, or the node's attrs do not tell."""
        if op := self.op_of(node):
            with suppress(OpForgeError):
                args = getattr(op.op_def, side)
                return [dtype for arg in args for dtype in _arg_types(op, arg, node)]
        return None


def _arg_types(op: Op, arg: ArgDef, node: StoredNode) -> tuple[DType, ...]:
    attrs = {}
    for attr in map(op.op_def.attr, filter(None, (arg.type_attr, arg.number_attr))):
        is_given = attr.name in node.message.attr
        attrs[attr.name] = attr.convert(_sample(node, attr.name) if is_given else attr.default)
    if arg.number_attr:
        attrs[arg.number_attr] = min(attrs[arg.number_attr], _MAX_GUESSED_TENSORS)
    types = arg.types(attrs)
    return types if isinstance(types, tuple) else (types,)


def _sample(node: StoredNode, name: str) -> Any:
    """The attr's value, or one of its kind where it has tensors, which no budget has allowed."""
    if not node.attr_bytes(name):
        return node.attr(name)
    message = node.message.attr[name]
    has_tensors = message.HasField("tensor") or message.list.tensor
    element = np.zeros((), np.float32) if has_tensors else Func("")
    return (element,) if message.HasField("list") else element
