"""Resampling a batch of images, laid out as `[batch, height, width, channels]`."""

from typing import Any

import opforge as of
from opforge_ops.library import FLOATS, SIGNED, declare, ops
from opforge_ops.samples import distinct
from opforge_ops.windows import given_sizes, window_attrs

_PIXELS = f"{FLOATS}, {SIGNED}, uint8, uint16"


def _check_alignment(*, align_corners: bool, half_pixel_centers: bool) -> None:
    if align_corners and half_pixel_centers:
        raise ValueError("align_corners and half_pixel_centers cannot both be true")


def _check_has_pixels(*batches: of.Shape) -> None:
    for images in batches:
        if 0 in (images[1], images[2], images[3]):
            raise ValueError(f"images of shape {images} need a height, a width and a channel")


def _resized_shape(images: of.Shape, size: of.Shape, *, size_value: Any) -> of.Shape:
    resized = of.Shape([images[0], *given_sizes("size", size_value, 2), images[3]])
    _check_has_pixels(images, resized)
    return resized


def _resize(name: str, types: str) -> of.Op:
    return (
        declare(name)
        .attr(f"T: {{{types}}}")
        .attr("align_corners: bool = false")
        .attr("half_pixel_centers: bool = false")
        .check(_check_alignment)
    )


ResizeNearestNeighbor = (
    _resize("ResizeNearestNeighbor", _PIXELS)
    .input("images: T[batch, _, _, channels]")
    .input("size: int32[2]")
    .output("resized_images: T[batch, _, _, channels]")
    .shape_fn(_resized_shape)
    .saves()
    .linear("images")
    .doc("""Resizes images to a height and width, by copying the nearest pixels.

    By default the first pixels of the two grids coincide. With `align_corners` the last ones do
    too, and with `half_pixel_centers` the outer edges of the two images do instead.

    >>> of.ops.resize_nearest_neighbor([[[[1], [2]]]], [1, 4]).data.ravel()
    array([1, 1, 2, 2], dtype=int32)
    """)
)

ResizeNearestNeighborGrad = (
    _resize("ResizeNearestNeighborGrad", f"{FLOATS}, int8, int32, uint8")
    .input("grads: T[batch, _, _, channels]")
    .input("size: int32[2]")
    .output("output: T[batch, _, _, channels]")
    .shape_fn(_resized_shape)
    .saves()
    .linear("grads")
    .doc("""The gradient of ResizeNearestNeighbor, for images whose height and width were `size`.

    >>> of.ops.resize_nearest_neighbor_grad(np.ones((1, 1, 3, 1)), [1, 2]).ravel()
    array([2., 1.])
    """)
)

ResizeBilinear = (
    _resize("ResizeBilinear", _PIXELS)
    .input("images: T[batch, _, _, channels]")
    .input("size: int32[2]")
    .output("resized_images: float[batch, _, _, channels]")
    .shape_fn(_resized_shape)
    .saves()
    .linear("images")
    .doc("""Resizes images to a height and width, by interpolating between four pixels.

    The result is always float32. The attrs align the grids as in ResizeNearestNeighbor.

    >>> of.ops.resize_bilinear([[[[0], [6]]]], [1, 4], align_corners=True).data.ravel()
    array([0., 2., 4., 6.], dtype=float32)
    """)
)

ResizeBilinearGrad = (
    _resize("ResizeBilinearGrad", FLOATS)
    .input("grads: float[batch, _, _, channels]")
    .input("original_image: T[batch, height, width, channels]")
    .output("output: T[batch, height, width, channels]")
    .check(_check_has_pixels)
    .not_differentiable("original_image")
    .saves()
    .linear("grads")
    .doc("""The gradient of ResizeBilinear. Only the shape and dtype of `original_image` matter.

    >>> dy, images = np.ones((1, 1, 3, 1), np.float32), np.zeros((1, 1, 2, 1))
    >>> of.ops.resize_bilinear_grad(dy, images, align_corners=True).ravel()
    array([1.5, 1.5])
    """)
)


def _add_samples(batch: int, **attrs: bool) -> None:
    images = distinct(batch, 2, 4, 2)
    for op in (ResizeNearestNeighbor, ResizeNearestNeighborGrad, ResizeBilinear):
        op.sample(images, [5, 3], **attrs)
    ResizeBilinearGrad.sample(distinct(batch, 3, 3, 2), images, **attrs)


_add_samples(batch=2)
_add_samples(batch=1, align_corners=True)
_add_samples(batch=1, half_pixel_centers=True)
_add_samples(batch=0)


def _height_and_width(images: Any) -> Any:
    size = of.shape_of(images).with_rank(4)[1:3]
    return list(size) if size.is_known else ops.slice(ops.shape(images), [1], [2])


@ResizeNearestNeighbor.gradient
def _nearest_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    size = _height_and_width(ctx.inputs[0])
    return ResizeNearestNeighborGrad(dy, size, **window_attrs(ctx)), None


@ResizeNearestNeighborGrad.gradient
def _nearest_grad_gradient(ctx: of.GradientContext, dx: Any) -> tuple[Any, None]:
    size = _height_and_width(ctx.inputs[0])
    return ResizeNearestNeighbor(dx, size, **window_attrs(ctx)), None


@ResizeBilinear.gradient
def _bilinear_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    return ResizeBilinearGrad(dy, ops.zeros_like(ctx.inputs[0]), **window_attrs(ctx)), None


@ResizeBilinearGrad.gradient
def _bilinear_grad_gradient(ctx: of.GradientContext, dx: Any) -> tuple[Any, None]:
    size = _height_and_width(ctx.inputs[0])
    return ResizeBilinear(dx, size, **window_attrs(ctx)), None
