"""What rewrites ask about a node's operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import opforge as of
from opforge_ops.library import ops

ADD = ops.add_v2, ops.add
SHIFTS = *ADD, ops.sub, ops.bias_add
SCALES = ops.mul, ops.real_div
CONVOLUTIONS = ops.conv2d, ops.depthwise_conv2d_native
MAT_MULS = ops.mat_mul, ops.batch_mat_mul, ops.batch_mat_mul_v2
LINEAR = *CONVOLUTIONS, *MAT_MULS


class Affine(NamedTuple):
    """`x * scale + shift`, with a vector along the last axis for each, or None."""

    x: of.Value
    scale: Any = None
    shift: Any = None


def is_fusable(value: of.Value) -> bool:
    """Whether the fused ops have its dtype."""
    return value.dtype.name in ("float32", "float64")


def are_alike(a: of.Value, b: of.Value) -> bool:
    """Whether neither is known, or likely, to be broadcast against the other."""
    ours, theirs = a.shape.dims, b.shape.dims
    if ours is None or theirs is None:
        return ours == theirs
    return len(ours) == len(theirs) and all(
        (m == 1) == (n == 1) for m, n in zip(ours, theirs, strict=True)
    )


def number(node: of.Node, position: int) -> float | None:
    """An input of an elementwise op, if it is one constant number that adds no axes."""
    array = node.inputs[position].constant
    if array is None or array.size != 1:
        return None
    others = [x.shape.rank or 0 for i, x in enumerate(node.inputs) if i != position]
    return float(array.item()) if array.ndim <= max(others, default=0) else None


def affine(node: of.Node) -> Affine | None:
    """A node of SHIFTS or SCALES, if one operand is a finite constant along the last axis."""
    x, other = node.inputs
    if x.constant is not None and node.op in (*ADD, ops.mul):
        x, other = other, x
    vector = _along_channels(other.constant, x)
    if vector is None or node.attrs.get("data_format") == "NCHW":
        return None
    if node.op is ops.real_div:
        with np.errstate(all="ignore"):
            vector = 1 / vector
    if not np.isfinite(vector).all():
        return None
    vector = np.broadcast_to(-vector if node.op is ops.sub else vector, x.shape[-1] or 0)
    return Affine(x, scale=vector) if node.op in SCALES else Affine(x, shift=vector)


def _along_channels(array: Any, x: of.Value) -> Any:
    if array is None or not is_fusable(x) or not x.shape.rank or x.shape[-1] is None:
        return None
    fits = array.ndim <= x.shape.rank and array.shape[-1:] in ((), (1,), (x.shape[-1],))
    return array.ravel() if fits and set(array.shape[:-1]) <= {1} else None


def no_shift(channels: int, dtype: Any) -> Any:
    """Adding -0.0 changes no number, whereas 0.0 would change -0.0."""
    return np.full(channels, -0.0, dtype)


def given_attrs(node: of.Node, **changes: Any) -> dict[str, Any]:
    """The attrs to call a node's op with again. Those that its inputs decide are left out."""
    types = {arg.type_attr for arg in node.op.op_def.inputs}
    lengths = {arg.number_attr for arg in node.op.op_def.inputs}
    return {k: v for k, v in node.attrs.items() if k not in types | lengths} | changes


def call_on(node: of.Node, inputs: Sequence[Any], **changes: Any) -> list[Any]:
    """The outputs of a node like this one, with other inputs."""
    rest, args = iter(inputs), []
    for arg in node.op.op_def.inputs:
        if isinstance(types := node.attrs.get(arg.type_attr or ""), tuple):
            args.append([next(rest) for _ in types])
        elif arg.number_attr:
            args.append([next(rest) for _ in range(node.attrs[arg.number_attr])])
        else:
            args.append(next(rest))
    result = node.op(*args, **given_attrs(node, **changes))
    return list(result) if isinstance(result, list | tuple) else [result]
