"""Loads and saves graphs, in the format that a file's suffix names."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast

from opforge.core.op import Op, register_op
from opforge.core.registry import DEFAULT, Registry
from opforge.data.libraries import NO_DEVICE, device_scope
from opforge.errors import FormatError, OpForgeError, RegistrationError, ValidationError
from opforge.formats.atomic import replacing
from opforge.formats.lookalikes import refuse_lookalike, saved_model_file
from opforge.formats.request import DEFAULT_MAX_BYTES, Request, as_list
from opforge.formats.storable import check_storable
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value, needed_by
from opforge.graph.placing import place_loaded
from opforge.graph.sketches import Sketch, sketch_of
from opforge.support import progress
from opforge.support.messages import brief, listing, printable
from opforge.support.scope import contained

if TYPE_CHECKING:
    from opforge.formats.summary import Summary

T = TypeVar("T")
PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_FORMATS = {
    ".pb": "opforge.formats.graphdef",
    ".pbtxt": "opforge.formats.graphdef",
    ".onnx": "opforge.formats.onnx",
}


class Source(Protocol):
    """What reads a format."""

    def load(self, path: Path, request: Request) -> Graph: ...

    def summarize(self, path: Path, registry: Registry) -> Summary: ...

    def sketch(self, path: Path, request: Request) -> Sketch:
        """The nodes within the cut as they are stored, with those of missing ops marked."""


class Format(Source, Protocol):
    """The functions of a format's module."""

    def dump(
        self, path: Path, nodes: Sequence[Node], outputs: Mapping[str, Value | Node] | None
    ) -> bytes:
        """The file's content. `outputs` has the names by which the caller gave them."""


def load_graph(
    path: PathLike,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: str | Iterable[str] | None = None,
    registry: Registry | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    signature: str | None = None,
) -> Graph:
    """Read a `.pb`, `.pbtxt` or `.onnx` file or a SavedModel, and validate it as if it were built.

    `inputs` maps the names of values to a dtype, or to a dtype and a shape. Each becomes a
    placeholder. `outputs` names what to keep, along with all that it needs. Both cut the graph
    before it is validated, so ops outside the cut need not be known.

    Ops that are not standard are looked up in `registry`. A file whose constants would take
    more than `max_bytes` is refused. Inside `with of.device(...)`, the nodes go on that device.

    `signature` picks another of a SavedModel's signatures than "serving_default".
    """
    path, request = _as_path(path), Request.of(inputs, outputs, registry, max_bytes)
    with naming(path), progress.task(f"Loading {path.name}"):
        graph = _on_cpu(_source(path, signature).load, path, request)
    place_loaded(graph)
    return graph


def save_graph(graph: Graph, path: PathLike, *, outputs: Any = None) -> None:
    """Write a graph to a `.pb`, `.pbtxt` or `.onnx` file, whole or not at all.

    `outputs` are values, nodes or their names. If given, only what they need is saved.
    """
    if not isinstance(graph, Graph):
        raise ValidationError(f"save_graph takes a Graph and then a path, not {brief(graph)}")
    path, nodes = _as_path(path), list(graph.nodes)
    named = None if outputs is None else find_outputs(graph, as_list(outputs))
    if named is not None:
        nodes = needed_by(map(graph.own_node, named.values()))
    write(path, nodes, named)


def write(path: Path, nodes: Sequence[Node], outputs: Mapping[str, Value | Node] | None) -> None:
    with naming(path), progress.task(f"Writing {path.name}"):
        check_storable(nodes)
        content = _on_cpu(format_of(path).dump, path, nodes, outputs)
    with replacing(path) as file:
        file.write(content)


def find_outputs(graph: Graph, items: Iterable[Any]) -> dict[str, Value | Node]:
    return dict(_find(graph, item) for item in items)


def load_op_list(
    path: PathLike, *, registry: Registry | None = None, max_bytes: int = DEFAULT_MAX_BYTES
) -> Registry:
    """Declare the ops of a TensorFlow OpList, binary or `.pbtxt`, all of them or none.

    They go into `registry`, or else a new one, which is returned. They have no kernels yet.
    """
    path, request = _as_path(path), Request.of(None, None, registry or Registry(), max_bytes)
    with naming(path):
        op_defs = importlib.import_module(_FORMATS[".pb"]).read_op_defs(path, request.budget)
    declared: list[Op] = []
    try:
        for op_def in op_defs:
            declared.append(register_op(op_def, registry=request.registry))
    except RegistrationError:
        for op in declared:
            request.registry._withdraw(op)
        raise
    return request.registry


def summarize(
    path: PathLike, registry: Registry = DEFAULT, signature: str | None = None
) -> Summary:
    path = _as_path(path)
    with naming(path), progress.task(f"Reading {path.name}"):
        return _source(path, signature).summarize(path, registry)


def sketch_file(
    path: Path,
    *,
    inputs: Mapping[str, Any],
    outputs: Iterable[str] | None,
    max_bytes: int,
    signature: str | None,
) -> Sketch:
    """The graph that the file loads as, or where ops are missing, the nodes that it stores."""
    try:
        graph = load_graph(
            path, inputs=inputs, outputs=outputs, max_bytes=max_bytes, signature=signature
        )
    except FormatError:
        request = Request.of(inputs, outputs, None, max_bytes)
        with suppress(OpForgeError), progress.task(f"Reading {path.name}"):
            stored = _on_cpu(_source(path, signature).sketch, path, request)
            if any(box.role == "missing" for box in stored.all_boxes):
                return stored
        raise
    return sketch_of(graph.nodes)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Have a FormatError say which file it is about."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{printable(str(path))}: {error}") from error.__cause__


@contained
def _on_cpu(function: Callable[..., T], *args: Any) -> T:
    """Loading and saving compute constants, which `of.device` is not meant for."""
    device_scope.set(NO_DEVICE)
    return function(*args)


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        hint = ". Its suffix gives the format, so an open file will not do" * hasattr(path, "close")
        raise ValidationError(f"path must be the name of a file, not {brief(path)}{hint}")
    name = os.fsdecode(path)
    if "\0" in name:
        raise ValidationError(f"path must be the name of a file, but {brief(path)} holds a NUL")
    return Path(name)


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise FormatError(f"the name must end in one of {listing(_FORMATS)}, to give the format")
    return cast(Format, importlib.import_module(_FORMATS[path.suffix.lower()]))


def _source(path: Path, signature: str | None) -> Source:
    if file := saved_model_file(path):
        module = importlib.import_module("opforge.formats.graphdef.saved_model")
        return cast(Source, module.SavedModel(file, signature))
    refuse_lookalike(path)
    if signature is not None and path.exists():
        raise FormatError(f"only a SavedModel has signatures, such as {brief(signature)}")
    return format_of(path)


def _find(graph: Graph, item: Any) -> tuple[str, Value | Node]:
    if not isinstance(item, str):
        graph.own_node(item)
        return item.name, item
    has_no_value = item in graph and not graph.node(item).outputs
    return item, graph.node(item) if has_no_value else graph.value(item)
