"""Kernels that read or write the slices that tuples of indices name."""

import math
from collections.abc import Sequence

import numpy as np

from opforge_kernels.numpy.arrays.filling import zeros
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops.arrays import scattering


@scattering.GatherNd.kernel(priority=BASELINE)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str) -> Array:
    depth = indices.shape[-1]
    offsets, is_inside = _offsets(indices, params.shape, bad_indices_policy)
    slices = _as_rows(params, depth).take(offsets, 0)
    if len(offsets) < len(is_inside):
        found, slices = slices, zeros((len(is_inside), slices.shape[1]), params)
        slices[is_inside] = found
    return slices.reshape(indices.shape[:-1] + params.shape[depth:])


@scattering.ScatterNd.kernel(priority=BASELINE)
@quiet
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    return _scatter(zeros(shape.tolist(), updates), indices, updates, bad_indices_policy, np.add)


@scattering.TensorScatterUpdate.kernel(priority=BASELINE)
def update(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    return _scatter(tensor.copy(), indices, updates, bad_indices_policy, None)


@scattering.TensorScatterMax.kernel(priority=BASELINE)
@quiet
def greatest(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    return _scatter(tensor.copy(), indices, updates, bad_indices_policy, np.maximum)


@scattering.TensorScatterMin.kernel(priority=BASELINE)
@quiet
def least(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
    return _scatter(tensor.copy(), indices, updates, bad_indices_policy, np.minimum)


def combine_rows(ufunc: np.ufunc, rows: Array, offsets: Array, updates: Array) -> None:
    """`ufunc.at` for dense rows. That is fast only on flat arrays."""
    width = math.prod(rows.shape[1:])
    places = offsets.reshape(-1, 1) * width + np.arange(width)
    ufunc.at(rows.reshape(-1), places.ravel(), updates.ravel())


def _scatter(
    whole: Array, indices: Array, updates: Array, policy: str, ufunc: np.ufunc | None
) -> Array:
    offsets, is_inside = _offsets(indices, whole.shape, policy)
    rows, slices = _as_rows(whole, indices.shape[-1]), _as_rows(updates, indices.ndim - 1)
    if len(offsets) < len(is_inside):
        slices = slices[is_inside]
    if ufunc is None:
        rows[offsets] = slices
    else:
        combine_rows(ufunc, rows, offsets, slices)
    return whole


def _as_rows(x: Array, depth: int) -> Array:
    """A matrix, with a row for each position on the first `depth` axes."""
    return x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))


def _offsets(indices: Array, shape: Sequence[int], policy: str) -> tuple[Array, Array]:
    """The rows that the tuples in range name, and for each tuple whether it is in range."""
    tuples = _as_rows(indices, indices.ndim - 1)
    offsets, is_inside = np.zeros(len(tuples), np.intp), np.ones(len(tuples), bool)
    for column, size in zip(tuples.T, shape, strict=False):
        is_inside &= (column >= 0) & (column < size)
        offsets = offsets * size + column
    if is_inside.all():
        return offsets, is_inside
    if policy != "IGNORE":
        raise IndexError(f"index {tuples[is_inside.argmin()].tolist()} is outside shape {[*shape]}")
    return offsets[is_inside], is_inside
