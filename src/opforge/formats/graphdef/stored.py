"""The nodes and functions of a GraphDef, before any is validated."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from opforge.core.registry import Registry
from opforge.data.shapes import UNKNOWN, Shape
from opforge.errors import FormatError, NodeLookupError
from opforge.formats.graphdef import marks, protos
from opforge.formats.graphdef.library import Library
from opforge.formats.graphdef.nodes import Port, StoredNode, version_of
from opforge.formats.graphdef.protos import Message
from opforge.formats.lookalikes import META_GRAPH
from opforge.support.messages import brief, suggest

_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


@frozen(eq=False, slots=False)
class StoredGraph:
    nodes: dict[str, StoredNode]
    library: Library
    producer: int
    version: int | None
    """None if opforge did not write the file."""

    @staticmethod
    def read(path: Path, registry: Registry) -> StoredGraph:
        try:
            return StoredGraph.of(protos.read(path, protos.GraphDef()), registry)
        except FormatError:
            if protos.is_meta_graph(path):
                raise FormatError(META_GRAPH) from None
            raise

    @staticmethod
    def of(message: Message, registry: Registry, op_defs: Iterable[Message] = ()) -> StoredGraph:
        version = _format_version(message)
        # Protobuf skips fields that it does not know, so many a message reads as an empty graph.
        if not message.node and not message.versions.producer:
            raise FormatError("the file holds no nodes, so it is not a GraphDef")
        library = Library(message.library, registry, version is not None, op_defs)
        producer = message.versions.producer or message.version
        return StoredGraph(library.stored_nodes(message.node), library, producer, version)

    def with_nodes(self, nodes: Iterable[StoredNode]) -> StoredGraph:
        """The same file, with these nodes in the place of its own."""
        return evolve(self, nodes={node.name: node for node in nodes})

    @cached_property
    def aliases(self) -> dict[str, Port]:
        return dict(pair for node in self.nodes.values() for pair in node.aliases)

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


def _format_version(message: Message) -> int | None:
    versions = (version_of(node) for node in message.node if marks.VERSION in node.attr)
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
