"""Kernels written as classes, which can prepare once and compute many times."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library
from opforge.data.shapes import Shape, is_integer
from opforge.defs.arg_def import ArgDef
from opforge.dispatch.buffers import active_pool
from opforge.errors import ValidationError
from opforge.support.messages import brief, listing


class KernelContext:
    """What a class kernel sees of a call. Args go by declared position or by name.

    The context that `__init__` gets has only the attrs and the device.
    """

    def __init__(self, binding: Binding, device: Library, inputs: Sequence[Any] | None) -> None:
        self._binding, self._device, self._inputs = binding, device, inputs
        unset: list[Any] = [None] * len(binding.output_types)
        self._outputs = unset if binding.outputs.is_flat else binding.outputs.group(unset)

    @property
    def device(self) -> str:
        """The name of the device that the kernel runs on."""
        return self._device.name

    def attr(self, name: str) -> Any:
        """The value of an attr, whether it was given, inferred or left at its default."""
        return self._binding.attrs[self._binding.op_def.attr(name).name]

    def input(self, key: int | str) -> Any:
        """A read-only array, or for a list arg a list of them."""
        if self._inputs is None:
            raise ValidationError("there are no inputs until compute() is called")
        if type(key) is not int or not 0 <= key < len(self._inputs):
            key = _position("input", key, self._binding.op_def.inputs)
        return self._inputs[key]

    def set_output(self, key: int | str, array: Any) -> None:
        """Give an output or a residual its array, or a list output its list."""
        if type(key) is not int or not 0 <= key < len(self._outputs):
            key = _position("output", key, self._binding.outputs.args)
        self._outputs[key] = array

    def allocate_output(
        self, key: int | str, shape: Iterable[int | None], index: int | None = None
    ) -> Any:
        """A new, uninitialised array of the output's dtype. `index` picks from a list output."""
        layout = self._binding.outputs
        position = _position("output", key, layout.args)
        dtype = layout.group(self._binding.output_types)[position]
        if isinstance(dtype, list) == (index is None):
            verb = "needs an" if index is None else "takes no"
            raise ValidationError(f"output {layout.args[position].name} {verb} index")
        is_plain = type(shape) is tuple and all(type(n) is int and n >= 0 for n in shape)
        sizes: Any = shape if is_plain else tuple(Shape(shape))
        if index is None:
            array = self._outputs[position] = self._empty(sizes, dtype)
        else:
            array = self._outputs[position][index] = self._empty(sizes, dtype[index])
        return array

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        pool = active_pool.get() if self._device is CPU else None
        array = pool.take(shape, dtype) if pool else None
        return self._device.empty(shape, dtype) if array is None else array


class OpKernel(ABC):
    """The base of class kernels. One instance may compute in several threads at once."""

    def __init__(self, ctx: KernelContext) -> None:  # noqa: B027 (overriding is optional)
        """Override `__init__` to read the attrs, and to prepare what depends on them alone."""

    @abstractmethod
    def compute(self, ctx: KernelContext) -> None:
        """Read the inputs, and set or allocate every output."""


def construct(kernel: type[OpKernel], binding: Binding, device: Library) -> Callable[..., Any]:
    """Make an instance, and give it the form of a function kernel."""
    instance = kernel(KernelContext(binding, device, None))

    def compute(*inputs: Any) -> Any:
        context = KernelContext(binding, device, inputs)
        instance.compute(context)
        outputs = context._outputs
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return compute


def _position(role: str, key: int | str, args: Sequence[ArgDef]) -> int:
    if type(key) is int and 0 <= key < len(args):
        return key
    names = [arg.name for arg in args]
    if key in names:
        return names.index(str(key))
    if is_integer(key) and 0 <= int(key) < len(names):
        return int(key)
    raise ValidationError(f"there is no {role} {brief(key)}. There are: {listing(names) or 'none'}")
