"""The nodes of a GraphDef and how they connect, before any op is looked up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from attrs import define

from opforge.data.shapes import UNKNOWN, Shape
from opforge.defs.values import to_text
from opforge.errors import FormatError, NodeLookupError
from opforge.formats.graphdef import marks, protos, values
from opforge.formats.graphdef.protos import Message
from opforge.formats.kept import Kept
from opforge.formats.lookalikes import META_GRAPH
from opforge.support.messages import brief, suggest

T = TypeVar("T")

_PORT = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)
_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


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
        aliases = (alias for alias, port in _aliases(self) if port.output == (output or 0))
        return next(aliases, self.name if output is None else f"{self.name}:{output}")

    def text(self, mark: str) -> str:
        return _text(self.message, mark) or ""

    def texts(self, mark: str) -> list[str]:
        attrs = self.message.attr
        return list(map(to_text, attrs[mark].list.s)) if mark in attrs else []

    def attr(self, name: str) -> Any:
        with self._reading(name):
            notes = self.texts(marks.EXACT_PREFIX + name)
            return values.read_value(self.message.attr[name], notes, _version(self.message) > 1)

    def attr_bytes(self, name: str) -> int:
        with self._reading(name):
            return values.value_bytes(self.message.attr[name])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise FormatError(f"node {brief(self.name)}, attr {brief(name)}: {error}") from None


class StoredGraph:
    def __init__(self, path: Path) -> None:
        try:
            message = protos.read(path, protos.GraphDef())
            names = _real_names(message.node)
        except FormatError:
            if protos.is_meta_graph(path):
                raise FormatError(META_GRAPH) from None
            raise
        self.producer: int = message.versions.producer or message.version
        self.version = _format_version(message)
        """None if opforge did not write the file."""
        self.functions = {function.signature.name for function in message.library.function}
        # Protobuf skips fields that it does not know, so many a message reads as an empty graph.
        if not message.node and not message.versions.producer:
            raise FormatError("the file holds no nodes, so it is not a GraphDef")
        self.nodes = {names[node.name]: _stored_node(node, names) for node in message.node}
        self.aliases = dict(pair for node in self.nodes.values() for pair in _aliases(node))

    def port(self, name: str) -> Port:
        """The output that a caller names."""
        port = self.aliases.get(name) or Port.parse(name)
        if port.node not in self.nodes:
            hint = suggest(port.node, list(self.nodes)[:5000])
            raise NodeLookupError(f"the file has no node {brief(port.node)}{hint}")
        return port

    def attrs(self, node: StoredNode, names: Iterable[str]) -> dict[str, Any]:
        attrs = {name: node.attr(name) for name in names}
        is_early = self.producer < _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS
        shape = attrs.get("shape")
        if is_early and node.op == "Placeholder" and isinstance(shape, Shape) and shape.rank == 0:
            attrs["shape"] = UNKNOWN  # which was written as a scalar's shape then
        return attrs


def _text(node: Message, mark: str) -> str | None:
    return to_text(node.attr[mark].s) if mark in node.attr else None


def _version(node: Message) -> int:
    return node.attr[marks.VERSION].i if marks.VERSION in node.attr else 0


def _format_version(message: Message) -> int | None:
    versions = (_version(node) for node in message.node if marks.VERSION in node.attr)
    version: int | None = max(versions, default=None)
    if version is not None and version > marks.FORMAT_VERSION:
        raise FormatError(
            f"the file has format version {version}, but this release of opforge reads only "
            f"up to {marks.FORMAT_VERSION}. Upgrade opforge"
        )
    # Protobuf takes a file that ends between two nodes for a whole one. `versions` comes last.
    if version is not None and not message.versions.producer:
        raise FormatError("the file is truncated: it lacks the `versions` that it ended with")
    return version


def _real_names(nodes: Iterable[Message]) -> dict[str, str]:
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


def _stored_node(node: Message, names: dict[str, str]) -> StoredNode:
    inputs, controls = [], []
    for text in node.input:
        source, output = Port.parse(text.removeprefix("^"))
        if text.startswith("^"):
            controls.append(names.get(source, source))
        else:
            inputs.append(Port(names.get(source, source), output))
    return StoredNode(names[node.name], node.op, inputs, controls, node)


def _aliases(node: StoredNode) -> Iterator[tuple[str, Port]]:
    for entry in node.texts(marks.ALIASES):
        alias, output = Port.parse(entry)
        yield alias, Port(node.name, output)
