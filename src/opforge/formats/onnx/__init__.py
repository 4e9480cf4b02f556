"""ONNX models. `of.load_graph` and `of.save_graph` come here for a `.onnx` file.

This package knows ONNX's structure, and none of the standard ops. Converters, which are
registered with `importer` and `exporter`, translate between the two sets of ops.
"""

# ruff: noqa: E402 (a missing extra is reported before anything imports it)
from opforge.errors import require
from opforge.releases import require_supported

require("onnx", "onnx")
require_supported("onnx")

from opforge.formats.onnx.backend import Backend
from opforge.formats.onnx.converters import exporter, importer
from opforge.formats.onnx.inspection import summarize as summarize
from opforge.formats.onnx.loading import load as load
from opforge.formats.onnx.reference import reference_ops
from opforge.formats.onnx.saving import dump as dump
from opforge.formats.onnx.schemas import register_schema
from opforge.formats.onnx.sketching import sketch as sketch
from opforge.formats.onnx.writer import Writer

__all__ = ["Backend", "Writer", "exporter", "importer", "reference_ops", "register_schema"]
