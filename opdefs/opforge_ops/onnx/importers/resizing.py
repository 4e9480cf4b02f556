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
from opforge_ops.onnx.importers.sizes import (
    cast,
    clamped,
    count_to,
    is_size_of,
    items,
    known,
    position,
    rank,
    size,
    trailing,
    widened,
)


class _Axis(NamedTuple):
    """How one axis changes. `old` and `new` are sizes, and the rest are floats."""

    old: Any
    new: Any
    scale: Any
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
    place = _choose("coordinate_transformation_mode", coordinate_transformation_mode, _PLACES)
    rounding = _choose("nearest_mode", nearest_mode, _ROUNDINGS)
    curves = {"nearest": None, "linear": (1, _linear), "cubic": (2, _cubic(cubic_coeff_a))}
    curve = _choose("mode", mode, curves)
    if curve and x.dtype.kind != "float":
        raise NotImplementedError(f"mode={mode!r} for {x.dtype}")
    # Positions that choose a pixel are float32, as in ONNX Runtime, since rounding decides some.
    real = "float64" if curve else "float32"
    is_crop = place is _cropping
    listed = [position(axis, rank(x)) for axis in axes or range(rank(x))]
    bounds = _floats("roi", roi, 2 * len(listed), real) if is_crop else [None] * 2 * len(listed)
    changes = _changes(x, listed, scales, sizes, keep_aspect_ratio_policy, real)
    y = widened(x) if curve else x
    outside = []
    for i, (axis, (new, scale)) in enumerate(zip(listed, changes, strict=True)):
        change = _Axis(size(x, axis), new, scale, bounds[i], bounds[i + len(listed)])
        if known(scale) == 1 and not is_crop:
            continue
        places = place(cast(count_to(new), real), change)
        if curve:
            y = _interpolated(y, axis, places, change, curve, antialias, exclude_outside)
        else:
            y = ops.gather_v2(y, clamped(cast(rounding(places), "int64"), change.old), axis)
        if is_crop:
            is_outside = (places < 0) | (places > cast(change.old - 1, real))
            outside.append(trailing(is_outside, rank(x) - axis - 1))
    if outside:
        filler = np.array(extrapolation_value).astype(y.dtype.numpy)
        y = ops.select_v2(functools.reduce(ops.logical_or, outside), filler, y)
    return cast(y, x.dtype)


def _choose(name: str, value: str, choices: dict[str, Any]) -> Any:
    if value not in choices:
        raise NotImplementedError(f"{name}={value!r}")
    return choices[value]


def _listed(name: str, given: Any, count: int) -> list[Any]:
    found = [] if given is None else items(given)
    if len(found) != count:
        raise ValueError(f"{name} has {len(found)} items, but needs {count}")
    return found


def _floats(name: str, given: Any, count: int, real: str) -> list[Any]:
    return [cast(item, real) for item in _listed(name, given, count)]


def _changes(
    x: Any, axes: Sequence[int], scales: Any, sizes: Any, policy: str, real: str
) -> list[tuple[Any, Any]]:
    """The new size and the scale of each axis."""
    olds = [size(x, axis) for axis in axes]
    if sizes is None or sizes.shape.size == 0:
        factors = _floats("scales", scales, len(axes), "float32")
        if any(known(factor) is not None and not known(factor) > 0 for factor in factors):
            raise ValueError("scales must be positive")
        news = [cast(cast(n, "float32") * f, "int64") for n, f in zip(olds, factors, strict=True)]
        return [(new, cast(factor, real)) for new, factor in zip(news, factors, strict=True)]
    news = _listed("sizes", sizes, len(axes))
    ratios = [
        of.constant(1.0, real) if is_size_of(new, x, axis) else cast(new, real) / cast(old, real)
        for axis, old, new in zip(axes, olds, news, strict=True)
    ]
    policies = {"stretch": None, "not_larger": ops.minimum, "not_smaller": ops.maximum}
    if pick := _choose("keep_aspect_ratio_policy", policy, policies):
        scale = functools.reduce(pick, ratios)
        return [(cast(cast(old, real) * scale + 0.5, "int64"), scale) for old in olds]
    return list(zip(news, ratios, strict=True))


def _half_pixel(steps: Any, axis: _Axis) -> Any:
    return (steps + 0.5) / axis.scale - 0.5


def _symmetric(steps: Any, axis: _Axis) -> Any:
    old, new = cast(axis.old, steps.dtype), cast(axis.new, steps.dtype)
    return old / 2 * (1 - new / (axis.scale * old)) + (steps + 0.5) / axis.scale - 0.5


def _corners(steps: Any, axis: _Axis) -> Any:
    return steps * cast(axis.old - 1, steps.dtype) / cast(ops.maximum(axis.new - 1, 1), steps.dtype)


def _cropping(steps: Any, axis: _Axis) -> Any:
    last, extent = cast(axis.old - 1, steps.dtype), axis.end - axis.start
    offsets = ops.select_v2(axis.new > 1, _corners(steps * extent, axis), extent * last / 2)
    return axis.start * last + offsets


_PLACES: dict[str, Callable[[Any, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda steps, a: ops.select_v2(a.new > 1, _half_pixel(steps, a), 0),
    "tf_half_pixel_for_nn": lambda steps, axis: (steps + 0.5) / axis.scale,
    "align_corners": _corners,
    "asymmetric": lambda steps, axis: steps / axis.scale,
    "tf_crop_and_resize": _cropping,
}
"""Where on the old axis each step of the new one lies."""

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda places: ops.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: ops.floor(places + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


def _linear(distance: Any) -> Any:
    return ops.maximum(1 - distance, 0)


def _cubic(a: float) -> Callable[[Any], Any]:
    def weight(d: Any) -> Any:
        near = (d - 1) * ((d * (a + 2) - 1) * d - 1)
        far = (d - 1) * ops.square(ops.minimum(d, 2) - 2) * a
        return ops.select_v2(d <= 1, near, far)

    return weight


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
    squeeze = ops.minimum(change.scale, 1) if antialias else of.constant(1.0, places.dtype)
    reach = ops.ceil(radius / squeeze)
    neighbours = ops.floor(places) + ops.range(1 - reach, reach + 1, 1)[:, None]
    weights, indices = weight(abs(neighbours - places) * squeeze), cast(neighbours, "int64")
    inside = clamped(indices, change.old)
    if exclude_outside:
        weights = ops.select_v2(ops.equal(indices, inside), weights, 0)
    weights = trailing(cast(weights / ops.sum(weights, 0), x.dtype), rank(x) - axis - 1)
    terms = ops.gather_v2(x, inside, axis) * weights
    if known(change.scale) is None:  # it may be the batch, where a NaN must not spread
        terms = ops.select_v2(ops.equal(weights, 0), 0, terms)
    return ops.sum(terms, axis)
