"""Lists of tensors, which loops fill. Arrays are copied in and out, so no write reaches one."""

from typing import Any, TypeAlias

import numpy as np

import opforge as of
from opforge_kernels.numpy.arrays.filling import zeros
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops import lists
from opforge_ops.tensor_list import TensorList

List: TypeAlias = of.Handle[TensorList]


@lists.TensorListReserve.kernel(priority=BASELINE)
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: of.DType) -> List:
    if num_elements < 0:
        raise ValueError(f"num_elements is {num_elements}, but must not be negative")
    return of.Handle(TensorList(element_dtype, lists.described(element_shape), int(num_elements)))


@lists.TensorListFromTensor.kernel(priority=BASELINE)
def from_tensor(tensor: Array, element_shape: Array, *, element_dtype: of.DType) -> List:
    shape = lists.described(element_shape)
    return of.Handle(TensorList(element_dtype, shape, len(tensor), tensor.copy()))


@lists.TensorListSetItem.kernel(priority=BASELINE)
def set_item(
    handle: List,
    index: Array,
    item: Array,
    *,
    element_dtype: of.DType,
    resize_if_index_out_of_bounds: bool,
) -> List:
    held = _opened(handle, element_dtype)
    at = _within(index, 2**31 - 1 if resize_if_index_out_of_bounds else held.length)
    if not held.element_shape.is_compatible_with(item.shape):
        shape = of.Shape(item.shape)
        raise ValueError(f"the item has shape {shape}, but the list is for {held.element_shape}")
    return of.Handle(held.with_item(at, item))


@lists.TensorListGetItem.kernel(priority=BASELINE)
def get_item(handle: List, index: Array, element_shape: Array, *, element_dtype: of.DType) -> Array:
    held = _opened(handle, element_dtype)
    item = held.item(_within(index, held.length))
    return _zeros(held, element_shape) if item is None else item.copy()


@lists.TensorListStack.kernel(priority=BASELINE)
def stack(
    handle: List, element_shape: Array, *, element_dtype: of.DType, num_elements: int
) -> Array:
    held = _opened(handle, element_dtype)
    if num_elements not in (-1, held.length):
        raise ValueError(f"num_elements is {num_elements}, but the list has {held.length} items")
    stacked = _zeros(held, element_shape, held.length)
    shape = stacked.shape[1:]
    for index, item in held.items():
        if item.shape != shape:
            raise ValueError(f"item {index} has shape {list(item.shape)}, and not {list(shape)}")
        stacked[index, ...] = item
    return stacked


@lists.TensorListLength.kernel(priority=BASELINE)
def length(handle: List) -> Array:
    return np.array(_opened(handle).length, np.int32)


def _opened(handle: of.Handle[Any], dtype: of.DType | None = None) -> TensorList:
    held = handle.value
    if not isinstance(held, TensorList):
        raise ValueError(f"input_handle is {handle}, which no TensorList op made")
    if dtype is not None and dtype != held.dtype:
        raise ValueError(f"element_dtype is {dtype}, but the list holds {held.dtype}")
    return held


def _within(index: Array, length: int) -> int:
    if not 0 <= (at := int(index)) < length:
        raise IndexError(f"index {at} is outside [0, {length}), the range of the list")
    return at


def _zeros(held: TensorList, element_shape: Array, *counts: int) -> Array:
    """What stands for unset items. The items that are set give the sizes that no shape does."""
    shape, like = held.element_shape.merge(lists.described(element_shape)), None
    if not shape.is_known:
        for found, item in {item.shape: item for _, item in held.items()}.items():
            shape, like = shape.merge(found), item
    if not shape.is_known:
        raise ValueError(f"no item is set, so element_shape must give every size, but is {shape}")
    sizes: Any = shape.dims
    return zeros((*counts, *sizes), np.empty(0, held.dtype.numpy) if like is None else like)
