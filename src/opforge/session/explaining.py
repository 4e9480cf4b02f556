"""A plan as text."""

from __future__ import annotations

from collections.abc import Sequence

from opforge.graph.builtins import Const
from opforge.graph.node import Node, Value
from opforge.session.plan import Step
from opforge.support.messages import printable, shorten

_HEADINGS = ("Step", "Node", "Op", "Outputs", "Device", "Kernel")


def explain(steps: Sequence[Step]) -> str:
    """A row for each step. Inputs go by the number of their step, since names may repeat."""
    numbers = {step.node: number for number, step in enumerate(steps, 1)}

    def source(value: Value) -> str:
        node = value.node
        if node in numbers:
            return f"#{numbers[node]}" + (f":{value.index}" if len(node.outputs) > 1 else "")
        return f"const{value.shape}" if node.op is Const else node.name

    rows: list[Sequence[str]] = [_HEADINGS]
    for node, step in zip(numbers, steps, strict=True):
        kernel = step.launcher.kernel
        arguments = ", ".join([*map(source, node.inputs), *_choices(node)])
        call = f"{node.op.name}({shorten(arguments)})"
        outputs = shorten(", ".join(f"{value.dtype}{value.shape}" for value in node.outputs))
        cells = node.name, call, outputs, step.launcher.device.name
        rows.append((f"#{numbers[node]}", *cells, f"{kernel.origin.module}.{kernel.name}"))
    rows = [[printable(cell).replace("\n", r"\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _choices(node: Node) -> list[str]:
    """The string attrs that differ from their defaults, such as a fused activation."""
    return [
        f"{attr.name}={node.attrs[attr.name]}"
        for attr in node.op.op_def.attrs
        if isinstance(attr.default, str) and node.attrs[attr.name] != attr.default
    ]
