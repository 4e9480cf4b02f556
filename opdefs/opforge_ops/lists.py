"""Lists of tensors, which loops fill. A list is a value: an op gives a new one, at little cost."""

from typing import Any, NoReturn

import numpy as np

import opforge as of
from opforge_ops.library import declare
from opforge_ops.shape_rules import Constant, of_rank
from opforge_ops.tensor_list import TensorList

_SAMPLE = of.Handle(
    TensorList(of.as_dtype("float32"), of.Shape([None]), 3).with_item(
        1, np.array([1, 2], np.float32)
    )
)


def described(element_shape: Any) -> of.Shape:
    """The shape that an array stands for, in which -1 is an unknown size, or by itself any rank."""
    sizes = element_shape.tolist()
    if sizes == -1:
        return of.Shape(None)
    if element_shape.ndim != 1 or min(sizes, default=0) < -1:
        raise ValueError(f"element_shape is {sizes}, but must be -1 or a vector of sizes and -1s")
    return of.Shape(None if size == -1 else size for size in sizes)


def _item_shape(element_shape: of.Shape, value: Constant) -> of.Shape:
    if value is not None:
        return described(value)
    if (element_shape.rank or 0) > 1:
        raise ValueError(f"element_shape must be -1 or a vector, but has shape {element_shape}")
    return of_rank(element_shape[0] if element_shape.rank else None)


def _holds_tensors(*, element_dtype: of.DType) -> None:
    if element_dtype.kind == "opaque":
        raise ValueError(f"element_dtype is {element_dtype}, but a list cannot hold Handles")


def _reserve_shape(
    element_shape: of.Shape, num_elements: of.Shape, *, element_shape_value: Constant
) -> of.Shape:
    _item_shape(element_shape, element_shape_value)
    return of.Shape([])


TensorListReserve = (
    declare("TensorListReserve")
    .attr("element_dtype: type")
    .attr("shape_type: {int32, int64}")
    .input("element_shape: shape_type")
    .input("num_elements: int32[]")
    .output("handle: variant[]")
    .check(_holds_tensors)
    .shape_fn(_reserve_shape)
    .not_differentiable()
    .saves()
    .sample([2, -1], 3, element_dtype="float32")
    .sample(-1, 0, element_dtype="int64")
    .doc("""A list of `num_elements` items that are not set yet, and read as zeros.

    Each item must fit `element_shape`, in which -1 is any size. A scalar -1 allows any shape.

    >>> empty = of.ops.tensor_list_reserve([2], 1, "int32")
    >>> of.ops.tensor_list_stack(empty, -1, "int32")
    Tensor([[0, 0]], dtype=int32)
    """)
)


def _from_tensor_shape(
    tensor: of.Shape, element_shape: of.Shape, *, element_shape_value: Constant
) -> of.Shape:
    wanted = _item_shape(element_shape, element_shape_value)
    if tensor.rank == 0:
        raise ValueError("tensor is a scalar, so it has no rows to list")
    if not wanted.is_compatible_with(tensor[1:]):
        raise ValueError(f"the rows have shape {tensor[1:]}, but element_shape is {wanted}")
    return of.Shape([])


TensorListFromTensor = (
    declare("TensorListFromTensor")
    .attr("element_dtype: type")
    .attr("shape_type: {int32, int64}")
    .input("tensor: element_dtype")
    .input("element_shape: shape_type")
    .output("output_handle: variant[]")
    .check(_holds_tensors)
    .shape_fn(_from_tensor_shape)
    .saves()
    .sample([[1, 2], [3, 4], [5, 6]], [2])
    .sample([], -1)
    .doc("""A list of the slices of `tensor` along its first axis. A gradient through it is refused.

    >>> rows = of.ops.tensor_list_from_tensor([[1, 2], [3, 4]], [2])
    >>> of.ops.tensor_list_get_item(rows, 1, [2], "int32")
    Tensor([3, 4], dtype=int32)
    """)
)

TensorListSetItem = (
    declare("TensorListSetItem")
    .attr("element_dtype: type")
    .attr("resize_if_index_out_of_bounds: bool = false")
    .input("input_handle: variant[]")
    .input("index: int32[]")
    .input("item: element_dtype")
    .output("output_handle: variant[]")
    .check(_holds_tensors)
    .saves()
    .sample(_SAMPLE, 0, np.array([3, 4], np.float32))
    .sample(_SAMPLE, 5, np.array([], np.float32), resize_if_index_out_of_bounds=True)
    .doc("""A list with `item` at `index`. The given list keeps its contents.

    With `resize_if_index_out_of_bounds`, the list grows to reach an index past its end.
    A gradient through it is refused.

    >>> zeros = of.ops.tensor_list_reserve([], 3, "int32")
    >>> of.ops.tensor_list_stack(of.ops.tensor_list_set_item(zeros, 1, 7), [], "int32")
    Tensor([0, 7, 0], dtype=int32)
    """)
)


@TensorListFromTensor.gradient
@TensorListSetItem.gradient
def _refused_gradient(ctx: of.GradientContext, dy: Any) -> NoReturn:
    """With no rule, what goes into a list would count as a constant, and get zeros in silence."""
    raise of.ValidationError("a gradient cannot pass through a list")


def _get_item_shape(
    input_handle: of.Shape,
    index: of.Shape,
    element_shape: of.Shape,
    *,
    element_shape_value: Constant,
) -> of.Shape:
    return _item_shape(element_shape, element_shape_value)


TensorListGetItem = (
    declare("TensorListGetItem")
    .attr("element_dtype: type")
    .attr("Tshape: {int32, int64} = int32")
    .input("input_handle: variant[]")
    .input("index: int32[]")
    .input("element_shape: Tshape")
    .output("item: element_dtype")
    .check(_holds_tensors)
    .shape_fn(_get_item_shape)
    .not_differentiable()
    .saves()
    .sample(_SAMPLE, 1, [2], element_dtype="float32")
    .sample(_SAMPLE, 2, [-1], element_dtype="float32")
    .doc("""The item at `index`, which must fit `element_shape`.

    One that is not set is zeros. Where neither `element_shape` nor that of the list gives a size of
    those, the items that are set do.

    >>> of.ops.tensor_list_get_item(of.ops.tensor_list_reserve(-1, 3, "int32"), 0, [2], "int32")
    Tensor([0, 0], dtype=int32)
    """)
)


def _stack_shape(
    input_handle: of.Shape,
    element_shape: of.Shape,
    *,
    num_elements: int,
    element_shape_value: Constant,
) -> of.Shape:
    if num_elements < -1:
        raise ValueError(f"num_elements is {num_elements}, but must be >= -1")
    length = of.Shape([None if num_elements == -1 else num_elements])
    return length + _item_shape(element_shape, element_shape_value)


TensorListStack = (
    declare("TensorListStack")
    .attr("element_dtype: type")
    .attr("num_elements: int = -1")
    .input("input_handle: variant[]")
    .input("element_shape: int32")
    .output("tensor: element_dtype")
    .check(_holds_tensors)
    .shape_fn(_stack_shape)
    .not_differentiable()
    .saves()
    .sample(_SAMPLE, [-1], element_dtype="float32")
    .sample(_SAMPLE, [2], element_dtype="float32", num_elements=3)
    .doc("""The items along a new first axis, with zeros for those that are not set.

    They must have one shape, which fits `element_shape`. There must be `num_elements` of them,
    unless that is -1.

    >>> of.ops.tensor_list_stack(of.ops.tensor_list_from_tensor([1, 2], []), [], "int32")
    Tensor([1, 2], dtype=int32)
    """)
)

TensorListLength = (
    declare("TensorListLength")
    .input("input_handle: variant[]")
    .output("length: int32[]")
    .not_differentiable()
    .saves()
    .sample(_SAMPLE)
    .doc("""The number of items, set or not.

    >>> of.ops.tensor_list_length(of.ops.tensor_list_reserve(-1, 3, "float32"))
    Tensor(3, dtype=int32)
    """)
)
