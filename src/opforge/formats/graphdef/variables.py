"""Turns a SavedModel's variables into constants."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import define

from opforge.data import arrays
from opforge.data.dtypes import DType
from opforge.errors import FormatError
from opforge.formats.graphdef.checkpoint import Checkpoint
from opforge.formats.graphdef.control_flow.lowered import is_control_flow, output_count, role
from opforge.formats.graphdef.library import LOOPS, Library, arguments_of
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.protos import write_dtype
from opforge.formats.ordering import in_order
from opforge.support.messages import brief
from opforge.support.trees import reachable

WRITES = "Assign(Add|Sub)?VariableOp|ResourceScatter.+|ResourceStridedSliceAssign"
"""A pattern for the ops that change the variable of their first input, and do nothing else."""

_DECLARING = "VarHandleOp", "VariableV2", "Variable"
_PASSING_ON = "Identity", "IdentityN"


@define(eq=False)
class _Variable(StoredNode):
    """A Const whose value stays in the checkpoint until the node is built."""

    checkpoint: Checkpoint
    key: str | None

    @property
    def attr_names(self) -> list[str]:
        return ["dtype", "value"]

    def attr(self, name: str) -> Any:
        dtype = StoredNode.attr(self, "dtype")
        return dtype if name == "dtype" else self.checkpoint.read(self._required_key, dtype)

    def attr_bytes(self, name: str) -> int:
        if name == "dtype":
            return 0
        return self.checkpoint.size(self._required_key) * int(self.attr("dtype").numpy.itemsize)

    @property
    def _required_key(self) -> str:
        if self.key is None:
            raise FormatError(
                f"the variable {brief(self.name)} is not in the checkpoint, or only in slices"
            )
        return self.key


def without_unseen_writes(
    nodes: Sequence[StoredNode], outputs: Collection[str]
) -> list[StoredNode]:
    """Keras advances a layer's seed even outside training, where no result depends on that."""
    by_name = {node.name: node for node in nodes}
    writes = {x.name: x.inputs[0].node for x in nodes if re.fullmatch(WRITES, x.op) and x.inputs}
    reads = {x.name: x.inputs[0].node for x in nodes if x.op == "ReadVariableOp" and x.inputs}

    def parents(name: str) -> list[str]:
        node = by_name[name]
        return [x for x in (node.controls if name in writes else node.parents) if x in by_name]

    users = reachable(outputs, parents) - writes.keys() - reads.keys()
    sources = {*outputs, *(port.node for name in users for port in by_name[name].inputs)}
    seen = {reads.get(name, name) for name in sources}
    unseen = {
        name
        for name, variable in writes.items()
        if variable not in seen and variable in by_name and by_name[variable].op == "VarHandleOp"
    }
    return [
        StoredNode.new(x.name, "NoOp", (), x.controls) if x.name in unseen else x for x in nodes
    ]


def as_constants(
    nodes: Iterable[StoredNode], library: Library, checkpoint: Checkpoint, keys: Mapping[str, str]
) -> list[StoredNode]:
    """An op that does more than read a variable stays as it is, and is then reported missing."""
    found, variables = [], {}
    for node in nodes:
        if node.op in _DECLARING:
            constant = StoredNode.new(node.name, "Const", dtype=node.attr("dtype"))
            if node.op == "VarHandleOp":
                variables[Port(node.name, 0)] = node.attr("dtype")
            node = _Variable(
                node.name, "Const", [], [], constant.message, checkpoint, keys.get(node.name)
            )
        found.append(node)
    return _Retyper(library).nodes(found, variables)


class _Retyper:
    """Has the value of a variable go wherever its handle went, into functions too."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._functions: dict[Any, tuple[str, list[DType | None]]] = {}

    def nodes(self, nodes: Iterable[StoredNode], variables: dict[Port, DType]) -> list[StoredNode]:
        """`variables` has the dtype of each handle so far, and gains those that the nodes give."""
        by_name = {node.name: node for node in nodes}

        def sources(name: str) -> list[str]:
            node = by_name[name]
            known = [x.node for x in node.inputs if x.node in by_name]
            if role(node) == "Merge":  # that of a loop comes before the value of the next step
                return [x for x in known if role(by_name[x]) != "NextIteration"]
            return known

        found: list[StoredNode] = []
        for node in map(by_name.__getitem__, in_order(by_name, sources)):
            has_variables = any(port in variables for port in node.inputs)
            found += self._retyped(node, variables) if has_variables else [node]
        return found

    def _retyped(self, node: StoredNode, variables: dict[Port, DType]) -> Iterator[StoredNode]:
        name, inputs, controls = node.name, node.inputs, node.controls
        given = [variables.get(port) for port in inputs]
        passed: list[DType | None] = []
        if node.op == "ReadVariableOp":
            node = StoredNode.new(name, "Identity", inputs, controls, T=given[0])
        elif node.op == "ResourceGatherNd":
            node = StoredNode.new(name, "GatherNd", inputs, controls)
        elif node.op == "VariableShape":
            node = node.remade(op="Shape")
        elif node.op == "ResourceGather":
            count = node.attr("batch_dims") if "batch_dims" in node.attr_names else 0
            axis = np.array(count, np.int32)
            yield StoredNode.new(f"{name}/axis", "Const", dtype=arrays.dtype_of(axis), value=axis)
            inputs = [*inputs, Port(f"{name}/axis", 0)]
            node = StoredNode.new(name, "GatherV2", inputs, controls, batch_dims=count)
        elif node.op in _PASSING_ON:
            node, passed = node.remade(), given
            node.message.attr.pop("T", None)
        elif is_control_flow(node):
            count = 1 if role(node) == "Merge" else output_count(node)
            node, passed = node.remade(), [next(filter(None, given))] * count
            node.message.attr.pop("T", None)
        elif (arguments := arguments_of(node)) is not None:
            node, given = node.remade(), given[len(given) - len(arguments) :]
            for func in node.funcs:
                func.name, results = self._function(func.name, tuple(given))
            passed = given if node.op in LOOPS else results
            for attr, dtypes in ("T", given), ("Tin", given), ("Tout", passed):
                types = node.message.attr[attr].list.type if attr in node.attr_names else []
                for position, dtype in enumerate(dtypes[: len(types)]):
                    types[position] = write_dtype(dtype) if dtype else types[position]
            node.message.attr.pop("output_shapes", None)  # it has a handle's, which is a scalar
        variables.update((Port(name, index), dtype) for index, dtype in enumerate(passed) if dtype)
        yield node

    def _function(
        self, key: str, given: tuple[DType | None, ...]
    ) -> tuple[str, list[DType | None]]:
        """The key of a copy that takes values of these dtypes, and those of the handles it gave."""
        if (key, given) not in self._functions:
            function = self._library[key]
            pairs = zip(function.parameters, given, strict=False)
            variables = {Port(name, 0): dtype for name, dtype in pairs if dtype}
            nodes = function.nodes | {
                name: StoredNode.new(name, "Placeholder", dtype=dtype)
                for (name, _), dtype in variables.items()
            }
            nodes = {node.name: node for node in self.nodes(nodes.values(), variables)}
            copy = self._library.add(function._replace(nodes=nodes))
            self._functions[key, given] = copy, [variables.get(port) for port in function.results]
        return self._functions[key, given]
