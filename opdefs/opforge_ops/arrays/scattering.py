"""Ops that read or write the slices that tuples of indices name.

The last axis of `indices` holds the tuples. One of length `k` indexes the first `k` axes.
"""

from typing import Any

import opforge as of
from opforge_ops.library import REALS, declare, ops
from opforge_ops.shape_rules import Constant, not_negative, of_rank
from opforge_ops.sizes import as_int32, positions, shaped_like, sizes

_POLICY = "bad_indices_policy: {'', 'DEFAULT', 'ERROR', 'IGNORE'} = ''"
_POLICY_DOC = "A tuple that is out of range is an error, unless this is IGNORE."


def _slices_shape(whole: of.Shape, indices: of.Shape) -> of.Shape:
    if indices.rank == 0:
        raise ValueError("indices is a scalar, but its last axis must hold the tuples")
    if whole.rank == 0:
        raise ValueError("a scalar has no axis to index")
    depth = indices[-1]
    if depth is None or whole.rank is None:
        return of.Shape(None)
    if depth > whole.rank:
        raise ValueError(f"tuples of {depth} indices do not fit shape {whole}")
    return indices[:-1] + whole[depth:]


def _gathered(ctx: of.GradientContext, whole: Any, indices: Any) -> Any:
    tuples = indices if of.dtype_of(indices) == "int64" else as_int32(indices)
    return ops.gather_nd(whole, tuples, ctx.attrs["bad_indices_policy"])


def _summed(ctx: of.GradientContext, like: Any, indices: Any, slices: Any) -> Any:
    policy = ctx.attrs["bad_indices_policy"]
    if of.dtype_of(indices) == "int64":  # in int32, a stray index might come into range
        return ops.scatter_nd(indices, slices, ops.cast(sizes(like), "int64"), policy)
    return ops.scatter_nd(as_int32(indices), slices, sizes(like), policy)


GatherNd = (
    declare("GatherNd")
    .attr("Tparams: type")
    .attr("Tindices: {int16, int32, int64}")
    .attr(_POLICY, doc=_POLICY_DOC)
    .input("params: Tparams")
    .input("indices: Tindices")
    .output("output: Tparams")
    .shape_fn(_slices_shape)
    .saves("indices")
    .linear("params")
    .sample([[1, 2], [3, 4], [5, 6]], [[[2], [0]], [[2], [1]]])
    .sample([[1, 2], [3, 4]], [1, 0])
    .doc("""The slices of `params` that the tuples along the last axis of `indices` name.

    An index does not count from the end. A tuple that is ignored gives zeros.

    >>> of.ops.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    Tensor([3, 2], dtype=int32)
    """)
)


@GatherNd.gradient
def _gather_nd_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None]:
    params, indices = ctx.inputs
    return shaped_like(_summed(ctx, params, indices, dy), params), None


def _scattered_shape(tensor: of.Shape, indices: of.Shape, updates: of.Shape) -> of.Shape:
    slices = _slices_shape(tensor, indices)
    if not updates.is_compatible_with(slices):
        raise ValueError(
            f"updates has shape {updates}, but indices of shape {indices} "
            f"name slices of shape {slices} in shape {tensor}"
        )
    return tensor


def _scatter_nd_shape(
    indices: of.Shape, updates: of.Shape, shape: of.Shape, *, shape_value: Constant
) -> of.Shape:
    whole = of_rank(shape[0])
    if shape_value is not None:
        whole = of.Shape(not_negative("shape", shape_value))
    return _scattered_shape(whole, indices, updates)


ScatterNd = (
    declare("ScatterNd")
    .attr("T: type")
    .attr("Tindices: {int16, int32, int64}")
    .attr(_POLICY, doc=_POLICY_DOC)
    .input("indices: Tindices")
    .input("updates: T")
    .input("shape: Tindices[_]")
    .output("output: T")
    .shape_fn(_scatter_nd_shape)
    .saves("indices")
    .linear("updates")
    .sample([[2], [0], [2]], [[1, 2], [3, 4], [5, 6]], [3, 2])
    .sample([[[1, 0], [0, 1]]], [[1, 2]], [2, 2])
    .doc("""Zeros of the given `shape`, with `updates` added to the slices that `indices` name.

    >>> of.ops.scatter_nd([[2], [0], [2]], [1, 2, 3], [4])
    Tensor([2, 0, 4, 0], dtype=int32)
    """)
)


@ScatterNd.gradient
def _scatter_nd_gradient(ctx: of.GradientContext, dy: Any) -> tuple[None, Any, None]:
    indices, updates, _ = ctx.inputs
    return None, shaped_like(_gathered(ctx, dy, indices), updates), None


def _tensor_scatter(name: str, types: str, index_types: str) -> of.Op:
    return (
        declare(name)
        .attr(f"T: {types}")
        .attr(f"Tindices: {{{index_types}}}")
        .attr(_POLICY, doc=_POLICY_DOC)
        .input("tensor: T")
        .input("indices: Tindices")
        .input("updates: T")
        .output("output: T")
        .shape_fn(_scattered_shape)
        .sample([[1, 8], [9, 4], [5, 6]], [[2], [0], [2]], [[0, 7], [2, 3], [11, 10]])
        .sample([[1, 2], [3, 4]], [[[1, 0], [0, 1]]], [[5, 0]])
    )


TensorScatterUpdate = (
    _tensor_scatter("TensorScatterUpdate", "type", "int16, int32, int64, uint16")
    .saves("indices")
    .doc("""`tensor`, with `updates` in place of the slices that `indices` name.

    Of several updates to one slice, the last one stays.

    >>> of.ops.tensor_scatter_update([1, 2, 3], [[2], [0]], [7, 8])
    Tensor([8, 2, 7], dtype=int32)
    """)
)


@TensorScatterUpdate.gradient
def _update_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, Any]:
    """Scattering their positions shows which of the updates stay."""
    tensor, indices, updates = ctx.inputs
    own, policy = positions(sizes(updates)), ctx.attrs["bad_indices_policy"]
    origins = ops.tensor_scatter_update(ops.fill(sizes(tensor), -1), indices, own, policy)
    stays = ops.equal(_gathered(ctx, origins, indices), own)
    d_tensor = ops.select_v2(ops.less(origins, 0), dy, 0)
    d_updates = ops.select_v2(stays, _gathered(ctx, dy, indices), 0)
    return shaped_like(d_tensor, tensor), None, shaped_like(d_updates, updates)


TensorScatterMax = (
    _tensor_scatter("TensorScatterMax", f"{{{REALS}, bool}}", "int32, int64")
    .saves("tensor", "indices", "updates", "output")
    .doc("""`tensor`, where each slice that `indices` name is raised to the greatest of its updates.

    >>> of.ops.tensor_scatter_max([5, 5, 5], [[2], [0], [2]], [7, 1, 6])
    Tensor([5, 5, 7], dtype=int32)
    """)
)

TensorScatterMin = (
    _tensor_scatter("TensorScatterMin", f"{{{REALS}, bool}}", "int32, int64")
    .saves("tensor", "indices", "updates", "output")
    .doc("""`tensor`, where each slice that `indices` name is lowered to the least of its updates.

    >>> of.ops.tensor_scatter_min([5, 5, 5], [[2], [0], [2]], [7, 1, 6])
    Tensor([1, 5, 5], dtype=int32)
    """)
)


@TensorScatterMax.gradient
@TensorScatterMin.gradient
def _extreme_gradient(ctx: of.GradientContext, dy: Any) -> tuple[Any, None, Any]:
    """Those that tie for an element share its gradient."""
    (tensor, indices, updates), (output,) = ctx.inputs, ctx.outputs
    dtype = of.dtype_of(dy)
    kept = ops.cast(ops.equal(tensor, output), dtype)
    won = ops.cast(ops.equal(updates, _gathered(ctx, output, indices)), dtype)
    share = ops.real_div(dy, ops.add_v2(kept, _summed(ctx, tensor, indices, won)))
    d_updates = ops.mul(won, _gathered(ctx, share, indices))
    return shaped_like(ops.mul(kept, share), tensor), None, shaped_like(d_updates, updates)
