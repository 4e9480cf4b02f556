"""Graphs and op lists in files. A format's packages are imported only when it is used."""

from opforge.formats.files import load_graph, load_op_list, save_graph

__all__ = ["load_graph", "load_op_list", "save_graph"]
