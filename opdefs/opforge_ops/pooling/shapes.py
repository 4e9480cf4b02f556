"""The shape rules and checks of pooling along any number of axes."""

from typing import Any

import opforge as of
from opforge_ops.windows import Window, given_sizes, require_shape


def check_window(*, ksize: tuple[int, ...], **attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    window.check_spatial("ksize", ksize)
    window.check_spatial("strides", window.strides)
    window.check_paddings()
    if any(max(window.explicit_padding(axis)) >= taps for axis, taps in enumerate(ksize)):
        raise ValueError(
            f"explicit_paddings is {list(window.explicit_paddings)}, "
            f"but each must be less than its axis' size in ksize, which is {list(ksize)}"
        )


def check_max_window(input: of.Shape, *, ksize: tuple[int, ...], **attrs: Any) -> None:
    window = Window.from_attrs(attrs)
    (axis,) = window.axes("C")
    taps, channels = ksize[axis], input[axis]
    if taps == 1:
        check_window(ksize=ksize, **attrs)
        return
    window.check_paddings()
    runs = [taps if other == axis else 1 for other in range(4)]
    if [*ksize] != runs or [*window.strides] != runs or any(window.explicit_paddings):
        raise ValueError(
            f"to pool channels, ksize and strides must both be {runs}, with no padding"
        )
    if channels is not None and channels % taps:
        raise ValueError(f"{channels} channels cannot be pooled in runs of {taps}")


def pooled_shape(input: of.Shape, *, ksize: tuple[int, ...], **attrs: Any) -> of.Shape:
    window = Window.from_attrs(attrs)
    return of.Shape(window.steps(axis, input[axis], taps) for axis, taps in enumerate(ksize))


def max_pool_grad_shape(x: of.Shape, y: of.Shape, dy: of.Shape, **attrs: Any) -> of.Shape:
    require_shape("orig_output", y, pooled_shape(x, **attrs))
    require_shape("grad", dy, pooled_shape(x, **attrs))
    return x


def max_pool_grad_grad_shape(x: of.Shape, y: of.Shape, dx: of.Shape, **attrs: Any) -> of.Shape:
    require_shape("grad", dx, x)
    pooled = pooled_shape(x.merge(dx), **attrs)
    require_shape("orig_output", y, pooled)
    return pooled.merge(y)


def avg_pool_grad_shape(
    _: of.Shape, dy: of.Shape, *, orig_input_shape_value: Any, **attrs: Any
) -> of.Shape:
    x = given_sizes("orig_input_shape", orig_input_shape_value, len(attrs["ksize"]))
    require_shape("grad", dy, pooled_shape(x, **attrs))
    return x
