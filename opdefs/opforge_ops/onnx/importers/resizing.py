"""Resize, one axis at a time: each output is a weighted sum of gathered neighbours.

Where the sizes are known, all but the gathers and sums is folded into constants.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.curves import choose, cubic, linear
from opforge_ops.onnx.importers.sizes import (
    clamped,
    count_to,
    is_size_of,
    items,
    known,
    position,
    rank,
    size,
    trailing,
)
from opforge_ops.precision import cast, widened

_FLOAT32_ROUNDING = 2.0**-24
_FINEST = 1024
"""A scale is taken to be exact if it is a whole number of such parts, as 3 and 1.25 are."""


class _Scale(NamedTuple):
    """A quotient that is left undivided, so that a position is rounded only once.

    A position that lies on a pixel, or just between two, then comes out exactly so.
    """

    over: Any
    under: Any
    is_rounded: Any = False
    """Whether it is a float32 that stands for some other number, such as 0.7 or 1/3."""

    @property
    def value(self) -> Any:
        return self.over / self.under

    def undo(self, distances: Any) -> Any:
        """How long these distances along the new axis are on the old one."""
        exact = distances * self.under / self.over
        if known(self.is_rounded) is False:
            return exact
        # Taken at its word, the float32 for 1/3 would put pixel 1 at 2.9999999, and so pick 2.
        # So what misses a tie by no more than the scale's own rounding is that tie.
        tie = ops.floor(exact * 2 + 0.5) / 2
        is_tie = abs(exact - tie) <= abs(exact) * _FLOAT32_ROUNDING
        return ops.select_v2(is_tie & self.is_rounded, tie, exact)


class _Axis(NamedTuple):
    """How one axis changes. `old` and `new` are sizes, and the bounds of a crop are floats."""

    old: Any
    new: Any
    scale: _Scale
    start: Any
    end: Any


@importer("Resize")
def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Any:
    place = choose("coordinate_transformation_mode", coordinate_transformation_mode, _PLACES)
    rounding = choose("nearest_mode", nearest_mode, _ROUNDINGS)
    curves = {"nearest": None, "linear": (1, linear), "cubic": (2, cubic(cubic_coeff_a))}
    curve = choose("mode", mode, curves)
    if curve and x.dtype.kind != "float":
        raise NotImplementedError(f"mode={mode!r} for {x.dtype}")
    is_crop = place is _cropping
    listed = [position(axis, rank(x)) for axis in axes or range(rank(x))]
    bounds = _reals("roi", roi, 2 * len(listed)) if is_crop else [None] * 2 * len(listed)
    changes = _changes(x, listed, scales, sizes, keep_aspect_ratio_policy)
    y = widened(x) if curve else x
    outside = []
    for i, (axis, (new, scale)) in enumerate(zip(listed, changes, strict=True)):
        if known(scale.value) == 1 and not is_crop:
            continue
        if curve:  # it has no ties to settle
            scale = scale._replace(is_rounded=False)
        change = _Axis(size(x, axis), new, scale, bounds[i], bounds[i + len(listed)])
        places = place(_real(count_to(new)), change)
        if curve:
            y = _interpolated(y, axis, places, change, curve, antialias, exclude_outside)
        else:
            y = ops.gather_v2(y, clamped(cast(rounding(places), "int64"), change.old), axis)
        if is_crop:
            is_outside = (places < 0) | (places > _real(change.old - 1))
            outside.append(trailing(is_outside, rank(x) - axis - 1))
    if outside:
        filler = np.array(extrapolation_value).astype(y.dtype.numpy)
        y = ops.select_v2(functools.reduce(ops.logical_or, outside), filler, y)
    return cast(y, x.dtype)


def _listed(name: str, given: Any, count: int) -> list[Any]:
    found = [] if given is None else items(given)
    if len(found) != count:
        raise ValueError(f"{name} has {len(found)} items, but needs {count}")
    return found


def _real(number: Any) -> Any:
    return cast(number, "float64")


def _reals(name: str, given: Any, count: int) -> list[Any]:
    return list(map(_real, _listed(name, given, count)))


def _changes(
    x: Any, axes: Sequence[int], scales: Any, sizes: Any, policy: str
) -> list[tuple[Any, _Scale]]:
    """The new size and the scale of each axis."""
    olds, one = [size(x, axis) for axis in axes], of.constant(1.0, "float64")
    if sizes is None or sizes.shape.size == 0:
        factors = _reals("scales", scales, len(axes))
        if any(known(factor) is not None and not known(factor) > 0 for factor in factors):
            raise ValueError("scales must be positive")
        given = [_Scale(f, one, ops.floor(f * _FINEST) < f * _FINEST) for f in factors]
        return [(_scaled(old, scale), scale) for old, scale in zip(olds, given, strict=True)]
    news = _listed("sizes", sizes, len(axes))
    ratios = [
        _Scale(one, one) if is_size_of(new, x, axis) else _Scale(_real(new), _real(old))
        for axis, old, new in zip(axes, olds, news, strict=True)
    ]
    policies = {"stretch": None, "not_larger": ops.less, "not_smaller": ops.greater}
    if beats := choose("keep_aspect_ratio_policy", policy, policies):
        scale = functools.reduce(functools.partial(_better, beats), ratios)
        lengths = [_real(old) * scale.over / scale.under for old in olds]
        return [(cast(length + 0.5, "int64"), scale) for length in lengths]
    return list(zip(news, ratios, strict=True))


def _scaled(old: Any, scale: _Scale) -> Any:
    """The new size. In float32 a rounded scale takes 10 to 7, and not to 6.9999999."""
    length = _real(old) * scale.over
    return cast(ops.select_v2(scale.is_rounded, _real(cast(length, "float32")), length), "int64")


def _better(beats: of.Op, a: _Scale, b: _Scale) -> _Scale:
    is_a = beats(a.value, b.value)
    return _Scale(ops.select_v2(is_a, a.over, b.over), ops.select_v2(is_a, a.under, b.under))


def _half_pixel(steps: Any, axis: _Axis) -> Any:
    return axis.scale.undo(steps + 0.5) - 0.5


def _symmetric(steps: Any, axis: _Axis) -> Any:
    """The centres of the two axes coincide."""
    return _real(axis.old - 1) / 2 + axis.scale.undo(steps - _real(axis.new - 1) / 2)


def _shifted(steps: Any, axis: _Axis) -> Any:
    """An axis whose scale is 1 stays as it is, also where only the run shows that."""
    return ops.select_v2(ops.equal(axis.scale.value, 1), steps, axis.scale.undo(steps + 0.5))


def _corners(steps: Any, axis: _Axis) -> Any:
    return steps * _real(axis.old - 1) / _real(ops.maximum(axis.new - 1, 1))


def _cropping(steps: Any, axis: _Axis) -> Any:
    last, extent = _real(axis.old - 1), axis.end - axis.start
    offsets = ops.select_v2(axis.new > 1, _corners(steps * extent, axis), extent * last / 2)
    return axis.start * last + offsets


_PLACES: dict[str, Callable[[Any, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda steps, a: ops.select_v2(a.new > 1, _half_pixel(steps, a), 0),
    "tf_half_pixel_for_nn": _shifted,
    "align_corners": _corners,
    "asymmetric": lambda steps, axis: axis.scale.undo(steps),
    "tf_crop_and_resize": _cropping,
}
"""Where on the old axis each step of the new one lies."""

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda places: ops.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: ops.floor(places + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


def _interpolated(
    x: Any,
    axis: int,
    places: Any,
    change: _Axis,
    curve: tuple[int, Callable[[Any], Any]],
    antialias: int,
    exclude_outside: int,
) -> Any:
    radius, weight = curve
    squeeze = ops.minimum(change.scale.value, 1) if antialias else of.constant(1.0, places.dtype)
    reach = ops.ceil(radius / squeeze)
    neighbours = ops.floor(places) + ops.range(1 - reach, reach + 1, 1)[:, None]
    weights, indices = weight(abs(neighbours - places) * squeeze), cast(neighbours, "int64")
    inside = clamped(indices, change.old)
    if exclude_outside:
        weights = ops.select_v2(ops.equal(indices, inside), weights, 0)
    weights = trailing(cast(weights / ops.sum(weights, 0), x.dtype), rank(x) - axis - 1)
    terms = ops.gather_v2(x, inside, axis) * weights
    if known(change.scale.value) is None:  # it may be the batch, where a NaN must not spread
        terms = ops.select_v2(ops.equal(weights, 0), 0, terms)
    return ops.sum(terms, axis)
