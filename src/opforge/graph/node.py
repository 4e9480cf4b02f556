"""The nodes of a graph, and the values that flow between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from opforge.binding.binder import Binding
from opforge.core.op import Op
from opforge.data.arrays import Array
from opforge.data.dtypes import STRING, DType
from opforge.data.libraries import Library
from opforge.data.operators import Operators, apply
from opforge.data.shapes import Shape
from opforge.errors import ValidationError, blaming
from opforge.graph.builtins import Const
from opforge.support.location import Location
from opforge.support.trees import reachable

if TYPE_CHECKING:
    from opforge.graph.graph import Graph


class Node:
    """One use of an op in a graph, with its `name`, `op`, `inputs`, `outputs` and `graph`.

    The inputs and outputs are flat tuples of Values, with list args spread out and absent
    inputs left out.
    """

    __slots__ = (
        "aliases",
        "binding",
        "control_inputs",
        "device",
        "graph",
        "inputs",
        "is_pinned",
        "label",
        "made_at",
        "name",
        "op",
        "outputs",
        "placement",
        "position",
    )

    graph: Graph
    name: str
    position: int
    """Nodes are numbered as they are added, so each comes after all that it depends on."""

    def __init__(
        self,
        op: Op,
        binding: Binding,
        inputs: tuple[Value, ...],
        shapes: tuple[Shape, ...],
        device: Library,
        made_at: Location,
    ) -> None:
        self.op, self.binding, self.inputs = op, binding, inputs
        self.device, self.made_at = device, made_at
        self.control_inputs: tuple[Node, ...] = ()
        self.label = ""
        self.is_pinned = False
        """Whether other nodes were built from this constant's data, so that it cannot be fed."""
        self.placement = ""
        """The device that a loaded file asked for. It is saved again, but not acted on."""
        self.aliases: tuple[tuple[str, int], ...] = ()
        """Other names for its outputs, each with the output's index."""
        self.outputs: tuple[Value, ...] = (
            (Value(self, 0, shapes[0]),)  # the usual case, spared a loop
            if len(shapes) == 1
            else tuple([Value(self, index, shape) for index, shape in enumerate(shapes)])
        )

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Every attr, with defaults and inferred ones."""
        return self.binding.attrs

    @property
    def has_effects(self) -> bool:
        """Whether running it matters even where nothing reads its outputs."""
        return self.binding.has_effects or bool(self.binding.ref_inputs)

    def copy(self, inputs: tuple[Value, ...], device: Library) -> Node:
        """A node like this one, for a plan. It belongs to no graph yet."""
        shapes = tuple([value.shape for value in self.outputs])
        copy = Node(self.op, self.binding, inputs, shapes, device, self.made_at)
        copy.name, copy.label = self.name, self.label
        return copy

    def blamed(self) -> blaming:
        """For a `with` block whose errors are to name this node."""
        return blaming(self.op.name, self.name, self.made_at)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.graph).node, (self.graph, self.name)

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op.name}>"


class Value(Operators):
    """Output `index` of a `node`. It has a `dtype` and a `shape`, but no data until it is run."""

    __slots__ = ("dtype", "index", "node", "shape")

    def __init__(self, node: Node, index: int, shape: Shape) -> None:
        self.node, self.index, self.shape = node, index, shape
        self.dtype: DType = node.binding.output_types[index]

    @property
    def name(self) -> str:
        """The node's name and the output's index, as in `"split:1"`."""
        return f"{self.node.name}:{self.index}"

    @property
    def graph(self) -> Graph:
        """The graph that its node belongs to."""
        return self.node.graph

    @property
    def constant(self) -> Array | None:
        """The data, if this is a constant array."""
        is_array = self.node.op is Const and self.dtype.kind != "opaque"
        return self.node.attrs["value"] if is_array else None

    def __eq__(self, other: object) -> Any:
        return self._compare("eq", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("ne", other)

    __hash__ = object.__hash__

    def _compare(self, role: str, other: object) -> Any:
        if isinstance(other, Value):
            return _Sameness((self is other) == (role == "eq"))
        is_text = isinstance(other, str | bytes) and self.dtype is STRING
        is_data = is_text or isinstance(other, Number | list | np.ndarray | np.generic | Operators)
        return apply(role, self, other) if is_data else NotImplemented

    def _no_data(self, *args: object, **keywords: object) -> NoReturn:
        raise ValidationError(f"{self!r} has no data until a Session runs it")

    __array__ = __bool__ = __float__ = __int__ = __iter__ = _no_data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.graph).value, (self.graph, self.name)

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.dtype}{self.shape}>"


class _Sameness:
    """Whether two values are the same one, for `in` and the like. No op takes it as an input."""

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __repr__(self) -> str:
        return "<== of two graph values; of.ops.equal compares their elements>"


def ancestors(roots: Iterable[Node], parents: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that `parents` leads to, in an order in which they can run."""
    return sorted(reachable(roots, parents), key=lambda node: node.position)


def needed_by(roots: Iterable[Node]) -> list[Node]:
    """The roots and all the nodes that they read or wait for, in order."""
    return ancestors(roots, lambda node: [*(x.node for x in node.inputs), *node.control_inputs])
