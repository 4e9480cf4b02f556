"""Ops that report or check a tensor's shape."""

from typing import Any

import opforge as of
from opforge_ops.library import declare, ops


def _one_size_per_axis(input: of.Shape) -> of.Shape:
    return of.Shape([input.rank])


Shape = (
    declare("Shape")
    .attr("T: type")
    .attr("out_type: {int32, int64} = int32")
    .input("input: T")
    .output("output: out_type[_]")
    .shape_fn(_one_size_per_axis)
    .not_differentiable()
    .saves()
    .doc("""The size of each axis.

    >>> of.ops.shape([[1.0, 2.0, 3.0]])
    Tensor([1, 3], dtype=int32)
    """)
)

ShapeN = (
    declare("ShapeN")
    .attr("N: int >= 1")
    .attr("T: type")
    .attr("out_type: {int32, int64} = int32")
    .input("input: N * T")
    .output("output: N * out_type[_]")
    .shape_fn(lambda input: list(map(_one_size_per_axis, input)))
    .not_differentiable()
    .saves()
    .sample([[[1, 2, 3]], 4, []])
    .doc("""The Shape of each tensor in a list.

    >>> of.ops.shape_n([[[1, 2, 3]], [4]])
    [Tensor([1, 3], dtype=int32), Tensor([1], dtype=int32)]
    """)
)


@ShapeN.decomposition
def _each_shape(input: list[Any], *, out_type: of.DType) -> list[Any]:
    return [ops.shape(x, out_type) for x in input]


Size = (
    declare("Size")
    .attr("T: type")
    .attr("out_type: {int32, int64} = int32")
    .input("input: T")
    .output("output: out_type[]")
    .not_differentiable()
    .saves()
    .doc("""The number of elements.

    >>> of.ops.size([[1.0, 2.0], [3.0, 4.0]])
    Tensor(4, dtype=int32)
    """)
)

Rank = (
    declare("Rank")
    .attr("T: type")
    .input("input: T")
    .output("output: int32[]")
    .not_differentiable()
    .saves()
    .doc("""The number of axes.

    >>> of.ops.rank([[1.0, 2.0, 3.0]])
    Tensor(2, dtype=int32)
    """)
)


def _ensured_shape(input: of.Shape, *, shape: of.Shape) -> of.Shape:
    if not input.is_compatible_with(shape):
        raise ValueError(f"the input has shape {input}, but must have shape {shape}")
    return input.merge(shape)


EnsureShape = (
    declare("EnsureShape")
    .attr("shape: shape")
    .attr("T: type")
    .input("input: T")
    .output("output: T")
    .shape_fn(_ensured_shape)
    .saves()
    .linear("input")
    .sample([[1, 2], [3, 4]], shape=[None, 2])
    .sample([], shape=[0])
    .doc("""The input, which must fit `shape`. It tells a graph what inference cannot find out.

    >>> with of.Graph():
    ...     of.shape_of(of.ops.ensure_shape(of.placeholder("float32"), [None, 3]))
    Shape([None, 3])
    """)
)


@EnsureShape.gradient
def _ensure_shape_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return dy


of.register_operator("shape", Shape)
of.register_operator("rank", Rank)
of.register_operator("size", Size)
