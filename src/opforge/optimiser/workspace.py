"""The private graph that passes work on, and what a rewrite may ask about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opforge.core.call import BoundCall
from opforge.core.op import Op
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import UNKNOWN
from opforge.dispatch.table import KernelTable
from opforge.errors import DispatchError, ValidationError
from opforge.graph.builtins import Const, Placeholder
from opforge.graph.graph import Added, Graph
from opforge.graph.node import Node, Value
from opforge.graph.validation import shapes_of
from opforge.optimiser.request import Request, Twin
from opforge.plugins import is_standard
from opforge.support.messages import brief


class Workspace(Graph):
    """Copies of a user's nodes, under the same names. Calling an op on their values drafts a node.

    There are no control inputs. Steps run in order and no rewrite makes an effect happen earlier,
    so it is enough that a node which others wait for is kept, as if it were fetched.
    """

    def __init__(self, nodes: Sequence[Node], request: Request) -> None:
        super().__init__()
        self.readers: Counter[Value] = Counter()
        self.closed: set[Node] = set()
        """Nodes that must run as they are."""
        self.drafts: list[Node] = []
        self.tables: dict[Op, KernelTable] = {}
        """The kernels that decided which nodes are closed."""
        self.made: set[Node] = set()
        """The nodes that rewrites added. Each has the name of the user's node that it ends in."""
        self.twins: dict[Value, Twin] = {}
        """For a made value that equals one of the user's, that one."""
        self._verdicts: dict[Hashable, bool] = {}

        copies = {value: self._placeholder(value) for value in request.fed}
        self.fed = list(copies.values())
        self.order = [self._copy(node, copies) for node in nodes]
        self.fetches = [copies[value] for value in request.fetches]
        controls = [control for node in nodes for control in node.control_inputs]
        awaited = {*request.targets, *controls}
        pairs = zip(nodes, self.order, strict=True)
        self._awaited = [v for node, copy in pairs if node in awaited for v in copy.outputs[:1]]
        self.readers.update(self.fetches + self._awaited)
        self.follow(lambda value: value)

    def may_rewrite(self, node: Node) -> bool:
        """Whether running something else in its place would take nothing from anyone."""
        if node.binding.has_handles:  # what a Handle holds may change
            return False
        if node.op is Const:
            return node.device is CPU
        if node.label or node.device is not CPU:
            return False
        if any(value.node.device is not CPU for value in node.inputs):
            return False
        if node.binding not in self._verdicts:
            self._verdicts[node.binding] = self._is_replaceable(node)
        return self._verdicts[node.binding]

    def infer_shapes(self, node: Node) -> list[Value]:
        """Bring the outputs' shapes in line with the inputs, and give those that changed."""
        try:
            shapes = shapes_of(node.binding, node.inputs)
        except ValidationError:
            self.closed.add(node)  # so that the run reports it
            shapes = (UNKNOWN,) * len(node.outputs)
        changed = []
        for value, shape in zip(node.outputs, shapes, strict=True):
            if value.shape.dims != shape.dims:
                value.shape = shape
                changed.append(value)
        return changed

    def adopt(self, draft: Node, replaced: Node) -> None:
        draft.name, draft.made_at = replaced.name, replaced.made_at
        self.made.add(draft)
        self.readers.update(draft.inputs)

    def substitute(self, old: Value, new: Value) -> None:
        self.readers[new] += self.readers.pop(old, 0)
        if new.node in self.made and (twin := self.twin_of(old)):
            self.twins.setdefault(new, twin)

    def follow(self, current: Callable[[Value], Value]) -> None:
        """Take up the replacements of what is fetched or awaited. Nobody waits for a constant."""
        self.fetches = list(map(current, self.fetches))
        awaited = list(map(current, self._awaited))
        self._awaited = [value for value in awaited if value.node.op is not Const]
        self.readers.subtract(value for value in awaited if value.node.op is Const)

    def twin_of(self, value: Value) -> Twin | None:
        if value.node in self.made:
            return self.twins.get(value)
        return None if value.node.op is Placeholder else (value.node.name, value.index)

    def _is_replaceable(self, node: Node) -> bool:
        op = node.op
        self.tables.setdefault(op, op.kernel_table)
        if op.op_def.is_stateful or node.binding.ref_inputs:
            return False
        if not all(function.is_pure for function in node.binding.functions):
            return False
        try:
            kernel = op.select(node.binding, CPU, "")
        except DispatchError:
            return False
        return is_standard(kernel.origin) or not is_standard(op.origin)

    def _placeholder(self, value: Value) -> Value:
        attrs = {"dtype": value.dtype, "shape": value.shape}
        binding = Placeholder.binder.bind((), (), attrs)
        node = Node(Placeholder, binding, (), (value.shape,), value.node.device, value.node.made_at)
        node.graph, node.name = self, value.name if value.index else value.node.name
        self.closed.add(node)
        return node.outputs[0]

    def _copy(self, node: Node, copies: dict[Value, Value]) -> Node:
        inputs = tuple([copies[value] for value in node.inputs])
        copy = node.copy(inputs, node.device)
        copy.graph = self
        # Shapes that were inferred from a constant's data no longer hold once it is fed.
        if not all(map(_tells_the_same, node.inputs, inputs)):
            self.infer_shapes(copy)
        for value, own in zip(node.outputs, copy.outputs, strict=True):
            copies.setdefault(value, own)
        for value in inputs:
            self.readers[value] += 1
        if not self.may_rewrite(copy):
            self.closed.add(copy)
        return copy

    def add_bound(
        self, call: BoundCall, inputs: Sequence[Any], device: Library | None = None
    ) -> Added:
        """On the CPU, even if the run happens inside `with of.device(...)`."""
        return super().add_bound(call, inputs, CPU)

    def _insert(self, node: Node, name: str) -> None:
        node.graph, node.name = self, name
        self.drafts.append(node)

    def clear(self) -> None:
        """Let go of what was rewritten away, since a plan's nodes keep their graph alive."""
        for nodes in (self.closed, self.drafts, self.order, self.made, self._awaited):
            nodes.clear()
        for table in (self.readers, self.twins, self._verdicts):
            table.clear()


def _tells_the_same(value: Value, copy: Value) -> bool:
    return value.shape is copy.shape and (value.node.op is not Const or copy.node.op is Const)


def readers(value: Value) -> int:
    """How many inputs of nodes read a value. A fetch, or a control dependency, counts as one."""
    return _workspace_of(value).readers[value]


def producer(value: Value, *ops: Op, shared: bool = False) -> Node | None:
    """The node that makes `value`, if it is one of these ops and a rewrite may bypass it.

    Unless `shared`, it must also have just one reader, so that bypassing it saves its work.
    """
    workspace, node = _workspace_of(value), value.node
    if node.op not in ops or node in workspace.closed:
        return None
    return node if shared or sum(workspace.readers[v] for v in node.outputs) == 1 else None


def _workspace_of(value: Value) -> Workspace:
    if not (isinstance(value, Value) and isinstance(value.graph, Workspace)):
        raise ValidationError(f"{brief(value)} is not a value that a rewrite was given")
    return value.graph
