"""How ONNX places a window, and how its layout maps to that of the standard ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opforge_ops.library import ops
from opforge_ops.onnx.importers.padding import padded
from opforge_ops.onnx.importers.sizes import (
    clamped,
    count_to,
    integers,
    known,
    rank,
    size,
    trailing,
)

Numbers = Sequence[int] | None


class Slide(NamedTuple):
    """A window's path along one axis. The amounts of padding are sizes, and may be unknown."""

    taps: int
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def sharing(self, total: Any, auto_pad: str) -> "Slide":
        """With this much padding on the two sides together."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def same(self, length: Any, auto_pad: str) -> "Slide":
        """With the padding that gives `ceil(length / stride)` steps."""
        last_start = (length - 1) % self.stride + 1 if self.stride > 1 else integers(1)
        return self.sharing(ops.maximum(self.span - last_start, 0), auto_pad)


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    if values and (len(values) != count or min(values) < least):
        raise ValueError(f"{name} must have {count} items, each at least {least}")
    return values or [least] * count


def explicit_slides(
    kernel_shape: Sequence[int],
    count: int,
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> list[Slide]:
    """A slide for each of `count` axes, before any automatic padding."""
    auto_pad = auto_pad or "NOTSET"  # some exporters write it empty, and runtimes take that
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise NotImplementedError(f"auto_pad={auto_pad!r}")
    if count < 1 or len(kernel_shape) != count:
        raise ValueError(f"a kernel of {len(kernel_shape)} axes needs an input with two more")
    if auto_pad != "NOTSET" and any(pads or ()):
        raise ValueError(f"it has both pads and auto_pad={auto_pad!r}")
    amounts = list(map(integers, per_axis("pads", pads, 2 * count, 0)))
    columns = (
        per_axis("kernel_shape", kernel_shape, count, 1),
        per_axis("strides", strides, count, 1),
        per_axis("dilations", dilations, count, 1),
    )
    return list(map(Slide, *columns, amounts[:count], amounts[count:]))


def slides_over(x: Any, kernel_shape: Sequence[int], auto_pad: str, *lists: Any) -> list[Slide]:
    slides = explicit_slides(kernel_shape, rank(x) - 2, auto_pad, *lists)
    if not auto_pad.startswith("SAME"):
        return slides
    return [slide.same(size(x, axis), auto_pad) for axis, slide in enumerate(slides, 2)]


def amounts(slides: Sequence[Slide]) -> list[int | None]:
    """The padding before and after each axis in turn, where it is known."""
    return [known(amount) for slide in slides for amount in (slide.before, slide.after)]


def with_padding(x: Any, slides: Sequence[Slide], fill: Any = None) -> Any:
    before, after = [s.before for s in slides], [s.after for s in slides]
    return padded(x, [0, 0, *before], [0, 0, *after], fill)


def placed(x: Any, slides: Sequence[Slide], fill: Any = None) -> tuple[Any, dict[str, Any]]:
    """The input and the padding attrs of a standard op. What no attr can say is added to `x`."""
    listed = amounts(slides)
    if len(slides) > 2 or None in listed or not any(listed):
        return with_padding(x, slides, fill), {"padding": "VALID"}
    table = [0, 0] * (3 - len(slides)) + listed + [0, 0]
    return x, {"padding": "EXPLICIT", "explicit_paddings": table}


def layout_list(values: Sequence[Any], other: Any = 1) -> list[Any]:
    """From an item for each axis of space, one for each axis. A signal is an image of one row."""
    return [other] * max(3 - len(values), 1) + [*values, other]


def channels_last(x: Any) -> Any:
    batch = ops.expand_dims(x, 2) if rank(x) == 3 else x
    return ops.transpose(batch, [0, *range(2, rank(batch)), 1])


def channels_first(y: Any, original_rank: int) -> Any:
    batch = ops.transpose(y, [0, rank(y) - 1, *range(1, rank(y) - 1)])
    return ops.squeeze(batch, [2]) if original_rank == 3 else batch


def rounded(x: Any, slides: list[Slide], auto_pad: str, ceil_mode: int) -> list[Slide]:
    if not ceil_mode or auto_pad.startswith("SAME"):
        return slides
    return [_rounded_up(x, axis, slide) for axis, slide in enumerate(slides, 2)]


def _rounded_up(x: Any, axis: int, slide: Slide) -> Slide:
    """With room for one more window, if that would start before the end of the input."""
    if slide.stride == 1:
        return slide
    end = slide.before + size(x, axis)
    room = end + slide.after - slide.span
    extra = -room % slide.stride
    return slide._replace(after=slide.after + ops.select_v2(room + extra < end, extra, 0))


def tap_places(x: Any, axis: int, slide: Slide) -> Any:
    """The index that each tap reads at each step, in the shape `[taps, steps]`."""
    room = slide.before + size(x, axis) + slide.after - slide.span
    starts = count_to(ops.maximum(room // slide.stride + 1, 0)) * slide.stride - slide.before
    return starts + (count_to(integers(slide.taps)) * slide.dilation)[:, None]


def is_inside(places: Any, length: Any) -> Any:
    return (places >= 0) & (places < length)


def gathered(x: Any, axis: int, places: Any, outside: Any) -> Any:
    length = size(x, axis)
    taken = ops.gather_v2(x, clamped(places, length), axis)
    return ops.select_v2(trailing(is_inside(places, length), rank(x) - axis - 1), taken, outside)
