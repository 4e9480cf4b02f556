"""Writes what one file holds to another."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from opforge.errors import FormatError
from opforge.formats import files
from opforge.formats.lookalikes import saved_model_file
from opforge.formats.summary import Summary


def convert(source: Path, target: Path, *, signature: str | None = None, **options: Any) -> None:
    """`options` are those of `load_graph`.

    Unlike `save_graph`, it knows the outputs that the source has, and keeps an unused input.
    """
    with files.naming(target):
        _check_format(target)
    summary = files.summarize(source, signature=signature)
    with files.naming(target):
        _spare_source(source, summary, target)
    graph = files.load_graph(source, signature=signature, **options)
    outputs = options.get("outputs") or [output.name for output in summary.outputs]
    files.write(target, graph.nodes, files.find_outputs(graph, outputs))


def _check_format(target: Path) -> None:
    """Before the source is loaded, which may take long."""
    if target.is_dir() or not target.suffix or target.stem == "saved_model":
        raise FormatError(
            "a SavedModel can be read, but not written. Name a .pb, .pbtxt or .onnx file, "
            "other than saved_model.pb"
        )
    files.format_of(target)
    if not target.parent.is_dir():
        raise FormatError("its folder does not exist")


def _spare_source(source: Path, summary: Summary, target: Path) -> None:
    parts = [source, *summary.other_files()]
    if graph_file := saved_model_file(source):
        parts += [graph_file, graph_file.with_name("fingerprint.pb")]
        parts += graph_file.with_name("assets").rglob("*")
    if target.exists() and any(part.exists() and part.samefile(target) for part in parts):
        raise FormatError("this is the source, or a part of it, which would be lost")
