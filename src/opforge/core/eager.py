"""The handler of data: it runs a call at once, on arrays, Tensors and literals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opforge.binding.binder import Binding, Dims
from opforge.binding.inference import InputType
from opforge.core import operands, results
from opforge.core.call import BoundCall
from opforge.core.handlers import Blank, Handler, KeyFunction, Prepared, key_of, outlined
from opforge.core.operands import Operand
from opforge.data import arrays, literals
from opforge.data.arrays import Array
from opforge.data.dtypes import STRING, DType
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, NUMPY, Library, library_of
from opforge.data.tensor import Tensor, unwrap, wrap, wrap_any
from opforge.defs.layout import Layout
from opforge.dispatch.launcher import input_devices
from opforge.dispatch.selection import Demand
from opforge.errors import ValidationError
from opforge.support.codegen import Function

_SCALARS = frozenset(literals.SCALAR_KINDS)


class _DataHandler(Handler):
    precedence = 0

    def type_of(self, value: Any) -> InputType:
        return Operand.of(value).type

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        binding = call.binding
        found = [operands.read(binding, position, x) for position, x in enumerate(inputs)]
        data, homes = [array for array, _ in found], [home for _, home in found]
        device = operands.device_of_call(binding, homes)
        readers: list[Function | None] = []
        for position, place in enumerate(input_devices(binding, device)):
            read = _reader(binding, position, inputs[position], data[position])
            if (homes[position] or CPU) is not place:
                read = functools.partial(_moved, binding, homes, position, place)
            readers.append(read)
        as_tensors = not any(homes) or any(isinstance(value, Tensor) for value in inputs)
        finish = _wrapper(binding) if as_tensors else results.namer(binding.op_def)
        return call.prepare_kernel(device, by_arg(binding.inputs, readers), finish, data)

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        device = operands.device_of_call(call.binding, [Operand.of(x).device for x in inputs])
        return Demand(NUMPY, device.name, call.label), ""

    def key_function(self, cls: type) -> KeyFunction:
        if cls is np.ndarray:
            return operator.attrgetter("dtype")
        if cls in _SCALARS:
            return type
        if issubclass(cls, Tensor):
            return lambda tensor: (key_of(tensor._array),)
        return _key_of_list if cls in (list, tuple) else _key_of_other

    def dtype_of(self, value: Any) -> DType:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return arrays.dtype_of(value)
        type_ = Operand.of(value).type
        return type_ if isinstance(type_, DType) else literals.nearest_dtype(type_.kind)

    def dims_of(self, value: Any) -> Dims:
        return tuple((value if type(value) is np.ndarray else Operand.of(value).data).shape)

    def blank(self, value: Any) -> Blank:
        if type(value) is np.ndarray:
            return functools.partial(_blank, CPU, value.shape, arrays.dtype_of(value))
        device = Operand.of(value).device or CPU
        return functools.partial(_blank, device, self.dims_of(value), self.dtype_of(value))

    def constant_value(self, value: Any) -> Array | None:
        operand = Operand.of(value)
        if operand.device not in (None, CPU) or isinstance(value, Handle):
            return None
        array: Array = CPU.read_only(operand.to_array(self.dtype_of(value)))
        return array

    def truth(self, flag: Any) -> bool:
        return bool(flag)


def _blank(device: Library, shape: Any, dtype: DType, change: int) -> Any:
    return device.empty(outlined(shape, change), dtype)


def _key_of_other(value: Any) -> Any:
    if library := library_of(value):
        return type(value), library, value.dtype
    if isinstance(value, list | tuple | range):
        return type(value), _key_of_list(value)
    if isinstance(value, (np.generic, Handle, *_SCALARS)):
        return type(value)
    raise TypeError("only a handler that converts this value knows what it holds")


def _key_of_list(items: Sequence[Any]) -> Hashable:
    """Its dtype follows from the kinds of its items, whatever their number and order."""
    types = frozenset(map(type, items))
    return types if types <= _SCALARS else frozenset(map(key_of, items))


def _reader(binding: Binding, position: int, value: Any, array: Any) -> Function | None:
    """From an input like `value` to its array. None if it is one already."""
    dtype = binding.input_types[position]
    read: Function | None
    if array is unwrap(value) and dtype is not STRING:  # strings need a look at every item
        read = operator.attrgetter("_array") if isinstance(value, Tensor) else None
    else:
        read = literals.converter(dtype, lambda x: operands.read(binding, position, x)[0])
    if position not in binding.ref_inputs:
        return read

    def writable(value: Any) -> Any:
        """The caller would not see a write if reading the value had made a copy."""
        array = read(value) if read else value
        given = unwrap(value) if read else value
        if isinstance(given, np.ndarray):
            if given.flags.writeable and given.dtype == array.dtype:
                return array
        elif given is array:
            return array
        name = binding.inputs.names[position]
        raise ValidationError(f"input {name} is a Ref, so it must be a writable array or Tensor")

    return writable


def _moved(
    binding: Binding, homes: Sequence[Library | None], position: int, place: Library, value: Any
) -> Any:
    operands.device_of_call(binding, homes)  # whether host data may follow depends on the scope
    return place.receive(operands.read(binding, position, value)[0], homes[position] or CPU)


def by_arg(layout: Layout, readers: Sequence[Function | None]) -> list[Function | None]:
    """From a reader for each tensor to one for each arg."""
    return [_for_list(x) if type(x) is list else x for x in layout.group(readers)]


def _for_list(readers: list[Function | None]) -> Function | None:
    if not any(readers):
        return None
    return lambda values: [read(x) if read else x for read, x in zip(readers, values, strict=True)]


def _wrapper(binding: Binding) -> Function:
    if binding.outputs.is_single:
        return wrap_any if binding.has_handles else wrap
    package, unpack = results.packager(binding), binding.outputs.unpack
    return lambda result: package(wrap_any(unpack(result)))


HANDLER = _DataHandler()
