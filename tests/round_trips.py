"""Runs a loaded model as it is, and after saving it in each format."""

import opforge as of
from onnx_models import runtime


def runners(graph, folder):
    """Sessions of the graph and of what its files load as, and ONNX Runtime's of the ONNX file."""
    paths = folder / "again.onnx", folder / "again.pb"
    for path in paths:
        of.save_graph(graph, path)
    return [*map(of.Session, [graph, *map(of.load_graph, paths)]), runtime(paths[0])]
