"""Normalisation along the last axis, in the ways that frameworks spell it out."""

from typing import Any

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused
from opforge_ops.library import ops
from opforge_ops.rewrites.forms import Match, Number, either, find, form
from opforge_ops.rewrites.operands import ADD, SHIFTS, affine, given_attrs, is_fusable, no_shift

_MEAN = form(ops.mean, "x", "axes")
_CENTRED = form(ops.sub, "x", _MEAN)
_SQUARES = either(
    form(ops.square, _CENTRED),
    form(ops.pow, _CENTRED, 2.0),
    form(ops.mul, _CENTRED, _CENTRED),
    form(ops.squared_difference, "x", _MEAN),
)
_SPREAD = form(ops.add_v2, form(ops.mean, _SQUARES, "other_axes"), Number("epsilon"))
_ROOT, _INVERSE = form(ops.sqrt, _SPREAD), form(ops.rsqrt, _SPREAD)
_NORMALISED = form(ops.real_div, _CENTRED, _ROOT), form(ops.mul, _CENTRED, _INVERSE)

# TensorFlow and Keras work out one factor and one term for each element.
_FACTOR = form(ops.mul, _INVERSE, "scale")
_TERM = either(
    form(ops.sub, "offset", form(ops.mul, _MEAN, _FACTOR)),
    form(ops.add_v2, "offset", form(ops.mul, form(ops.neg, _MEAN), _FACTOR)),
)
_MULTIPLIED_OUT = form(ops.add_v2, form(ops.mul, "x", _FACTOR), _TERM)


@rewrite(ops.real_div, ops.mul, *ADD, stage="layer_norm", needs=[ops.mean])
def fuse_layer_norm(node: of.Node) -> Any:
    match = find(node, *_NORMALISED, _MULTIPLIED_OUT) if is_fusable(node.outputs[0]) else None
    if match is None or not _is_along_last_axis(match):
        return None
    x, size = match.named["x"], match.named["x"].shape[-1]
    vectors = {"scale": np.ones(size, x.dtype), "offset": no_shift(size, x.dtype)}
    for name in vectors.keys() & match.named.keys():
        array = match.named[name].constant
        if (
            array is None
            or array.ndim > x.shape.rank
            or (array.size, *array.shape[-1:]) != (size, size)
        ):
            return None
        vectors[name] = array.ravel()
    return fused.LayerNorm(x, epsilon=match.named["epsilon"], **vectors)


def _is_along_last_axis(match: Match) -> bool:
    shape = match.named["x"].shape
    if not shape.rank or not shape[-1]:
        return False
    means = [node for node in match.nodes if node.op is ops.mean]
    listed = [node.inputs[1].constant for node in means]
    return all(node.attrs["keep_dims"] for node in means) and all(
        axes is not None and axes.ravel().tolist() in ([-1], [shape.rank - 1]) for axes in listed
    )


@rewrite(ops.mul, *SHIFTS, stage="layer_norm", needs=[ops.mean])
def absorb_scale_or_offset(node: of.Node) -> Any:
    found = affine(node)
    norm = producer(found.x, fused.LayerNorm) if found else None
    if found is None or norm is None:
        return None
    scale, offset = norm.attrs["scale"], norm.attrs["offset"]
    with np.errstate(all="ignore"):
        if found.scale is None:
            offset = offset + found.shift
        else:
            scale, offset = scale * found.scale, offset * found.scale
    if not np.isfinite([scale, offset]).all():
        return None
    return fused.LayerNorm(*norm.inputs, **given_attrs(norm, scale=scale, offset=offset))
