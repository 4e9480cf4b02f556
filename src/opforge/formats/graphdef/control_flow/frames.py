"""Finds the loop that each node is in."""

from __future__ import annotations

from typing import TypeAlias

from opforge.formats.graphdef.control_flow.lowered import Nodes, check_depth, refusal, role
from opforge.formats.graphdef.nodes import StoredNode
from opforge.formats.ordering import in_order
from opforge.support.messages import brief

Frame: TypeAlias = tuple[str, ...]
"""The names of the loops around a node, from the outermost."""


def frames_of(nodes: Nodes) -> dict[str, Frame]:
    """Each after its inputs, but for those from the step before. Enter and Exit are inside."""
    frames: dict[str, Frame] = {}

    def earlier(name: str) -> list[str]:
        node = nodes[name]
        steps = {x.node for x in node.inputs if role(node) == "Merge" and is_step(x.node)}
        return [parent for parent in node.parents if parent in nodes and parent not in steps]

    def is_step(name: str) -> bool:
        return role(nodes.get(name)) == "NextIteration"

    def seen_in(name: str) -> Frame:
        frame = frames.get(name, ())
        return frame[:-1] if role(nodes.get(name)) == "Exit" else frame

    for node in map(nodes.__getitem__, in_order(nodes, earlier)):
        frame = max(map(seen_in, earlier(node.name)), key=len, default=())
        if role(node) == "Enter":
            frame += (_frame_name(node),)
            check_depth(node, len(frame))
        elif role(node) in ("Exit", "NextIteration", "LoopCond") and not frame:
            raise refusal(node, "no Enter leads to it, so it is in no loop")
        frames[node.name] = frame
    for node in nodes.values():
        frame = frames[node.name][:-1] if role(node) == "Enter" else frames[node.name]
        for parent in node.parents:
            if seen_in(parent) != frame:
                places = _describe(frame), _describe(seen_in(parent))
                problem = f"it is {places[0]}, but needs {brief(parent)}, which is {places[1]}"
                raise refusal(node, problem)
    return frames


def _frame_name(enter: StoredNode) -> str:
    name = enter.attr("frame_name") if "frame_name" in enter.attr_names else None
    if not isinstance(name, str):
        raise refusal(enter, "it has no frame_name")
    return name


def _describe(frame: Frame) -> str:
    return f"in the loop {brief(frame[-1])}" if frame else "in no loop"
