"""The pooling ops."""

import opforge as of
from opforge_ops.library import FLOATS, REALS, SIGNED, declare
from opforge_ops.pooling import shapes
from opforge_ops.windows import IMAGES, VOLUMES, Space, per_axis, with_padding

_UP_TO_FLOAT = "{bfloat16, half, float}"


def _pool(name: str, space: Space, types: str, *, explicit: bool = False) -> of.Op:
    op = declare(name).attr(f"T: {types}")
    op.attr(per_axis("ksize", space)).attr(per_axis("strides", space))
    op.output(f"output: T{space.pattern}")
    return with_padding(op, explicit=explicit).attr(space.data_format)


def _max(name: str, space: Space, types: str, *, explicit: bool = False) -> of.Op:
    return (
        _pool(name, space, types, explicit=explicit)
        .input(f"input: T{space.pattern}")
        .saves("input", "output")
    )


def _max_grad(
    name: str, space: Space, types: str, *, explicit: bool = False, original: str = "T"
) -> of.Op:
    """An op that moves `grad` between the windows and their greatest values."""
    return (
        _pool(name, space, types, explicit=explicit)
        .input(f"orig_input: {original}{space.pattern}")
        .input(f"orig_output: {original}{space.pattern}")
        .input(f"grad: T{space.pattern}")
        .check(shapes.check_window)
        .not_differentiable("orig_input", "orig_output")
        .saves("orig_input", "orig_output")
        .linear("grad")
    )


def _avg(name: str, space: Space, input: str) -> of.Op:
    return (
        _pool(name, space, f"{{{FLOATS}}}")
        .input(f"{input}: T{space.pattern}")
        .check(shapes.check_window)
        .saves()
        .linear(input)
    )


def _avg_grad(name: str, space: Space) -> of.Op:
    return (
        _pool(name, space, f"{{{FLOATS}}}")
        .input(f"orig_input_shape: int32[{space.rank}]")
        .input(f"grad: T{space.pattern}")
        .check(shapes.check_window)
        .saves()
        .linear("grad")
    )


MaxPool = (
    _max("MaxPool", IMAGES, f"{{{FLOATS}, {SIGNED}, uint8, uint16}} = float", explicit=True)
    .shape_fn(shapes.pooled_shape)
    .check(shapes.check_max_window)
    .doc("""The greatest value in each window of size `ksize`, placed as in Conv2D.

    Padding and NaN are passed over, and the result is never below the lowest finite value.
    A window covers either height and width, or a run of channels.

    >>> image = np.arange(9.0).reshape(1, 3, 3, 1)
    >>> of.ops.max_pool(image, [1, 2, 2, 1], [1, 2, 2, 1], "SAME").squeeze()
    array([[4., 5.],
           [7., 8.]])
    """)
)

MaxPoolGrad = (
    _max_grad("MaxPoolGrad", IMAGES, f"{{{REALS}}} = float", explicit=True)
    .shape_fn(shapes.max_pool_grad_shape)
    .doc("""The gradient of MaxPool: each window's goes to the first of its greatest values.

    >>> x, y = np.array([3.0, 7.0, 7.0]).reshape(1, 1, 3, 1), np.full((1, 1, 1, 1), 7.0)
    >>> of.ops.max_pool_grad(x, y, np.ones_like(y), [1, 1, 3, 1], [1] * 4, "VALID").squeeze()
    array([0., 1., 0.])
    """)
)

MaxPoolGradGrad = (
    _max_grad("MaxPoolGradGrad", IMAGES, f"{{{REALS}}}")
    .shape_fn(shapes.max_pool_grad_grad_shape)
    .doc("""The gradient of MaxPoolGrad: reads `grad` where each window has its greatest value.

    >>> x, y = np.array([3.0, 7.0, 5.0]).reshape(1, 1, 3, 1), np.full((1, 1, 1, 1), 7.0)
    >>> of.ops.max_pool_grad_grad(x, y, -x, [1, 1, 3, 1], [1] * 4, "VALID").ravel()
    array([-7.])
    """)
)

MaxPool3D = (
    _max("MaxPool3D", VOLUMES, _UP_TO_FLOAT)
    .shape_fn(shapes.pooled_shape)
    .check(shapes.check_window)
    .doc("""MaxPool for volumes. A window covers depth, height and width.

    >>> volume = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2, 1)
    >>> of.ops.max_pool3d(volume, [1, 2, 2, 1, 1], [1] * 5, "VALID").squeeze()
    array([6., 7.], dtype=float32)
    """)
)

MaxPool3DGrad = (
    _max_grad("MaxPool3DGrad", VOLUMES, f"{_UP_TO_FLOAT} = float", original="TInput")
    .attr(f"TInput: {_UP_TO_FLOAT} = float")
    .shape_fn(shapes.max_pool_grad_shape)
    .doc("""The gradient of MaxPool3D: each window's goes to the first of its greatest values.

    >>> x, dy = np.float32([3, 7, 7]).reshape(1, 3, 1, 1, 1), np.ones([1] * 5, np.float32)
    >>> of.ops.max_pool3d_grad(x, 7 * dy, dy, [1, 3, 1, 1, 1], [1] * 5, "VALID").squeeze()
    array([0., 1., 0.], dtype=float32)
    """)
)

MaxPool3DGradGrad = (
    _max_grad("MaxPool3DGradGrad", VOLUMES, f"{{{REALS}}}")
    .shape_fn(shapes.max_pool_grad_grad_shape)
    .doc("""The gradient of MaxPool3DGrad: reads `grad` where each window has its greatest value.

    >>> x, y = np.array([3.0, 7.0, 5.0]).reshape(1, 3, 1, 1, 1), np.full([1] * 5, 7.0)
    >>> of.ops.max_pool3d_grad_grad(x, y, -x, [1, 3, 1, 1, 1], [1] * 5, "VALID").ravel()
    array([-7.])
    """)
)

AvgPool = (
    _avg("AvgPool", IMAGES, "value")
    .shape_fn(shapes.pooled_shape)
    .doc("""The mean of each window of size `ksize`, placed as in Conv2D. Padding does not count.

    >>> image = np.arange(9.0).reshape(1, 3, 3, 1)
    >>> of.ops.avg_pool(image, [1, 2, 2, 1], [1, 2, 2, 1], "SAME").squeeze()
    array([[2. , 3.5],
           [6.5, 8. ]])
    """)
)

AvgPoolGrad = (
    _avg_grad("AvgPoolGrad", IMAGES)
    .shape_fn(shapes.avg_pool_grad_shape)
    .doc("""The gradient of AvgPool: each window's is shared equally among its values.

    >>> dy = np.ones((1, 1, 2, 1))
    >>> of.ops.avg_pool_grad([1, 1, 3, 1], dy, [1, 1, 2, 1], [1] * 4, "VALID").squeeze()
    array([0.5, 1. , 0.5])
    """)
)

AvgPool3D = (
    _avg("AvgPool3D", VOLUMES, "input")
    .shape_fn(shapes.pooled_shape)
    .doc("""AvgPool for volumes. A window covers depth, height and width.

    >>> volume = np.arange(8.0).reshape(1, 2, 2, 2, 1)
    >>> of.ops.avg_pool3d(volume, [1, 2, 2, 1, 1], [1] * 5, "VALID").squeeze()
    array([3., 4.])
    """)
)

AvgPool3DGrad = (
    _avg_grad("AvgPool3DGrad", VOLUMES)
    .shape_fn(shapes.avg_pool_grad_shape)
    .doc("""The gradient of AvgPool3D: each window's is shared equally among its values.

    >>> dy = np.ones((1, 2, 1, 1, 1))
    >>> of.ops.avg_pool3d_grad([1, 3, 1, 1, 1], dy, [1, 2, 1, 1, 1], [1] * 5, "VALID").squeeze()
    array([0.5, 1. , 0.5])
    """)
)

MAX_2D = MaxPool, MaxPoolGrad, MaxPoolGradGrad
MAX_3D = MaxPool3D, MaxPool3DGrad, MaxPool3DGradGrad
AVG_2D = AvgPool, AvgPoolGrad
AVG_3D = AvgPool3D, AvgPool3DGrad
