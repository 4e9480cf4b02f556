"""What a GraphDef shows of itself, even where its ops are missing."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from opforge.core.derived_ops import Mode
from opforge.core.op import Op
from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.data.shapes import UNKNOWN
from opforge.defs.arg_def import MAX_LIST_LENGTH, ArgDef
from opforge.defs.values import Func
from opforge.errors import FormatError, OpForgeError
from opforge.formats import gaps
from opforge.formats.arg_layout import Types
from opforge.formats.graphdef import marks
from opforge.formats.graphdef.calls import prefixed
from opforge.formats.graphdef.control_flow import is_control_flow
from opforge.formats.graphdef.cutting import needed_nodes
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.variables import WRITES
from opforge.formats.missing import MissingOp, find_op
from opforge.formats.request import DEFAULT_MAX_BYTES, Budget
from opforge.formats.starter import Use, guess_outputs, starter
from opforge.formats.summary import Summary, Terminal
from opforge.graph.builtins import Const, Placeholder

_MAX_GUESSED_TENSORS = 1024

_REMARKS = {
    "Variable(V2)?|VarHandleOp|ReadVariableOp|ResourceGather|(Save|Restore)V2"
    "|IsVariableInitialized|VarIsInitializedOp": (
        "The graph has variables: freeze it first, or load its SavedModel"
    ),
    f"{WRITES}|Assign(Add|Sub)?|Resource(Sparse)?Apply.+": (
        "It changes a variable, but those load only as constants"
    ),
    "TensorArray.*": (
        "TensorArrays are not supported. With control flow v2, TensorFlow uses TensorLists instead"
    ),
}
"""For the ops that fit a pattern, why declaring them would not help."""


def summarize(path: Path, registry: Registry) -> Summary:
    stored = StoredGraph.read(path, registry)
    version = f", opforge format {stored.version}" if stored.version else ""
    return summary_of(stored, registry, f"GraphDef (producer {stored.producer}{version})")


def summary_of(stored: StoredGraph, registry: Registry, title: str) -> Summary:
    survey, nodes = Survey(stored, registry), list(stored.nodes.values())
    inner = [node for node in survey.nodes_in_bodies(nodes) if node.op != "Placeholder"]
    loaded, refused = _raised(stored)
    names = {node.name for node in loaded}
    return Summary(
        title,
        list(survey.inputs(names)),
        list(survey.outputs(names)),
        Counter(node.op for node in nodes + inner),
        [*survey.missing(loaded), *refused],
        lambda name: survey.type_of(stored.port(name)),
    )


def _raised(stored: StoredGraph) -> tuple[list[StoredNode], list[MissingOp]]:
    """The nodes as they would load. Control flow that cannot load counts as missing ops."""
    nodes, by_op = list(stored.nodes.values()), defaultdict(list)
    for node in filter(is_control_flow, nodes):
        by_op[node.op].append(node.name)
    if not by_op:
        return nodes, []
    try:
        return needed_nodes(stored, (), None, Budget(DEFAULT_MAX_BYTES)).nodes, []
    except FormatError as error:
        return nodes, [MissingOp(op, by_op[op], remark=str(error)) for op in sorted(by_op)]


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

    def nodes_in_bodies(self, nodes: Sequence[StoredNode]) -> list[StoredNode]:
        """Those of each function that the nodes need, once, under the function's name."""
        library = self._stored.library
        keys = library.reached_from([key for node in nodes for key in library.needed_by(node)])
        return [prefixed(x, f"{key}/") for key in keys for x in library[key].nodes.values()]

    def missing(self, nodes: Sequence[StoredNode]) -> list[MissingOp]:
        """The ops that these nodes and their functions lack."""
        nodes = [*nodes, *self.nodes_in_bodies(nodes)]
        lacking = [node for node in nodes if not (self.op_of(node) or is_control_flow(node))]
        if not lacking:
            return []
        whole = self._stored.with_nodes([*self._stored.nodes.values(), *nodes])
        return Survey(whole, self._registry)._missing(lacking)

    def _missing(self, nodes: Sequence[StoredNode]) -> list[MissingOp]:
        by_op = defaultdict(list)
        for node in nodes:
            by_op[node.op].append(node)
        uses = {
            name: list(map(self._use, group))
            for name, group in by_op.items()
            if not self._remark(group[0])
        }
        # One missing op may feed another, and then their starters must make the same guess.
        guessed = {
            node.name: types
            for name in uses
            for node, types in zip(by_op[name], guess_outputs(uses[name]), strict=True)
        }
        return [self._missing_op(by_op[name], uses.get(name), guessed) for name in sorted(by_op)]

    def declared_types(
        self, node: StoredNode, side: str, most: int = MAX_LIST_LENGTH
    ) -> list[DType | None] | None:
        """Of the node's "inputs", "outputs" or "results", with at most `most` for each list.

        None if the op is missing, or the node's attrs do not tell how many there are.
        """
        if op := self.op_of(node):
            with suppress(OpForgeError):
                absent = _absent_args(op, node)
                args = [arg for arg in getattr(op.op_def, side) if arg.name not in absent]
                return [dtype for arg in args for dtype in _arg_types(op, arg, node, most)]
        return None

    def type_of(self, port: Port) -> DType | None:
        """As the node that makes a value declares it, or else one that reads it."""
        source = self._stored.nodes.get(port.node)
        types = (source and self.declared_types(source, "results", _MAX_GUESSED_TENSORS)) or ()
        return _at(types, port.output) or self._wanted_types[port.node].get(port.output)

    def inputs(self, loaded: Collection[str]) -> Iterator[Terminal]:
        for node in self._stored.nodes.values():
            if node.op in ("Placeholder", "PlaceholderWithDefault") and node.name in loaded:
                attrs = self._stored.attrs(node, {"dtype", "shape"} & set(node.attr_names))
                optional = "" if node.op == "Placeholder" else " (optional)"
                type_ = f"{attrs.get('dtype', '?')}{attrs.get('shape', UNKNOWN)}"
                yield Terminal(node.output_name(), type_ + optional)

    def outputs(self, loaded: Collection[str]) -> Iterator[Terminal]:
        """The nodes that nothing uses, or their values. Stray constants count if that is all."""
        used = {name for node in self._stored.nodes.values() for name in node.parents}
        last = [x for x in self._stored.nodes.values() if x.name in loaded and x.name not in used]
        for node in [node for node in last if self.op_of(node) not in (Const, Placeholder)] or last:
            types = self.declared_types(node, "outputs", _MAX_GUESSED_TENSORS)
            if types is None:
                yield Terminal(node.output_name(), f"from {node.op}")
            elif not types:
                yield Terminal(node.name, f"no value, from {node.op}")
            for index, dtype in enumerate(types or ()):
                name = node.output_name(None if len(types or ()) == 1 else index)
                yield Terminal(name, f"{dtype} from {node.op}" if dtype else f"from {node.op}")

    def _missing_op(
        self, nodes: Sequence[StoredNode], uses: Sequence[Use] | None, guessed: Mapping[str, Types]
    ) -> MissingOp:
        first, names = nodes[0], [node.name for node in nodes]
        if uses is None:
            return MissingOp(first.op, names, first.module, remark=self._remark(first))
        guesses = []
        for node, use in zip(nodes, uses, strict=True):
            inputs = [
                shown or (port and _at(guessed.get(port.node, ()), port.output))
                for shown, port in zip(use.input_types, node.with_gaps(node.inputs), strict=True)
            ]
            guesses.append(use._replace(input_types=inputs, output_types=guessed[node.name]))
        source = starter(first.op, uses, guesses, self._stored.library.output_names(first.op))
        return MissingOp(first.op, names, first.module, source)

    def _remark(self, node: StoredNode) -> str:
        if mode := Mode.of(node.op):
            kernel = "gradient_kernel" if mode is Mode.REVERSE else "jvp_kernel"
            return f"It comes with its op's {kernel}"
        remarks = (text for ops, text in _REMARKS.items() if re.fullmatch(ops, node.op))
        return next(remarks, "") if node.module is None else ""

    def _use(self, node: StoredNode) -> Use:
        wanted = self._wanted_types[node.name]
        shapes = node.message.attr.get(marks.SHAPES)
        count = max(max(wanted, default=0) + 1, len(shapes.list.shape) if shapes else 0)
        return Use(
            node.with_gaps([self.type_of(port) for port in node.inputs]),
            [wanted.get(index) for index in range(min(count, _MAX_GUESSED_TENSORS))],
            _samples(node),
            shows_all_outputs=shapes is not None,
            gaps=node.gaps,
        )

    @cached_property
    def _wanted_types(self) -> defaultdict[str, dict[int, DType | None]]:
        """For each node, the outputs that others read, and as what type if that is known."""
        wanted: defaultdict[str, dict[int, DType | None]] = defaultdict(dict)
        for node in self._stored.nodes.values():
            types = self.declared_types(node, "inputs", len(node.inputs)) or ()
            for index, (source, output) in enumerate(node.inputs):
                wanted[source][output] = wanted[source].get(output) or _at(types, index)
        return wanted


def _absent_args(op: Op, node: StoredNode) -> set[str]:
    """The inputs that it leaves out, and the outputs of a gradient op that go with them."""
    if not any(arg.is_optional for arg in op.op_def.inputs):
        return set()
    absent = gaps.absent_from(op, node.with_gaps(node.inputs), _samples(node))
    return gaps.with_their_outputs(op.op_def, absent)


def _arg_types(op: Op, arg: ArgDef, node: StoredNode, most: int) -> Types:
    def value(name: str) -> Any:
        attr = evolve(op.op_def.attr(name), allowed=None)  # a type that we lack a kernel for counts
        return attr.convert(_sample(node, name) if name in node.message.attr else attr.default)

    count = min(value(arg.number_attr), most) if arg.number_attr else 1
    if not isinstance(arg.type, str):
        return [arg.type] * count
    is_inferred = arg.type not in node.message.attr and any(
        other.type_attr == arg.type for other in op.op_def.inputs
    )
    if is_inferred and op.op_def.attr(arg.type).type == "type":
        return [None] * count
    types = value(arg.type)
    return types if isinstance(types, tuple) else [types] * count


def _at(types: Types, index: int) -> DType | None:
    return types[index] if index < len(types) else None


def _samples(node: StoredNode) -> dict[str, Any]:
    return {name: _sample(node, name) for name in node.attr_names}


def _sample(node: StoredNode, name: str) -> Any:
    """The attr's value, or one of its kind where it has tensors, which no budget has allowed."""
    if not node.attr_bytes(name):
        return node.attr(name)
    message = node.message.attr[name]
    has_tensors = message.HasField("tensor") or message.list.tensor
    element = np.zeros((), np.float32) if has_tensors else Func("")
    return (element,) if message.HasField("list") else element
