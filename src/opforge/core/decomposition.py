"""An op's definition in terms of other ops, and the kernel that it stands in for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from attrs import field, frozen

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.core.handlers import dtype_of, shape_of
from opforge.data.handles import Handle
from opforge.data.libraries import DeviceScope, device_scope, library_of
from opforge.data.tensor import wrap
from opforge.defs.op_def import OpDef
from opforge.dispatch.constraints import Constraints
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.options import OPS, KernelOptions
from opforge.dispatch.outputs import flatten
from opforge.errors import KernelError, OpForgeError, RegistrationError, ValidationError
from opforge.support import trees
from opforge.support.location import Origin
from opforge.support.scope import contained


class InOps(ABC):
    """A way to compute an op from other ops, and so on values of any kind."""

    __slots__ = ()

    @abstractmethod
    def compute(self, binding: Binding, inputs: Sequence[Any]) -> Any:
        """The result in a kernel's form, not yet checked."""

    def apply(self, binding: Binding, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of a call, checked against its declaration. Both rows are flat.

        It may go on to the residuals, which are needed only where it stands in for a kernel.
        """
        try:
            return self._checked(self.compute(binding, inputs), binding)
        except Exception as error:
            if isinstance(error, OpForgeError) and error.op is None:
                error.blame(binding.op_def.name)
                raise
            note = f"This happened in {binding.op_def.name}'s {self}"
            if note not in getattr(error, "__notes__", ()):  # it may be calling itself
                error.add_note(note)
            raise

    def visible_outputs(self, binding: Binding, inputs: Sequence[Any]) -> list[Any]:
        return self.apply(binding, inputs)[: binding.visible.count]

    def _checked(self, result: Any, binding: Binding) -> list[Any]:
        is_whole = isinstance(result, tuple) and len(result) == len(binding.outputs.args)
        try:
            outputs = flatten(result, binding.outputs if is_whole else binding.visible)
        except ValidationError as error:
            raise ValidationError(f"{self} returned {error}") from None
        names = binding.outputs.names
        for name, output, dtype in zip(names, outputs, binding.output_types, strict=False):
            if isinstance(output, Handle) and (dtype.kind == "opaque" or binding.op_def.ticketed):
                continue
            if output is None or dtype_of(output) is not dtype:
                found = "nothing" if output is None else f"{dtype_of(output)}{shape_of(output)}"
                raise ValidationError(
                    f"{self} returned {found} for output {name}, which must be {dtype}"
                )
        return outputs


@frozen(eq=False)
class Decomposition(InOps):
    """A user's function in the form of a kernel, which is made of ops."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    origin: Origin
    _kernels: dict[str, Kernel] = field(factory=dict, init=False)

    @staticmethod
    def of(op_def: OpDef, function: Callable[..., Any], origin: Origin) -> Decomposition:
        if op_def.has_refs:
            raise RegistrationError("an op that writes to a Ref input cannot be decomposed")
        inputs = [arg.name for arg in op_def.inputs]
        keywords = functions.keywords_taken(function, inputs, functions.attr_keywords(op_def))
        return Decomposition(function, keywords, origin)

    def compute(self, binding: Binding, inputs: Sequence[Any]) -> Any:
        attrs = functions.as_keywords(binding.attrs, self.keywords)
        return self.function(*binding.inputs.group(inputs), **attrs)

    @property
    def kernel(self) -> Kernel:
        """The same kernel each time, since launchers are cached under it."""
        if OPS not in self._kernels:
            options = KernelOptions(None, "", 0, Constraints({}), library=OPS)
            kernel = Kernel(_OnTensors(self.function), self.keywords, options, self.origin)
            self._kernels.setdefault(OPS, kernel)
        return self._kernels[OPS]

    def __str__(self) -> str:
        return f"decomposition {functions.name_of(self.function)} at {self.origin}"


class _OnTensors:
    """Gives a function Tensors for arrays, so that its `*` and `[]` are ops, as in a graph."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__name__ = functions.name_of(function)

    @contained
    def __call__(self, /, *arrays: Any, **attrs: Any) -> Any:
        device_scope.set(DeviceScope(host_data_follows=True))  # it knows nothing of devices
        try:
            inputs = trees.map_leaves(lambda x: wrap(x) if library_of(x) else x, arrays)
            return self._function(*inputs, **attrs)
        except KernelError as error:
            if isinstance(error.__cause__, RecursionError):  # or each level would wrap it
                raise RecursionError("decompositions call each other without end") from None
            raise
