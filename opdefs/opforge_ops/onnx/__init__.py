"""Converters between ONNX's ops and the standard ones. They load when ONNX is first used."""

from opforge_ops.onnx import exporters, importers  # noqa: F401 (importing registers them)
