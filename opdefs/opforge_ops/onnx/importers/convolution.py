"""Convolutions, as the standard ops with channels last, between two Transposes."""

from collections.abc import Sequence
from typing import Any

from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.padding import cropped, padded
from opforge_ops.onnx.importers.sizes import integers, known, rank, shaped, size, vector
from opforge_ops.onnx.importers.windows import (
    Numbers,
    Slide,
    channels_first,
    channels_last,
    explicit_slides,
    layout_list,
    per_axis,
    placed,
    slides_over,
)


@importer("Conv")
def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    outputs, per_group, *taps = weight_sizes(w, kernel_shape, group)
    x = shaped(x, [None, group * per_group, *[None] * len(taps)])
    slides = slides_over(x, taps, auto_pad, pads, strides, dilations)
    attrs: dict[str, Any] = {"padding": "SAME"}
    if auto_pad != "SAME_UPPER":
        x, attrs = placed(x, slides)
    attrs |= _steps(slides)
    filter = _as_filter(w)
    convolve = ops.conv3d if len(taps) == 3 else ops.conv2d
    if len(taps) < 3 and group > per_group == 1 and len({slide.stride for slide in slides}) == 1:
        filter = ops.reshape(filter, [*filter.shape[:2], group, outputs // group])
        attrs["strides"] = layout_list([slides[0].stride] * 2)  # TensorFlow needs them equal
        convolve = ops.depthwise_conv2d_native
    y = convolve(channels_last(x), filter, **attrs)
    return channels_first(y if bias is None else ops.bias_add(y, bias), rank(x))


@importer("ConvTranspose")
def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
) -> Any:
    inputs, per_group, *taps = weight_sizes(w, kernel_shape, group)
    x = shaped(x, [None, inputs, *[None] * len(taps)])
    slides = explicit_slides(taps, len(taps), auto_pad, pads, strides, dilations)
    extras = per_axis("output_padding", output_padding, len(taps), 0)
    wanted = per_axis("output_shape", output_shape, len(taps), 0)
    # Compute every position that an input reaches, and then crop that or add zeros.
    reached, before, after = [], [], []
    for axis, slide in enumerate(slides):
        length = size(x, axis + 2)
        reached.append((length - 1) * slide.stride + slide.span)
        if output_shape:
            total = reached[-1] + extras[axis] - wanted[axis]
        else:
            total = integers(slide.span + extras[axis] - slide.stride)
        if output_shape or auto_pad.startswith("SAME"):
            slide = slide.sharing(ops.maximum(total, 0), auto_pad)
            slide = slide._replace(after=total - slide.before)
        before.append(-slide.before)
        after.append(extras[axis] - slide.after)
    shape = [size(x, 0), *layout_list(reached, integers(1))[1:-1], integers(group * per_group)]
    transposed = ops.conv3d_backprop_input_v2 if len(taps) == 3 else ops.conv2d_backprop_input
    y = transposed(
        ops.cast(vector(shape), "int32"),
        _as_filter(w),
        channels_last(x),
        padding="VALID",
        **_steps(slides),
    )
    before, after = (layout_list(side, integers(0)) for side in (before, after))
    y = cropped(padded(shaped(y, map(known, shape)), before, after), before, after)
    return channels_first(y if bias is None else ops.bias_add(y, bias), rank(x))


def weight_sizes(w: Any, kernel_shape: Numbers, group: int) -> list[int]:
    if rank(w) not in (3, 4, 5):
        raise NotImplementedError(f"a convolution in {rank(w) - 2} dimensions")
    shape = w.shape.merge([None, None, *kernel_shape] if kernel_shape else None)
    if not shape.is_known:
        raise NotImplementedError(f"a weight whose shape, {shape}, is not fully known")
    if group < 1 or shape[0] % group:
        raise ValueError(f"a weight of shape {shape} cannot be split into {group} groups")
    return list(shape)


def _as_filter(w: Any) -> Any:
    w = ops.expand_dims(w, 2) if rank(w) == 3 else w
    return ops.transpose(w, [*range(2, rank(w)), 1, 0])


def _steps(slides: Sequence[Slide]) -> dict[str, Any]:
    return {
        "strides": layout_list([slide.stride for slide in slides]),
        "dilations": layout_list([slide.dilation for slide in slides]),
    }
