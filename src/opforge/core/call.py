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
from opforge.support.caching import remember
from opforge.support.codegen import Function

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
        return self.binding.has_effects

    def with_numbers(self, values: Sequence[Any]) -> BoundCall:
        """The same call, with other values for the op's numbers."""
        op, binding, label, constants, name = self
        return BoundCall(op, op.binder.with_numbers(binding, values), label, constants, name)

    def unbound(self, inputs: Sequence[Any]) -> Call:
        """The call again, with these inputs to decide its types."""
        binding = self.binding
        shown = {name for _, arg in binding.inputs.slots for name in arg.attr_names}
        attrs = {name: value for name, value in binding.attrs.items() if name not in shown}
        return Call(self.op, inputs, binding.inputs.lengths, attrs, self.name, self.label)

    def given(self, args: Sequence[Any]) -> tuple[BoundCall, list[Any]]:
        """From the arguments of a prepared function, the call to make and its flat inputs."""
        layout = self.binding.inputs
        if not self.binding.numbers:
            return self, layout.spread(args)
        return self.with_numbers(args[len(layout.args) :]), layout.spread(args[: len(layout.args)])

    def output_shapes(self, dims: Sequence[Dims], data_sizes: Any = ()) -> tuple[Shape, ...]:
        with blaming(self.op.name):
            return self.binding.output_shapes(tuple(dims), self.constants, data_sizes)

    def require_kernel(self, caller: Library = CPU) -> None:
        with blaming(self.op.name):
            self.op.select(self.binding, caller, self.label)

    def compute(
        self, arrays: Sequence[Any], device: Library = CPU, caller: Library | None = None
    ) -> list[Any]:
        """Run the kernel. The results share no memory with `arrays`.

        If they were a framework's tensors, that `caller` has a say in which kernel it is.
        """
        try:
            launcher = self._launcher(device, caller, arrays)
            return launcher.run(arrays, "nothing", self.binding.numbers if launcher.numbers else ())
        except OpForgeError as error:  # `blaming` costs as much as a small kernel
            error.blame(self.op.name)
            raise

    def prepare_kernel(
        self,
        device: Library,
        readers: Sequence[Function | None],
        finish: Function | None,
        arrays: Sequence[Any] | None = None,
        caller: Library | None = None,
    ) -> Function:
        """`Launcher.prepare`, for a function that takes the inputs and then the op's numbers."""
        launcher, count = self._launcher(device, caller, arrays), len(readers)
        if launcher.numbers or not self.binding.numbers:
            return launcher.prepare("nothing", readers, finish)
        known, token = self.op.kernel_table.prepared, object()

        def launch(*args: Any) -> Any:
            """The numbers choose the kernel, or go into making it."""
            call = self.with_numbers(args[count:])
            function = known.get(key := (token, call.binding))
            if function is None:
                function = call._launcher(device, caller).prepare("nothing", readers, finish)
                if call.binding.is_shared:
                    remember(known, key, function)
            return function(*args[:count])

        return launch

    def _launcher(
        self, device: Library, caller: Library | None, arrays: Sequence[Any] | None = None
    ) -> Launcher:
        try:
            return self.op.family_launcher(self.binding, device, self.label, caller or device)
        except DispatchError:
            if arrays is not None:
                self.binding.shapes_from(arrays)  # as in a graph, a bad shape is reported first
            raise
