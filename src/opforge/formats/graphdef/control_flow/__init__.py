"""Turns Switch, Merge and the frames of loops back into If, Case and While."""

from opforge.formats.graphdef.control_flow.lowered import is_control_flow
from opforge.formats.graphdef.control_flow.raising import Raised, raised_function, raised_graph

__all__ = ["Raised", "is_control_flow", "raised_function", "raised_graph"]
