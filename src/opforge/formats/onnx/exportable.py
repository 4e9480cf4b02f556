"""What keeps a node from being saved to ONNX, whatever its exporter does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from opforge.core.op import Op
from opforge.errors import FormatError
from opforge.formats.missing import MissingOp, module_of
from opforge.formats.onnx import tensors
from opforge.formats.onnx.converters import EXPORTERS
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.node import Node
from opforge.support.messages import brief, plural
from opforge.support.trees import reachable


def check_handles(node: Node) -> None:
    """A list is written as a tensor, which an op for any type, such as Shape, would mistake."""
    slots = zip(node.inputs, node.binding.inputs.slots, strict=True)
    generic = [x for x, (_, arg) in slots if x.dtype.kind == "opaque" and arg.type_attr]
    passes_them_on = node.binding.input_types == node.binding.output_types and all(
        y.shape.rank == 0 for y in node.outputs if y.dtype.kind == "opaque"
    )
    if generic and not (node.binding.functions or passes_them_on):
        tensors.refuse_handles(x.dtype for x in generic)


def subject(node: Node) -> str:
    return f"{node.op.name} (node {brief(node.name)})"


def refuse_unknown(nodes: Sequence[Node]) -> None:
    """A standard op is never written as a custom node, which no other runtime could run."""
    uses = defaultdict(list)
    for node in nodes:
        op = node.op
        if not (op in EXPORTERS or op.decomposed or module_of(op) or op in (Const, Placeholder)):
            uses[op.name].append(node.name)
    if uses:
        lines = [f"\n    {MissingOp(name, uses[name])}" for name in sorted(uses)]
        raise FormatError(
            f"the graph uses {plural(len(uses), 'op')} with no counterpart in ONNX:"
            f"{''.join(lines)}\nCut each off with outputs, or see opforge.formats.onnx.exporter."
        )


def check_order(node: Node, checks: Container[Op]) -> None:
    """ONNX runs a node only for its outputs, so it can wait for no effect but those of `checks`."""
    for earlier in node.control_inputs:
        if _is_stateful(earlier, checks):
            raise NotImplementedError(f"a control dependency on stateful {subject(earlier)}")


def _is_stateful(node: Node, checks: Container[Op]) -> bool:
    """TensorFlow calls a function as a stateful one for as little as reading a weight."""
    inside = reachable([node], lambda x: (y for f in x.binding.functions for y in f.nodes))
    ops = {x.op for x in inside if not x.binding.functions}
    return any(op.op_def.is_stateful and op not in checks for op in ops)
