"""The ops to which TensorFlow lowers branches and loops, and how values pass through them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from opforge.data.arrays import Array, dtype_of
from opforge.errors import FormatError
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.functions.function import MAX_DEPTH
from opforge.support.messages import brief, plural, printable

Nodes: TypeAlias = Mapping[str, StoredNode]
"""By name. An input that is not among them comes from outside."""

_ROLES = {
    prefix + name: name
    for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
    for prefix in ("", "Ref")
} | {"_SwitchN": "Switch", "LoopCond": "LoopCond", "ControlTrigger": "ControlTrigger"}

_MAX_BRANCHES = 4096


def role(node: StoredNode | None) -> str | None:
    """The op's name without its variant. None for an ordinary op."""
    return _ROLES.get(node.op) if node and node.module is None else None


def is_control_flow(node: StoredNode) -> bool:
    return role(node) is not None


def is_a(node: StoredNode | None, *ops: str) -> bool:
    return node is not None and node.op in ops and node.module is None


def is_invariant(enter: StoredNode) -> bool:
    return "is_constant" in enter.attr_names and enter.attr("is_constant") is True


def output_count(node: StoredNode) -> int:
    if node.op != "_SwitchN":
        return 2 if role(node) in ("Switch", "Merge") else 1
    count = node.attr("num_outs") if "num_outs" in node.attr_names else None
    if type(count) is not int or not 1 <= count <= _MAX_BRANCHES:
        raise refusal(node, f"attr num_outs must be from 1 to {_MAX_BRANCHES}, not {brief(count)}")
    return count


def check_form(node: StoredNode, nodes: Nodes) -> None:
    """What a declaration would check, if the ops of control flow had one."""
    if role(node) == "ControlTrigger":
        raise refusal(node, "it runs even where its inputs do not")
    needed = {"Switch": 2, "Merge": len(node.inputs) or 2}.get(role(node) or "", 1)
    if role(node) and len(node.inputs) != needed:
        raise refusal(node, f"it has {plural(len(node.inputs), 'input')}, but needs {needed}")
    for port in node.inputs:
        if role(source := nodes.get(port.node)) and source and port.output >= output_count(source):
            raise FormatError(
                f"dangling input: node {brief(node.name)} needs {brief(str(port))}, "
                f"but that node has {plural(output_count(source), 'output')}"
            )


def check_depth(node: StoredNode, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise refusal(node, f"branches and loops are nested more than {MAX_DEPTH} deep")


def refusal(node: StoredNode, problem: str) -> FormatError:
    return FormatError(
        f"{printable(node.op)} (node {brief(node.name)}) cannot be part of an If or a While: "
        f"{problem}"
    )


def identity(like: StoredNode, source: Port, controls: Collection[str] = ()) -> StoredNode:
    """It takes the name and the type of a node that only passed a value on."""
    attrs: dict[str, Any] = {"T": like.attr("T")} if "T" in like.attr_names else {}
    return StoredNode.new(like.name, "Identity", [source], controls, **attrs)


def constant(name: str, value: Array, controls: Collection[str] = ()) -> StoredNode:
    return StoredNode.new(name, "Const", [], controls, dtype=dtype_of(value), value=value)


class Origins:
    """Follows a value back through the nodes that only pass it on."""

    def __init__(self, nodes: Nodes, cuts: Collection[Port] = ()) -> None:
        self._nodes, self._cuts = nodes, cuts
        self._known: dict[Port, Port] = {}

    def of(self, port: Port) -> Port:
        chain = []
        while port not in self._known and (source := self.source(port)):
            chain.append(port)
            port = source
        origin = self._known.get(port, port)
        self._known.update(dict.fromkeys(chain, origin))
        return origin

    def source(self, port: Port) -> Port | None:
        """One step back."""
        node = self._nodes.get(port.node)
        if node is None or port in self._cuts:
            return None
        if role(node) == "Switch" or (role(node) == "Enter" and is_invariant(node)):
            return node.inputs[0]
        is_passed = is_a(node, "Identity", "IdentityN") and port.output < len(node.inputs)
        return node.inputs[port.output] if is_passed else None

    def constant(self, port: Port) -> StoredNode | None:
        origin = self.of(port)
        node = self._nodes.get(origin.node)
        is_valid = node and origin.output == 0 and "value" in node.attr_names
        return node if is_valid and is_a(node, "Const") else None
