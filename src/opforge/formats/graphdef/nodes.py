"""A node of a GraphDef and how it connects, before its op is looked up."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

from attrs import define, evolve

from opforge.defs.values import to_text
from opforge.errors import FormatError
from opforge.formats.graphdef import marks, protos, values
from opforge.formats.graphdef.protos import Message
from opforge.formats.kept import Kept
from opforge.support.messages import brief

T = TypeVar("T")

_PORT = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)


class Port(NamedTuple):
    """One output of a node."""

    node: str
    output: int

    @staticmethod
    def parse(name: str) -> Port:
        parts = _PORT.fullmatch(name)
        return Port(parts[1], int(parts[2])) if parts else Port(name, 0)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"


@define(eq=False)
class StoredNode:
    name: str
    op: str
    inputs: list[Port]
    """Without those that are absent."""
    controls: list[str]
    message: Message
    """Only its attrs and its device count."""

    @staticmethod
    def read(
        message: Message, names: Mapping[str, str], parse: Callable[[str], Port]
    ) -> StoredNode:
        """`names` has the real name of each node."""
        inputs, controls = [], []
        for text in message.input:
            source, output = parse(text.removeprefix("^"))
            if text.startswith("^"):
                controls.append(names.get(source, source))
            else:
                inputs.append(Port(names.get(source, source), output))
        return StoredNode(names[message.name], message.op, inputs, controls, message)

    @staticmethod
    def new(
        name: str, op: str, inputs: Iterable[Port] = (), controls: Iterable[str] = (), **attrs: Any
    ) -> StoredNode:
        node = StoredNode(name, op, list(inputs), list(controls), protos.NodeDef())
        for key, value in attrs.items():
            values.write_value(value, node.message.attr[key])
        return node

    def remade(self, **changes: Any) -> StoredNode:
        """A copy whose attrs may be changed."""
        return evolve(self, message=deepcopy(self.message), **changes)

    def rewired(self, name: Callable[[str], str], port: Callable[[Port], Port]) -> StoredNode:
        """A copy with other names for itself and what it waits for, and with other inputs."""
        inputs, controls = list(map(port, self.inputs)), list(map(name, self.controls))
        return evolve(self, name=name(self.name), inputs=inputs, controls=controls)

    @property
    def funcs(self) -> list[Message]:
        """The parts of its attrs that name functions."""
        attrs = [self.message.attr[name] for name in self.attr_names]
        return [f for x in attrs for f in ([x.func] if x.HasField("func") else x.list.func)]

    @property
    def aliases(self) -> Iterator[tuple[str, Port]]:
        for entry in self.texts(marks.ALIASES):
            alias, output = Port.parse(entry)
            yield alias, Port(self.name, output)

    @property
    def parents(self) -> list[str]:
        return [*(port.node for port in self.inputs), *self.controls]

    @property
    def module(self) -> str | None:
        """Only a user's op has one."""
        return _text(self.message, marks.MODULE)

    @property
    def attr_names(self) -> list[str]:
        return sorted(name for name in self.message.attr if not name.startswith("_"))

    @property
    def gaps(self) -> Sequence[int]:
        attrs = self.message.attr
        gaps = list(attrs[marks.GAPS].list.i) if marks.GAPS in attrs else []
        if gaps and gaps != sorted({at for at in gaps if 0 <= at < len(self.inputs) + len(gaps)}):
            raise FormatError(f"node {brief(self.name)} cannot have gaps at {brief(gaps)}")
        return gaps

    @property
    def kept(self) -> Kept:
        attrs = self.message.attr
        outlines = attrs[marks.OUTLINES].list.i if marks.OUTLINES in attrs else ()
        first = attrs[marks.FIRST_RESIDUAL].i if marks.FIRST_RESIDUAL in attrs else 0
        return Kept(tuple(self.texts(marks.RESIDUALS)), tuple(outlines), first)

    def with_gaps(self, items: Sequence[T]) -> Sequence[T | None]:
        """From an item for each of its `inputs`, a row with None for each absent one too."""
        gaps, rest = set(self.gaps), iter(items)
        return [None if at in gaps else next(rest) for at in range(len(items) + len(gaps))]

    def output_name(self, output: int | None = None) -> str:
        """What a caller would best call an output. None stands for the node's only one."""
        aliases = (alias for alias, port in self.aliases if port.output == (output or 0))
        return next(aliases, self.name if output is None else f"{self.name}:{output}")

    def text(self, mark: str) -> str:
        return _text(self.message, mark) or ""

    def texts(self, mark: str) -> list[str]:
        attrs = self.message.attr
        return list(map(to_text, attrs[mark].list.s)) if mark in attrs else []

    def attr(self, name: str) -> Any:
        with self._reading(name):
            notes = self.texts(marks.EXACT_PREFIX + name)
            return values.read_value(self.message.attr[name], notes, version_of(self.message) > 1)

    def attr_bytes(self, name: str) -> int:
        with self._reading(name):
            return values.value_bytes(self.message.attr[name])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise FormatError(f"node {brief(self.name)}, attr {brief(name)}: {error}") from None


def real_names(nodes: Iterable[Message]) -> dict[str, str]:
    """A node whose name TensorFlow would refuse is stored under another."""
    names: dict[str, str] = {}
    taken = set()
    for position, node in enumerate(nodes, 1):
        if not node.name or not node.op:
            raise FormatError(f"node number {position} has no {'op' if node.name else 'name'}")
        name = _text(node, marks.NAME) or node.name
        if node.name in names or name in taken:
            duplicate = name if name in taken else node.name
            raise FormatError(f"duplicate name: two nodes are called {brief(duplicate)}")
        names[node.name] = name
        taken.add(name)
    return names


def _text(node: Message, mark: str) -> str | None:
    return to_text(node.attr[mark].s) if mark in node.attr else None


def version_of(node: Message) -> int:
    return node.attr[marks.VERSION].i if marks.VERSION in node.attr else 0
