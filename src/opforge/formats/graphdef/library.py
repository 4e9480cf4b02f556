"""The functions of a GraphDef, each read as a graph of its own when it is first needed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from opforge.core.registry import Registry
from opforge.errors import FormatError
from opforge.formats.graphdef import marks, protos
from opforge.formats.graphdef.nodes import Port, StoredNode, real_names
from opforge.formats.graphdef.protos import Message
from opforge.formats.missing import find_op
from opforge.formats.ordering import in_order
from opforge.functions.function import MAX_DEPTH
from opforge.support.messages import brief, listing

CALLS = "PartitionedCall", "StatefulPartitionedCall"
BRANCHES = "If", "StatelessIf", "Case", "StatelessCase"
LOOPS = "While", "StatelessWhile"

_UNDECLARED_OUTPUTS = {
    **dict.fromkeys(["Switch", "RefSwitch"], ("output_false", "output_true")),
    **dict.fromkeys(["Merge", "RefMerge"], ("output", "value_index")),
}


class StoredFunction(NamedTuple):
    name: str
    nodes: dict[str, StoredNode]
    parameters: Sequence[str]
    """The names of its Placeholder nodes. A missing `shape` or `dtype` is left to the caller."""
    results: Sequence[Port]
    effects: Sequence[str] = ()
    """The nodes that run whether or not the results need them."""
    gives_tuple: bool = False


def arguments_of(node: StoredNode) -> Sequence[Port] | None:
    """What a call, branch or loop passes to its functions. Of other ops, that is not known."""
    if node.module is not None or node.op not in (*CALLS, *BRANCHES, *LOOPS):
        return None
    return node.inputs[1:] if node.op in BRANCHES else node.inputs


class Library:
    def __init__(
        self, message: Message, registry: Registry, is_ours: bool, op_defs: Iterable[Message] = ()
    ) -> None:
        """`op_defs` are those that the file holds of its own ops."""
        self._messages = {function.signature.name: function for function in message.function}
        self._op_defs = {op_def.name: op_def for op_def in op_defs}
        self._functions: dict[str, StoredFunction] = {}
        self._callees: dict[str, list[str]] = {}
        self._outputs_read: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._registry, self.is_ours = registry, is_ours
        self._serials = itertools.count(1)

    def __contains__(self, key: str) -> bool:
        return key in self._functions or key in self._messages

    def __getitem__(self, key: str) -> StoredFunction:
        if key not in self._functions:
            try:
                self._functions[key] = self._read(self._messages[key])
            except FormatError as error:
                raise FormatError(f"function {brief(key)}: {error}") from None
        return self._functions[key]

    def add(self, function: StoredFunction) -> str:
        """Gives the key by which an attr can name it."""
        key = function.name
        while key in self:
            key = f"{function.name}_{next(self._serials)}"
        self._functions[key] = function
        return key

    def is_stateful(self, node: StoredNode) -> bool:
        op = find_op(node.op, self._registry, is_users=node.module is not None)
        return op is not None and op.op_def.is_stateful

    def needed_by(self, node: StoredNode) -> list[str]:
        """The keys of the functions without which the node cannot be loaded.

        In TensorFlow's files, a custom op may want no more than a function's name.
        """
        is_control = arguments_of(node) is not None
        keys = [func.name for func in node.funcs] if is_control or self.is_ours else []
        for key in keys if is_control else ():
            if key not in self:
                raise FormatError(
                    f"node {brief(node.name)} calls the function {brief(key)}, "
                    "which is not in the file"
                )
        return [key for key in keys if key in self]

    def reached_from(self, keys: Iterable[str]) -> list[str]:
        """These and all that they call, callees first. It refuses recursion and deep nesting."""
        order = in_order(keys, self._callees_of, problem="recursion is not supported")
        depths: dict[str, int] = {}
        for key in order:
            depths[key] = 1 + max((depths[callee] for callee in self._callees[key]), default=0)
            if depths[key] > MAX_DEPTH:
                raise FormatError(
                    f"the functions in {brief(key)} are nested more than {MAX_DEPTH} deep"
                )
        return order

    def output_names(self, op_name: str) -> list[str]:
        """Those that a declaration of a missing op must have, as far as the file tells."""
        return [name for name, *_ in self._outputs(op_name)] or list(self._outputs_read[op_name])

    def stored_nodes(
        self, messages: Sequence[Message], parse: Callable[[str], Port] = Port.parse
    ) -> dict[str, StoredNode]:
        names = real_names(messages)
        nodes = (StoredNode.read(message, names, parse) for message in messages)
        return {node.name: self._as_call(node) for node in nodes}

    def _callees_of(self, key: str) -> list[str]:
        if key not in self._callees:
            self._callees[key] = sorted(
                {x for node in self[key].nodes.values() for x in self.needed_by(node)}
            )
        return self._callees[key]

    def _as_call(self, node: StoredNode) -> StoredNode:
        """TensorFlow 1 calls a function by giving its name as the node's op."""
        if self.is_ours or node.op not in self._messages:
            return node
        signature = self._messages[node.op].signature
        call = node.remade(op="StatefulPartitionedCall" if signature.is_stateful else CALLS[0])
        call.message.attr.clear()
        call.message.attr["f"].func.name = node.op
        for name, args in ("Tin", signature.input_arg), ("Tout", signature.output_arg):
            call.message.attr[name].list.type.extend(arg.type for arg in args)
        return call

    def _read(self, message: Message) -> StoredFunction:
        signature = message.signature
        if not all(arg.type and not arg.number_attr for arg in signature.input_arg):
            raise FormatError("parameters whose types depend on attrs are not supported")
        messages = [*_placeholders(message), *message.node_def]
        by_name, names = {node.name: node for node in messages}, real_names(messages)

        def parse(text: str) -> Port:
            """In a function, `node:arg:1` is the second tensor of one of the node's outputs."""
            name, _, rest = text.partition(":")
            arg, _, index = rest.partition(":")
            if name not in by_name or not (index or "0").isdecimal():
                raise FormatError(f"dangling input: there is no {brief(text)}")
            return Port(name, self._offset(by_name[name], arg) + int(index or 0) if arg else 0)

        def real(port: Port) -> Port:
            return port._replace(node=names[port.node])

        for arg in signature.output_arg:
            if arg.name not in message.ret:
                raise FormatError(f"it has no value for its result {brief(arg.name)}")
        return StoredFunction(
            message.attr[marks.NAME].s.decode(errors="replace") or signature.name,
            self.stored_nodes(messages, parse),
            [names[arg.name] for arg in signature.input_arg],
            [real(parse(message.ret[arg.name])) for arg in signature.output_arg],
            sorted(real(parse(name)).node for name in message.control_ret.values()),
            message.attr[marks.TUPLE].b,
        )

    def _offset(self, node: Message, wanted: str) -> int:
        """How many of a node's tensors come before those of one output."""
        if self.is_ours:
            lengths = [(name.decode(), 1) for name in node.attr[marks.OUTPUTS].list.s]
        else:
            lengths = [(name, _length(node, *attrs)) for name, *attrs in self._outputs(node.op)]
            self._outputs_read[node.op][wanted] = None
        read = self._outputs_read[node.op]
        # An op that is missing needs positions only for the declaration that is suggested.
        lengths = lengths or [(name, 1) for name in read]
        names = [name for name, _ in lengths]
        if wanted in names and (len(names) > 1 or len(read) <= 1):
            return sum(length for _, length in lengths[: names.index(wanted)])
        if max(len(names), len(read)) > 1:
            raise FormatError(
                f"it reads the outputs {listing(map(brief, read or [wanted]))} of "
                f"{brief(node.op)}, which is declared with {listing(names)}. "
                "In a function, their names must be the file's"
            )
        return 0

    def _outputs(self, op_name: str) -> Iterator[tuple[str, str | None, str | None]]:
        """The name of each, with the attrs that may give its length."""
        function = self._messages.get(op_name)
        if op_def := function.signature if function else self._op_defs.get(op_name):
            return ((x.name, x.number_attr, x.type_list_attr) for x in op_def.output_arg)
        if op_name in _UNDECLARED_OUTPUTS:
            return ((name, None, None) for name in _UNDECLARED_OUTPUTS[op_name])
        op = find_op(op_name, self._registry, is_users=False)
        return ((x.name, x.number_attr, x.type_attr) for x in (op.op_def.results if op else ()))


def _length(node: Message, number_attr: str | None, type_attr: str | None) -> int:
    if number_attr:
        return int(node.attr[number_attr].i) if number_attr in node.attr else 0
    is_list = type_attr and type_attr in node.attr and node.attr[type_attr].HasField("list")
    return len(node.attr[type_attr].list.type) if is_list else 1


def _placeholders(function: Message) -> Iterator[Message]:
    for position, arg in enumerate(function.signature.input_arg):
        node = protos.NodeDef(name=arg.name, op="Placeholder")
        node.attr["dtype"].type = arg.type
        for name, value in function.arg_attr[position].attr.items():
            if name in (marks.NAME, marks.VERSION):
                node.attr[name].CopyFrom(value)
            elif name == marks.SHAPES and value.list.shape:
                node.attr["shape"].shape.CopyFrom(value.list.shape[0])
        yield node
