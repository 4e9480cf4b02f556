"""One call of an op: as it was made, and once it is bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opforge.binding.binder import Binding, Dims
from opforge.binding.inference import InputType
from opforge.data.arrays import Array
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import Shape
from opforge.defs.layout import Lengths
from opforge.dispatch.launcher import Launcher
from opforge.errors import DispatchError, OpForgeError, blaming

if TYPE_CHECKING:
    from opforge.core.op import Op


class Call(NamedTuple):
    op: Op
    inputs: Sequence[Any]
    """In one flat row, as a Layout has it."""
    lengths: Lengths
    attrs: Mapping[str, Any]
    """As the caller gave them: not yet checked, and without defaults."""
    name: str | None = None
    label: str = ""

    def bind(self, types: Sequence[InputType]) -> BoundCall:
        binding = self.op.binder.bind(tuple(types), self.lengths, self.attrs)
        return BoundCall(self.op, binding, self.label, (), self.name)


class BoundCall(NamedTuple):
    """All that is decided about a call before its inputs have values.

    A framework calls back at a time of its own, so the methods for it name the op in errors.
    """

    op: Op
    binding: Binding
    label: str = ""
    constants: tuple[Array | None, ...] = ()
    """For each of the binding's `value_inputs`, its value, where a framework knows it already."""
    name: str | None = None

    @property
    def has_effects(self) -> bool:
        """Whether a compiler must not drop, merge or reorder the call."""
        return self.binding.op_def.has_effects

    @property
    def is_repeatable(self) -> bool:
        """Whether what is prepared for the call is worth keeping."""
        return self.binding.is_shared and self.name is None

    def output_shapes(self, dims: Sequence[Dims], data_sizes: Any = ()) -> tuple[Shape, ...]:
        with blaming(self.op.name):
            return self.binding.output_shapes(tuple(dims), self.constants, data_sizes)

    def require_kernel(self) -> None:
        with blaming(self.op.name):
            self.op.select(self.binding, CPU, self.label)

    def launcher(self, arrays: Sequence[Any], device: Library = CPU) -> Launcher:
        try:
            return self.op.launcher(self.binding, device, self.label)
        except DispatchError:
            self.binding.shapes_from(arrays)  # as in a graph, a bad shape is reported first
            raise

    def compute(self, arrays: Sequence[Any], device: Library = CPU) -> list[Any]:
        """Run the kernel. The results share no memory with `arrays`."""
        try:
            return self.launcher(arrays, device).run(arrays)
        except OpForgeError as error:  # `blaming` costs as much as a small kernel
            error.blame(self.op.name)
            raise
