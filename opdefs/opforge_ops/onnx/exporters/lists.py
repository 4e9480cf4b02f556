"""A list is written as one tensor, with a row for each item. So its items must have one shape."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import opforge as of
from opforge.formats.onnx import Writer, exporter
from opforge_ops import lists
from opforge_ops.library import ops
from opforge_ops.onnx.exporters.operands import int64, number, rank, reshape, vector


@exporter(lists.TensorListFromTensor)
def from_tensor(onnx: Writer, tensor: of.Value, element_shape: of.Value) -> Any:
    return tensor


@exporter(lists.TensorListStack)
def stack(
    onnx: Writer, input_handle: of.Value, element_shape: of.Value, *, element_dtype: of.DType
) -> Any:
    return _sized(onnx, input_handle, element_shape, element_dtype, outer=1)


@exporter(lists.TensorListLength)
def length(onnx: Writer, input_handle: of.Value) -> Any:
    return onnx.Cast(onnx.Gather(onnx.Shape(input_handle), 0), to=of.as_dtype("int32"))


@exporter(lists.TensorListReserve)
def reserve(
    onnx: Writer, element_shape: of.Value, num_elements: of.Value, *, element_dtype: of.DType
) -> Any:
    """With items of unknown shape it has no counterpart, and only a `Collector` can take it."""
    sizes = element_shape.constant
    if sizes is None or not lists.described(sizes).is_known:
        return None
    shape = onnx.Concat(vector(onnx, num_elements), sizes.astype(np.int64), axis=0)
    return onnx.Expand(_zero(element_dtype), shape)


@exporter(lists.TensorListGetItem)
def get_item(
    onnx: Writer,
    input_handle: of.Value,
    index: of.Value,
    element_shape: of.Value,
    *,
    element_dtype: of.DType,
) -> Any:
    return _sized(onnx, onnx.Gather(input_handle, index), element_shape, element_dtype, outer=0)


@exporter(lists.TensorListSetItem)
def set_item(
    onnx: Writer,
    input_handle: of.Value,
    index: of.Value,
    item: of.Value,
    *,
    resize_if_index_out_of_bounds: bool,
) -> Any:
    if resize_if_index_out_of_bounds:
        raise NotImplementedError("a list that grows, unless a loop only writes to it,")
    return onnx.ScatterND(input_handle, vector(onnx, index), item)


class Collector(NamedTuple):
    """A new list of which a loop sets one item in each step, and does nothing else with.

    The steps give the index and the item as scan outputs, so none of them copies the list.
    """

    reserve: of.Node
    set_item: of.Node

    @staticmethod
    def find(
        place: int, initial: of.Value, cond: of.Function, body: of.Function
    ) -> Collector | None:
        """For the loop value at this place, if it is such a list."""
        first, last = source_of(initial).node, source_of(body.outputs[place]).node
        if first.op is not lists.TensorListReserve or last.op is not lists.TensorListSetItem:
            return None
        before, after = body.inputs[place], last.outputs[0]
        uses = _uses(cond, cond.inputs[place]), _uses(body, before), _uses(body, after)
        is_private = source_of(last.inputs[0]) is before and uses == (0, 1, 1)
        return Collector(first, last) if is_private else None

    @property
    def parts(self) -> tuple[of.Value, ...]:
        """The index and the item."""
        return self.set_item.inputs[1:]

    def rows(self, onnx: Writer, indices: Any, items: Any) -> Any:
        """Each is the item of the last step that set it, or else zeros."""
        dtype = self.parts[1].dtype
        items = _sized(onnx, items, self.reserve.inputs[0], dtype, outer=1)
        places = onnx.Cast(indices, to=of.as_dtype("int64"))
        count = int64(onnx, self.reserve.inputs[1])
        if self.set_item.attrs["resize_if_index_out_of_bounds"]:
            ends = onnx.Concat(onnx.Add(places, 1), onnx.Reshape(count, [1]), axis=0)
            count = onnx.ReduceMax(ends, keepdims=0)
        unset, steps = (
            onnx.Expand(-1, onnx.Reshape(count, [1])),
            onnx.Range(0, onnx.Size(places), 1),
        )
        sources = onnx.ScatterElements(unset, places, steps, reduction="max")
        row_shape = onnx.Concat([1], onnx.Shape(items, start=1), axis=0)
        zeros = onnx.Expand(_zero(dtype), row_shape)
        return onnx.Gather(onnx.Concat(items, zeros, axis=0), sources)


def _sized(onnx: Writer, x: Any, element_shape: of.Value, dtype: of.DType, outer: int) -> Any:
    """`x` with the sizes that `element_shape` gives, after its `outer` first axes.

    After a loop of no steps, ONNX has 0 for each size of an item that it cannot infer, or no such
    axes at all. No item is set then, so what `x` lacks is zeros.
    """
    stated = element_shape.constant
    if not rank(element_shape) or (stated is not None and (stated < 0).all()):
        return x
    wanted = int64(onnx, element_shape)
    least = onnx.Max(wanted, 0) if stated is None else wanted.clip(0)
    found = onnx.Concat(onnx.Shape(x, start=outer), least, axis=0)
    if stated is None:
        sizes = [onnx.Max(onnx.Slice(found, [0], onnx.Shape(least)), least)]
    else:  # one by one, so that the known sizes can be inferred
        sizes = [[n] if n >= 0 else onnx.Gather(found, [i]) for i, n in enumerate(wanted.tolist())]
    shape = onnx.Concat(onnx.Shape(x, end=outer), *sizes, axis=0)
    lacking = onnx.Expand(_zero(dtype), onnx.Sub(onnx.ReduceProd(shape), onnx.Size(x)))
    return reshape(onnx, onnx.Concat(onnx.Reshape(x, [-1]), lacking, axis=0), shape)


def source_of(value: of.Value) -> of.Value:
    """TensorFlow passes many a value through an Identity."""
    while value.node.op is ops.identity:
        value = value.node.inputs[0]
    return value


def _uses(function: of.Function, value: of.Value) -> int:
    read = (x for node in function.nodes if node.op is not ops.identity for x in node.inputs)
    return sum(source_of(x) is value for x in (*read, *function.outputs))


def _zero(dtype: of.DType) -> Any:
    return np.array("", object) if dtype == "string" else number(0, dtype)
