"""Names the things that are often taken for a graph file."""

from __future__ import annotations

import re
from pathlib import Path

from opforge.errors import FormatError

_EXPORT = "and write a SavedModel: model.export(folder) in Keras, or else tf.saved_model.save"
_KERAS = (
    "Open a Keras model with keras.saving.load_model, write it with model.export(folder), "
    "and load that folder"
)
_CHECKPOINT = f"this is a checkpoint, which has no graph. Restore its model, {_EXPORT}"
_FINGERPRINT = "this is a SavedModel's fingerprint, not a graph. Load the folder that holds it"
META_GRAPH = (
    "this is a MetaGraph, not a frozen graph. Write its graph_def with tf.io.write_graph, "
    "after freezing any variables"
)

_SAVED_MODEL_START = (
    rb"\x08\x01\x12.{1,5}\n|(\xef\xbb\xbf)?\s*(saved_model_schema_version|meta_graphs) ?[:{]"
)
_CHECKPOINT_NAME = re.compile(r"checkpoint|.*\.(ckpt(-\d+)?|index|meta|data-\d+-of-\d+)")
_CHECKPOINT_END = bytes.fromhex("57fb808b247547db")
_BY_START = {
    rb"\x08[\x80-\xff]{4,9}[\0-\x7f]\x10[\x80-\xff]{4,9}[\0-\x7f]\x18": _FINGERPRINT,
    rb"\s*model_checkpoint_path ?:": _CHECKPOINT,
    rb"\s*meta_info_def ?[:{]": META_GRAPH,
    rb"\x89HDF": f"this is an HDF5 file, such as a Keras model, not a graph. {_KERAS}",
    rb"PK\x03\x04": (
        f"this is a zip archive, such as a Keras or PyTorch model, not a graph. {_KERAS}. "
        "Write a PyTorch model with torch.onnx.export"
    ),
    rb"\x1f\x8b\x08": "this file is compressed with gzip. Unpack it first",
    rb".\0\0\0TFL3": "this is a TensorFlow Lite model, which cannot be loaded",
    rb"version https://git-lfs": "this is a Git LFS pointer. Fetch the file with `git lfs pull`",
}


def saved_model_file(path: Path) -> Path | None:
    """Of a SavedModel that is named by its folder or by that file."""
    if path.is_file():
        with path.open("rb") as file:
            return path if re.match(_SAVED_MODEL_START, file.read(64), re.DOTALL) else None
    files = (path / f"saved_model{suffix}" for suffix in (".pb", ".pbtxt"))
    return next(filter(Path.is_file, files), None)


def refuse_lookalike(path: Path) -> None:
    if problem := _by_content(path) if path.is_file() else _by_neighbours(path):
        raise FormatError(problem)


def _by_neighbours(path: Path) -> str | None:
    if (path / "model.weights.h5").exists():
        return f"this is an unpacked Keras model, not a graph. {_KERAS}"
    # TensorFlow names a checkpoint by its folder, or by the prefix that its files share.
    if (path / "checkpoint").exists() or Path(f"{path}.index").exists():
        return _CHECKPOINT
    return (
        "this is a folder, but no SavedModel: it has no saved_model.pb" if path.is_dir() else None
    )


def _by_content(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(64)
        file.seek(max(0, path.stat().st_size - len(_CHECKPOINT_END)))
        end = file.read()
    for pattern, problem in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return problem
    return _CHECKPOINT if end == _CHECKPOINT_END or _CHECKPOINT_NAME.fullmatch(path.name) else None
