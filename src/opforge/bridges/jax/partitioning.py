"""Has XLA call a kernel on each device's shard, wherever its compiler puts the shards."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from attrs import frozen
from jax.sharding import AbstractMesh, Mesh

from opforge.bridges.jax import private
from opforge.bridges.sharding import Split
from opforge.data.arrays import Array

_AXIS = "devices"


@frozen(eq=False)
class _Grid:
    """The devices' numbers, with an axis for each split, and a last for those that do the same."""

    devices: Array

    @staticmethod
    def of(splits: Sequence[Split], inputs: Sequence[Any], count: int) -> _Grid:
        """Each split follows the first input whose shards go with those already chosen."""
        places: list[Array] = []
        for split in splits:
            pairs = zip(inputs, split.inputs, strict=True)
            offers = (_places(x, axis, count) for x, axis in pairs if axis is not None)
            fitting = (offer for offer in offers if offer.any() and _is_even([*places, offer]))
            places.append(next(fitting, np.zeros(count, int)))
        return _Grid(np.lexsort(places[::-1]).reshape(*_counts(places), -1))

    def tiles(self, axes: Sequence[int | None], rank: int) -> Array:
        """The devices that hold each shard of a tensor in which the splits have these axes."""
        splits = {axis: split for split, axis in enumerate(axes) if axis is not None}
        counts = [self.devices.shape[splits[axis]] if axis in splits else 1 for axis in range(rank)]
        order = [splits[axis] for axis in sorted(splits)]
        return np.moveaxis(self.devices, order, range(len(order))).reshape(*counts, -1)

    def terms(self, axes: Sequence[int | None]) -> Array:
        """In each row, the devices whose results add up to one shard of such a tensor."""
        summed = [split for split, axis in enumerate(axes) if axis is None]
        count = math.prod(self.devices.shape[split] for split in summed)
        return np.moveaxis(self.devices, summed, range(-len(summed), 0)).reshape(-1, count)


def _places(x: Any, axis: int, count: int) -> Array:
    """Which shard along this axis each device has."""
    places, tiles = np.zeros(count, int), private.tiles_of(x)
    # XLA pads shards that would differ in size, and a kernel would take the padding for data.
    if tiles is not None and x.shape[axis] % tiles.shape[axis] == 0:
        places[tiles] = np.indices(tiles.shape)[axis]
    return places


def _counts(places: Sequence[Array]) -> list[int]:
    return [int(place.max()) + 1 for place in places]


def _is_even(places: Sequence[Array]) -> bool:
    """Whether every combination of shards is on the same number of devices."""
    counts = _counts(places)
    cells = np.ravel_multi_index(tuple(places), counts)
    return len(set(np.bincount(cells, minlength=math.prod(counts)))) == 1


@frozen
class _Partitioner:
    """What XLA asks while it compiles. It passes shapes with their shardings so far."""

    splits: Sequence[Split]
    devices: Sequence[Any]
    run: Callable[..., list[Any]]

    def partition(self, _: Any, inputs: Any, outputs: Any) -> tuple[Any, ...]:
        grid = _Grid.of(self.splits, inputs, len(self.devices))

        def on_shards(*shards: Any) -> list[Any]:
            with private.use_abstract_mesh(AbstractMesh((), ())):  # not the caller's mesh
                pairs = zip(self.run(*shards), self.output_axes, strict=True)
                return [_total(y, grid.terms(axes)) for y, axes in pairs]

        given = tuple(self._shardings(grid, inputs, self.input_axes))
        found = self._shardings(grid, outputs, self.output_axes)
        return Mesh(self.devices, (_AXIS,)), on_shards, found, given

    def infer(self, _: Any, inputs: Any, outputs: Any) -> list[Any]:
        grid = _Grid.of(self.splits, inputs, len(self.devices))
        return self._shardings(grid, outputs, self.output_axes)

    def rule(self, _: Any, inputs: Any, outputs: Any) -> Any:
        """For Shardy, which carries a sharding between the axes that have the same name."""

        def names(prefix: str, types: Any, rows: Any) -> tuple[Any, ...]:
            return tuple(
                private.ArrayMapping(*_axis_names(f"{prefix}{position}", type_.rank, axes))
                for position, (type_, axes) in enumerate(zip(types, rows, strict=True))
            )

        given, found = names("x", inputs, self.input_axes), names("y", outputs, self.output_axes)
        return private.SdyShardingRule(given, found)

    @property
    def input_axes(self) -> list[tuple[int | None, ...]]:
        """For each input, the axis of each split."""
        return list(zip(*(split.inputs for split in self.splits), strict=True))

    @property
    def output_axes(self) -> list[tuple[int | None, ...]]:
        return list(zip(*(split.outputs for split in self.splits), strict=True))

    def _shardings(self, grid: _Grid, tensors: Any, rows: Any) -> list[Any]:
        tiles = (grid.tiles(axes, x.ndim) for x, axes in zip(tensors, rows, strict=True))
        return [private.tiled_sharding(self.devices, x) for x in tiles]


def _axis_names(tensor: str, rank: int, axes: Sequence[int | None]) -> list[str]:
    return [f"split{axes.index(i)}" if i in axes else f"{tensor}_{i}" for i in range(rank)]


def _total(term: Any, groups: Array) -> Any:
    if groups.shape[1] == 1 or not jax.numpy.issubdtype(term.dtype, np.inexact):
        return term  # the gradient of an int or a bool is zero on every device
    return jax.lax.psum(term, _AXIS, axis_index_groups=groups.tolist())


def can_partition(context: Any) -> bool:
    """On a TPU, a callback is tied to its shapes before XLA has chosen them."""
    is_on_tpu = "tpu" in context.module_context.platforms
    return private.count_devices(context) > 1 and not is_on_tpu


def lower_partitioned(
    context: Any,
    operands: Sequence[Any],
    splits: Sequence[Split],
    callback: Callable[..., Any],
    result_types: Callable[[Sequence[Any]], list[Any]],
) -> Any:
    # XLA compiles the code for a shard later and apart, and would drop a callback made there.
    slot = private.reserve_callback(context, callback)
    run = functools.partial(_shard_p.bind, slot=slot, result_types=result_types)
    return lower_on_shards(context, operands, splits, run)


def lower_on_shards(
    context: Any, operands: Sequence[Any], splits: Sequence[Split], run: Callable[..., list[Any]]
) -> Any:
    context, devices = private.with_devices(context)
    partitioner = _Partitioner(splits, devices, run)
    function = private.custom_partitioning(lambda *inputs: run(*inputs))
    function.def_partition(
        partitioner.partition,
        partitioner.infer,
        decode_shardings=False,  # there may be no mesh to name them by
        sharding_rule=partitioner.rule,
    )
    return private.lower_fun(function)(context, *operands)


_shard_p = private.new_primitive("opforge_shard")


@_shard_p.def_abstract_eval
def _shard_types(*shards: Any, slot: int, result_types: Any) -> Any:
    return result_types(shards)


def _lower_shard(context: Any, *shards: Any, slot: int, result_types: Any) -> Any:
    return private.emit_reserved_callback(context, shards, slot)


private.set_lowering(_shard_p, _lower_shard)
