"""How a window slides over an image or a volume: what convolution and pooling have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import opforge as of

PADDING = "padding: {'SAME', 'VALID', 'EXPLICIT'}"
EXPLICIT_PADDINGS = "explicit_paddings: list(int >= 0) = []"


class Space(NamedTuple):
    """The axes between a batch's first and its channels, by their letters in `data_format`."""

    letters: str

    @property
    def rank(self) -> int:
        return len(self.letters) + 2

    @property
    def pattern(self) -> str:
        """The shape pattern of a batch, or of a filter."""
        return f"[{', '.join('_' * self.rank)}]"

    @property
    def data_format(self) -> str:
        last, first = f"'N{self.letters}C'", f"'NC{self.letters}'"
        return f"data_format: {{{last}, {first}}} = {last}"


IMAGES, VOLUMES = Space("HW"), Space("DHW")
DATA_FORMAT = IMAGES.data_format


def per_axis(name: str, space: Space = IMAGES) -> str:
    """The spec of an attr with a positive number for each axis of a batch."""
    return f"{name}: list(int >= 1) >= {space.rank} <= {space.rank}"


def with_padding(op: of.Op, *, explicit: bool) -> of.Op:
    if explicit:
        return op.attr(PADDING).attr(EXPLICIT_PADDINGS)
    return op.attr("padding: {'SAME', 'VALID'}")


class Slide(NamedTuple):
    """A window's path along one axis of `size` elements, with `before` of padding at its start."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    steps: int

    @property
    def span(self) -> int:
        """The length from the window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches past the end."""
        return max((self.steps - 1) * self.stride + self.span - self.before - self.size, 0)


class Window(NamedTuple):
    """The attrs that place a window. Their lists follow the order of `data_format`."""

    strides: Sequence[int]
    padding: str
    data_format: str
    dilations: Sequence[int]
    explicit_paddings: Sequence[int] = ()

    @classmethod
    def from_attrs(cls, attrs: dict[str, Any]) -> "Window":
        strides, paddings = attrs["strides"], attrs.get("explicit_paddings", ())
        dilations = attrs.get("dilations") or (1,) * len(strides)
        return cls(strides, attrs["padding"], attrs["data_format"], dilations, paddings)

    @property
    def spatial_axes(self) -> range:
        first = 1 if self.data_format.endswith("C") else 2
        return range(first, first + len(self.data_format) - 2)

    @property
    def channels_last(self) -> list[int]:
        """The axes of the batch, of space and of the channels, in that order."""
        return [0, *self.spatial_axes, self.data_format.index("C")]

    def axes(self, letters: str) -> list[int]:
        """Where the axes named by letters of `data_format` lie."""
        return [self.data_format.index(letter) for letter in letters]

    def explicit_padding(self, axis: int) -> Sequence[int]:
        return self.explicit_paddings[2 * axis : 2 * axis + 2] or (0, 0)

    def slide(self, axis: int, size: int, taps: int) -> Slide:
        stride, dilation = self.strides[axis], self.dilations[axis]
        span = (taps - 1) * dilation + 1
        if self.padding == "SAME":
            steps = -(-size // stride)
            before = max((steps - 1) * stride + span - size, 0) // 2
            return Slide(size, taps, stride, dilation, before, steps)
        before, after = self.explicit_padding(axis)
        room = before + size + after - span
        # TensorFlow gives an empty result for a window that only just fails to fit.
        if room <= -2 * stride:
            raise ValueError(
                f"a window that spans {span} does not fit on axis {axis}, "
                f"which has size {before + size + after} with its padding"
            )
        return Slide(size, taps, stride, dilation, before, max(room // stride + 1, 0))

    def steps(self, axis: int, size: int | None, taps: int | None) -> int | None:
        """The size of an output's axis, if what is known decides it."""
        if self.padding == "SAME":
            taps = 1
        if taps == self.strides[axis] == 1 and not any(self.explicit_padding(axis)):
            return size  # with its name, if it has one
        return None if size is None or taps is None else self.slide(axis, size, taps).steps

    def check_paddings(self) -> None:
        paddings, count = list(self.explicit_paddings), 2 * len(self.data_format)
        if len(paddings) != (count if self.padding == "EXPLICIT" else 0):
            raise ValueError(
                f"explicit_paddings is {paddings}, but must have {count} items if padding is "
                f"'EXPLICIT', and none otherwise; padding is {self.padding!r}"
            )
        if any(any(self.explicit_padding(axis)) for axis in self.axes("NC")):
            raise ValueError(
                f"explicit_paddings is {paddings}, but must be 0 on the batch and channel axes "
                f"of {self.data_format}"
            )

    def check_spatial(self, name: str, values: Sequence[int]) -> None:
        if any(values[axis] != 1 for axis in self.axes("NC")):
            raise ValueError(
                f"{name} is {list(values)}, but must be 1 on the batch and channel axes "
                f"of {self.data_format}"
            )


def require_shape(name: str, shape: of.Shape, expected: of.Shape) -> None:
    if not shape.is_compatible_with(expected):
        raise ValueError(f"{name} has shape {shape}, but must have shape {expected}")


def given_sizes(name: str, value: Any, count: int) -> of.Shape:
    """The sizes that an input lists, which are unknown unless it is a constant."""
    if value is None:
        return of.Shape([None] * count)
    if (value < 0).any():
        raise ValueError(f"{name} is {value.tolist()}, but no size may be negative")
    return of.Shape(value.tolist())


def window_attrs(ctx: of.GradientContext) -> dict[str, Any]:
    """The attrs that an op passes on to the ops of its gradient."""
    return {name: value for name, value in ctx.attrs.items() if not isinstance(value, of.DType)}
