"""One signature of a SavedModel, as a frozen graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.errors import FormatError
from opforge.formats.graphdef import protos, tensors, variables
from opforge.formats.graphdef.calls import inlined
from opforge.formats.graphdef.checkpoint import Checkpoint, checkpoint_keys, keys_of_originals
from opforge.formats.graphdef.nodes import Port, StoredNode
from opforge.formats.graphdef.protos import Message
from opforge.formats.graphdef.reading import to_graph
from opforge.formats.graphdef.sketching import sketch_of
from opforge.formats.graphdef.stored import StoredGraph
from opforge.formats.graphdef.survey import summary_of
from opforge.formats.request import DEFAULT_MAX_BYTES, Budget, Request
from opforge.formats.summary import Summary
from opforge.graph.graph import Graph
from opforge.graph.sketches import Sketch
from opforge.support.messages import brief, listing, printable
from opforge.support.trees import reachable

_DEFAULT, _INITIALISER = "serving_default", "__saved_model_init_op"
_INITIALISERS_OF_TENSORFLOW_1 = "saved_model_main_op", "legacy_init_op"


class SavedModel(NamedTuple):
    file: Path
    signature: str | None

    def load(self, path: Path, request: Request) -> Graph:
        stored = self._frozen(self._meta_graph(), request.registry, request.budget)
        return to_graph(stored, path, request)

    def sketch(self, path: Path, request: Request) -> Sketch:
        stored = self._frozen(self._meta_graph(), request.registry, request.budget)
        return sketch_of(stored, request)

    def summarize(self, path: Path, registry: Registry) -> Summary:
        meta = self._meta_graph()
        stored, chosen = self._frozen(meta, registry, Budget(DEFAULT_MAX_BYTES)), self._chosen(meta)
        others = [brief(name) for name in _signatures(meta) if name != chosen]
        also = f"; it also has {listing(others)}" if others else ""
        return summary_of(stored, registry, f"SavedModel (signature {brief(chosen)}{also})")

    def _meta_graph(self) -> Message:
        try:
            graphs = protos.read(self.file, protos.saved_model_class()()).meta_graphs
        except FormatError as error:
            raise FormatError(f"the SavedModel's graph cannot be read: {error}") from None
        for_serving = [meta for meta in graphs if "serve" in meta.meta_info_def.tags]
        if not (for_serving or len(graphs) == 1):
            raise FormatError("the SavedModel holds no graph with the tag 'serve'")
        return min(for_serving or graphs, key=lambda meta: len(meta.meta_info_def.tags))

    def _chosen(self, meta: Message) -> str:
        names = _signatures(meta)
        if not names:
            raise FormatError(
                "the SavedModel has no signature. Write it with model.export, "
                "or give tf.saved_model.save a function as its `signatures`"
            )
        wanted = names[0] if len(names) == 1 else _DEFAULT
        wanted = wanted if self.signature is None else self.signature
        if wanted not in names:
            raise FormatError(
                f"there is no signature {brief(wanted)}. There are: {listing(map(brief, names))}"
            )
        return wanted

    def _frozen(self, meta: Message, registry: Registry, budget: Budget) -> StoredGraph:
        stored = StoredGraph.of(meta.graph_def, registry, meta.meta_info_def.stripped_op_list.op)
        signature, library = meta.signature_def[self._chosen(meta)], stored.library
        ends = _Ends(stored, signature)
        outputs = [port.node for port in ends.outputs.values()]
        nodes = _needed(stored.nodes, outputs, ends.fed)
        _refuse_initialised(meta, stored, nodes)
        # Before any is retyped, which would follow a recursion for ever.
        library.reached_from([key for node in nodes for key in library.needed_by(node)])
        keys = _checkpoint_keys(meta, stored, budget)
        checkpoint = Checkpoint(self.file.parent / "variables" / "variables")
        nodes = variables.without_unseen_writes(inlined(nodes, library, budget), outputs)
        nodes = variables.as_constants(nodes, library, checkpoint, keys)
        named = {node.name: node for node in ends.named(nodes)}
        return stored.with_nodes(_needed(named, [*ends.inputs, *ends.outputs]))


class _Ends:
    """The inputs and outputs of a signature, by the names that their nodes are to get."""

    def __init__(self, stored: StoredGraph, signature: Message) -> None:
        self._stored, shared = stored, signature.inputs.keys() & signature.outputs.keys()

        def by_name(side: str) -> dict[str, Message]:
            # A key on both sides names neither, or fetching the output would give the feed.
            infos = sorted(getattr(signature, side).items())
            return {f"{side}/" * (key in shared) + key.removesuffix(":0"): x for key, x in infos}

        inputs, outputs = by_name("inputs"), by_name("outputs")
        self._infos = inputs | outputs
        self.inputs = {name: self._port(name) for name in inputs}
        self.outputs = {name: self._port(name) for name in outputs}
        self.fed = {port for port in self.inputs.values() if not self._has_default(port)}

    def named(self, nodes: Iterable[StoredNode]) -> list[StoredNode]:
        """The nodes, between one for each input and one for each output."""
        nodes, keys = list(nodes), self.inputs.keys() | self.outputs.keys()
        taken, fed = keys | {node.name for node in nodes}, {v: k for k, v in self.inputs.items()}

        def renamed(name: str) -> str:
            if name not in keys:
                return name
            while name in taken:
                name += "_"
            return name

        def moved(port: Port) -> Port:
            return Port(fed[port], 0) if port in fed else port._replace(node=renamed(port.node))

        def awaited(name: str) -> str:
            return moved(Port(name, 0)).node

        inputs = [
            self._stored.nodes[port.node].rewired(awaited, moved)
            if self._has_default(port)
            else self._placeholder(name)
            for name, port in self.inputs.items()
        ]
        inner = [x.rewired(awaited, moved) for x in nodes if awaited(x.name) not in self.inputs]
        outputs = [
            StoredNode.new(name, "Identity", [moved(port)], T=self._dtype(name))
            for name, port in self.outputs.items()
        ]
        return [*inputs, *inner, *outputs]

    def _has_default(self, port: Port) -> bool:
        return self._stored.nodes[port.node].op == "PlaceholderWithDefault"

    def _port(self, name: str) -> Port:
        if not self._infos[name].name:
            raise FormatError(f"{brief(name)} is sparse or ragged, which is not supported")
        return self._stored.port(self._infos[name].name)

    def _dtype(self, name: str) -> DType:
        return protos.read_dtype(self._infos[name].dtype)

    def _placeholder(self, name: str) -> StoredNode:
        shape = tensors.read_shape(self._infos[name].tensor_shape, False)
        return StoredNode.new(name, "Placeholder", dtype=self._dtype(name), shape=shape)


def _signatures(meta: Message) -> list[str]:
    return sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))


def _needed(
    nodes: Mapping[str, StoredNode], roots: Iterable[str], fed: Iterable[Port] = ()
) -> list[StoredNode]:
    """An input that is not there is left for the loader to report."""

    def parents(name: str) -> list[str]:
        inputs = [port.node for port in nodes[name].inputs if port not in fed]
        return [parent for parent in inputs + nodes[name].controls if parent in nodes]

    needed = reachable(roots, parents)
    return [node for node in nodes.values() if node.name in needed]


def _checkpoint_keys(meta: Message, stored: StoredGraph, budget: Budget) -> dict[str, str]:
    restore = {Port.parse(meta.saver_def.restore_op_name).node} & stored.nodes.keys()
    restoring = inlined(_needed(stored.nodes, restore), stored.library, budget)
    keys = checkpoint_keys({node.name: node for node in restoring})
    is_of_tensorflow_2 = meta.HasField("object_graph_def")
    return keys_of_originals(stored.nodes, keys) | keys if is_of_tensorflow_2 else keys


def _refuse_initialised(meta: Message, stored: StoredGraph, nodes: Iterable[StoredNode]) -> None:
    """TensorFlow fills tables and the like as it loads a model. Here they would stay empty."""
    names = [info.name for info in meta.signature_def[_INITIALISER].outputs.values()]
    for key in _INITIALISERS_OF_TENSORFLOW_1:
        names += meta.collection_def[key].node_list.value
    roots = {Port.parse(name).node for name in names} & stored.nodes.keys()
    touched = set(_needed(stored.nodes, roots))
    for node in nodes:
        if node in touched and node.op != "Const":
            raise FormatError(
                f"{printable(node.op)} (node {brief(node.name)}) is a resource that the model's "
                "initialiser fills, as it does a lookup table. That is not supported"
            )
