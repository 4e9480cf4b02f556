"""The greatest or the mean value in each window of an image."""

from typing import Any

import opforge as of
from opforge_ops.library import FLOATS, REALS, SIGNED, declare, ops
from opforge_ops.samples import distinct
from opforge_ops.sizes import sizes
from opforge_ops.windows import (
    DATA_FORMAT,
    EXPLICIT_PADDINGS,
    PADDING,
    Window,
    given_sizes,
    per_axis,
    require_shape,
    window_attrs,
)


def _check_window(*, ksize: tuple[int, ...], **attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    window.check_spatial("ksize", ksize)
    window.check_spatial("strides", window.strides)
    window.check_paddings()
    if any(max(window.explicit_padding(axis)) >= taps for axis, taps in enumerate(ksize)):
        raise ValueError(
            f"explicit_paddings is {list(window.explicit_paddings)}, "
            f"but each must be less than its axis' size in ksize, which is {list(ksize)}"
        )


def _check_max_window(input: of.Shape, *, ksize: tuple[int, ...], **attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    (axis,) = window.axes("C")
    taps, channels = ksize[axis], input[axis]
    if taps == 1:
        _check_window(ksize=ksize, **attrs)
        return
    window.check_paddings()
    runs = [taps if other == axis else 1 for other in range(4)]
    if [*ksize] != runs or [*window.strides] != runs or any(window.explicit_paddings):
        raise ValueError(
            f"to pool channels, ksize and strides must both be {runs}, with no padding"
        )
    if channels is not None and channels % taps:
        raise ValueError(f"{channels} channels cannot be pooled in runs of {taps}")


def _pooled_shape(input: of.Shape, *, ksize: tuple[int, ...], **attrs: Any) -> of.Shape:
    window = Window.from_attrs(attrs)
    return of.Shape(window.steps(axis, input[axis], taps) for axis, taps in enumerate(ksize))


def _max_pool_grad_shape(x: of.Shape, y: of.Shape, dy: of.Shape, **attrs: Any) -> of.Shape:
    require_shape("orig_output", y, _pooled_shape(x, **attrs))
    require_shape("grad", dy, _pooled_shape(x, **attrs))
    return x


def _max_pool_grad_grad_shape(x: of.Shape, y: of.Shape, dx: of.Shape, **attrs: Any) -> of.Shape:
    require_shape("grad", dx, x)
    pooled = _pooled_shape(x.merge(dx), **attrs)
    require_shape("orig_output", y, pooled)
    return pooled.merge(y)


def _avg_pool_grad_shape(
    _: of.Shape, dy: of.Shape, *, orig_input_shape_value: Any, **attrs: Any
) -> of.Shape:
    x = given_sizes("orig_input_shape", orig_input_shape_value, 4)
    require_shape("grad", dy, _pooled_shape(x, **attrs))
    return x


def _pool(name: str, types: str, *, explicit: bool = False) -> of.Op:
    op = declare(name).attr(f"T: {types}").attr(per_axis("ksize")).attr(per_axis("strides"))
    if explicit:
        return op.attr(PADDING).attr(EXPLICIT_PADDINGS).attr(DATA_FORMAT)
    return op.attr("padding: {'SAME', 'VALID'}").attr(DATA_FORMAT)


MaxPool = (
    _pool("MaxPool", f"{{{FLOATS}, {SIGNED}, uint8, uint16}} = float", explicit=True)
    .input("input: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_max_window)
    .shape_fn(_pooled_shape)
    .saves("input", "output")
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
    _pool("MaxPoolGrad", f"{{{REALS}}} = float", explicit=True)
    .input("orig_input: T[_, _, _, _]")
    .input("orig_output: T[_, _, _, _]")
    .input("grad: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_window)
    .shape_fn(_max_pool_grad_shape)
    .not_differentiable("orig_input", "orig_output")
    .saves("orig_input", "orig_output")
    .linear("grad")
    .doc("""The gradient of MaxPool: each window's goes to the first of its greatest values.

    >>> x, y = np.array([3.0, 7.0, 7.0]).reshape(1, 1, 3, 1), np.full((1, 1, 1, 1), 7.0)
    >>> of.ops.max_pool_grad(x, y, np.ones_like(y), [1, 1, 3, 1], [1] * 4, "VALID").squeeze()
    array([0., 1., 0.])
    """)
)

MaxPoolGradGrad = (
    _pool("MaxPoolGradGrad", f"{{{REALS}}}")
    .input("orig_input: T[_, _, _, _]")
    .input("orig_output: T[_, _, _, _]")
    .input("grad: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_window)
    .shape_fn(_max_pool_grad_grad_shape)
    .not_differentiable("orig_input", "orig_output")
    .saves("orig_input", "orig_output")
    .linear("grad")
    .doc("""The gradient of MaxPoolGrad: reads `grad` where each window has its greatest value.

    >>> x, y = np.array([3.0, 7.0, 5.0]).reshape(1, 1, 3, 1), np.full((1, 1, 1, 1), 7.0)
    >>> of.ops.max_pool_grad_grad(x, y, -x, [1, 1, 3, 1], [1] * 4, "VALID").ravel()
    array([-7.])
    """)
)

AvgPool = (
    _pool("AvgPool", f"{{{FLOATS}}}")
    .input("value: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_window)
    .shape_fn(_pooled_shape)
    .saves()
    .linear("value")
    .doc("""The mean of each window of size `ksize`, placed as in Conv2D. Padding does not count.

    >>> image = np.arange(9.0).reshape(1, 3, 3, 1)
    >>> of.ops.avg_pool(image, [1, 2, 2, 1], [1, 2, 2, 1], "SAME").squeeze()
    array([[2. , 3.5],
           [6.5, 8. ]])
    """)
)

AvgPoolGrad = (
    _pool("AvgPoolGrad", f"{{{FLOATS}}}")
    .input("orig_input_shape: int32[4]")
    .input("grad: T[_, _, _, _]")
    .output("output: T[_, _, _, _]")
    .check(_check_window)
    .shape_fn(_avg_pool_grad_shape)
    .saves()
    .linear("grad")
    .doc("""The gradient of AvgPool: each window's is shared equally among its values.

    >>> dy = np.ones((1, 1, 2, 1))
    >>> of.ops.avg_pool_grad([1, 1, 3, 1], dy, [1, 1, 2, 1], [1] * 4, "VALID").squeeze()
    array([0.5, 1. , 0.5])
    """)
)


def _add_samples(x: list[int], y: list[int], **attrs: Any) -> None:
    MaxPool.sample(distinct(*x), **attrs)
    MaxPoolGrad.sample(distinct(*x), distinct(*y), distinct(*y), **attrs)
    if attrs["padding"] != "EXPLICIT":
        MaxPoolGradGrad.sample(distinct(*x), distinct(*y), distinct(*x), **attrs)
        AvgPool.sample(distinct(*x), **attrs)
        AvgPoolGrad.sample(x, distinct(*y), **attrs)


_OVERLAPPING = {"ksize": [1, 2, 3, 1], "strides": [1, 1, 2, 1]}
_add_samples([2, 2, 3, 2], [2, 2, 2, 2], **_OVERLAPPING, padding="SAME")
_add_samples([1, 3, 6, 1], [1, 2, 2, 1], **_OVERLAPPING, padding="VALID")
_add_samples([1, 0, 3, 2], [1, 0, 2, 2], **_OVERLAPPING, padding="SAME")
_add_samples(
    [1, 2, 3, 2],
    [1, 2, 2, 2],
    ksize=[1, 1, 2, 2],
    strides=[1, 1, 2, 1],
    padding="SAME",
    data_format="NCHW",
)
_add_samples(
    [1, 2, 2, 3],
    [1, 2, 2, 2],
    ksize=[1, 1, 2, 2],
    strides=[1, 1, 1, 2],
    padding="EXPLICIT",
    explicit_paddings=[0, 0, 0, 0, 1, 0, 0, 1],
    data_format="NCHW",
)
MaxPool.sample(distinct(1, 2, 1, 4), ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")


@MaxPool.gradient
def _max_pool_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    attrs = window_attrs(ctx)
    if attrs["ksize"][attrs["data_format"].index("C")] > 1:
        # MaxPoolGrad cannot pool channels, but in the other layout their axis is a spatial one.
        attrs["data_format"] = "NCHW" if attrs["data_format"] == "NHWC" else "NHWC"
    return MaxPoolGrad(*ctx.inputs, *ctx.outputs, dy, **attrs)


@MaxPoolGrad.gradient
def _max_pool_grad_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, None, Any]:
    (x, y, _), attrs = ctx.inputs, window_attrs(ctx)
    if paddings := attrs.pop("explicit_paddings"):  # which MaxPoolGradGrad does not take
        pairs = [paddings[2 * axis : 2 * axis + 2] for axis in range(4)]
        x, dx = ops.pad_v2(x, pairs, -float("inf")), ops.pad(dx, pairs)
        attrs["padding"] = "VALID"
    return None, None, MaxPoolGradGrad(x, y, dx, **attrs)


@MaxPoolGradGrad.gradient
def _max_pool_grad_grad_gradient(ctx: of.GradientContext, dy: Any) -> tuple[None, None, Any]:
    x, y, _ = ctx.inputs
    return None, None, MaxPoolGrad(x, y, dy, **window_attrs(ctx))


@AvgPool.gradient
def _avg_pool_gradient(ctx: of.GradientContext, dy: Any) -> Any:
    return AvgPoolGrad(sizes(*ctx.inputs), dy, **window_attrs(ctx))


@AvgPoolGrad.gradient
def _avg_pool_grad_gradient(ctx: of.GradientContext, dx: Any) -> tuple[None, Any]:
    return None, AvgPool(dx, **window_attrs(ctx))
