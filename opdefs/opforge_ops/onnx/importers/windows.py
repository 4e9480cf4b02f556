"""How ONNX places a window, and how its layout maps to that of the standard ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import integers, known, rank, size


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


def padding_attrs(slides: Sequence[Slide]) -> dict[str, Any]:
    """For the standard ops, where all amounts are known."""
    if not any(amounts(slides)):
        return {"padding": "VALID"}
    table = [0, 0] * (3 - len(slides)) + amounts(slides) + [0, 0]
    return {"padding": "EXPLICIT", "explicit_paddings": table}


def nhwc_list(values: Sequence[int]) -> list[int]:
    """A signal is an image of one row."""
    return [1] * (3 - len(values)) + [*values, 1]


def to_nhwc(x: Any) -> Any:
    return ops.transpose(x if rank(x) == 4 else ops.expand_dims(x, 2), [0, 2, 3, 1])


def from_nhwc(y: Any, original_rank: int) -> Any:
    images = ops.transpose(y, [0, 3, 1, 2])
    return images if original_rank == 4 else ops.squeeze(images, [2])
