"""All that the bridge uses of JAX that is private or experimental, or differs between releases.

Names are looked up on import, so a release that lacks one is refused before any op runs. A
`context` is what JAX passes to a rule that lowers a primitive.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np

from opforge.data.arrays import Array
from opforge.releases import is_at_least, private_hooks, require_release


def _since(release: str) -> bool:
    return is_at_least("jax", release)


with private_hooks("jax"):
    from jax._src.mesh import use_abstract_mesh
    from jax._src.sharding_impls import GSPMDSharding
    from jax.core import ShapedArray, Tracer, eval_context
    from jax.custom_derivatives import SymbolicZero
    from jax.experimental import io_callback
    from jax.experimental.custom_partitioning import (
        ArrayMapping,
        SdyShardingRule,
        custom_partitioning,
    )
    from jax.extend.core import Primitive
    from jax.interpreters.ad import (
        Zero,
        instantiate_zeros,
        is_undefined_primal,
        primitive_jvps,
        primitive_transposes,
    )
    from jax.interpreters.batching import primitive_batchers
    from jax.interpreters.mlir import emit_python_callback, lower_fun, register_lowering
    from jaxlib.xla_client import OpSharding

    enable_x64 = (jax if _since("0.8") else jax.experimental).enable_x64
    _ManualAxisType = jax.sharding.ManualAxisType if _since("0.10") else None
    _vary = functools.partial(jax.lax.pcast, to="varying") if _since("0.8.2") else jax.lax.pvary
    if _since("0.7.2"):
        _trace_apart = jax.make_user_context()
    else:
        from jax.experimental.xla_metadata import set_xla_metadata

        def _trace_apart(name: str) -> Any:
            return set_xla_metadata(opforge=name)


__all__ = [
    "ArrayMapping",
    "SdyShardingRule",
    "ShapedArray",
    "SymbolicZero",
    "Tracer",
    "Zero",
    "custom_partitioning",
    "enable_x64",
    "eval_context",
    "instantiate_zeros",
    "io_callback",
    "is_undefined_primal",
    "lower_fun",
    "primitive_batchers",
    "primitive_jvps",
    "primitive_transposes",
    "use_abstract_mesh",
]


def new_primitive(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    return primitive


def set_lowering(primitive: Any, lower: Callable[..., Any]) -> None:
    """As for JAX's own callbacks, each use is lowered anew."""
    register_lowering(primitive, lower, **({"cacheable": False} if _since("0.7") else {}))


def count_devices(context: Any) -> int:
    """How many share the program that is being lowered. Inside `shard_map`, 0."""
    return getattr(context.module_context.axis_context, "num_devices", 0)


@private_hooks("jax")
def platforms_of(context: Any) -> tuple[str, ...]:
    return tuple(context.module_context.platforms)


@private_hooks("jax")
def is_for_export(context: Any) -> bool:
    return bool(context.module_context.lowering_parameters.for_export)


def require_ordered_callbacks(context: Any, name: str) -> None:
    """Under Shardy, the default since 0.7, XLA failed on those that give results."""
    is_affected = not _since("0.10.2") and jax.config.jax_use_shardy_partitioner
    if is_affected and count_devices(context) > 1 and context.avals_out:
        require_release("jax", "0.10.2", f"{name}, which has state, in a jit over several devices")


def emit_callback(context: Any, operands: Sequence[Any], callback: Any) -> Any:
    """Unlike `pure_callback`, this hands over XLA's buffers as they are."""
    options = {"has_side_effect": False} | ({"returns_token": False} if _since("0.8.2") else {})
    types = context.avals_in, context.avals_out
    return emit_python_callback(context, callback, None, list(operands), *types, **options)[0]


@private_hooks("jax")
def reserve_callback(context: Any, callback: Callable[..., Any]) -> int:
    """Compiled code finds a callback by its place in a list, which this gives."""
    context.module_context.add_host_callback(lambda *arrays: tuple(callback(*arrays)))
    return len(context.module_context.host_callbacks) - 1


@private_hooks("jax")
def emit_reserved_callback(context: Any, operands: Sequence[Any], slot: int) -> Any:
    """In a module that XLA will merge into the one which has reserved the slot."""
    callbacks = context.module_context.host_callbacks
    callbacks[:] = [None] * slot
    results = emit_callback(context, operands, None)
    if f"index = {slot} :" not in str(results[0].owner):
        raise AttributeError("the index of a callback")
    return results


@private_hooks("jax")
def with_devices(context: Any) -> tuple[Any, Sequence[Any]]:
    """A context for `custom_partitioning`, which asks for devices but only counts them.

    JAX would tell the real ones only at the price of refusing programs with two meshes.
    """
    module = context.module_context
    devices = tuple(module.get_backend().devices()[: count_devices(context)])
    axes = dataclasses.replace(module.axis_context, device_assignment=devices, abstract_mesh=None)
    return context.replace(module_context=module.replace(axis_context=axes)), devices


@private_hooks("jax")
def tiles_of(tensor: Any) -> Array | None:
    """The numbers of the devices that hold each shard, with a last axis for its copies."""
    sharding = tensor.sharding and tensor.sharding._to_xla_hlo_sharding(tensor.ndim)
    if sharding is None or not sharding.is_tiled():
        return None
    counts = sharding.tile_assignment_dimensions()[: tensor.ndim]
    return np.reshape(sharding.tile_assignment_devices(), (*counts, -1))


@private_hooks("jax")
def tiled_sharding(devices: Sequence[Any], tiles: Array) -> Any:
    """The reverse of `tiles_of`."""
    sharding, copies = OpSharding(), tiles.shape[-1]
    if copies < tiles.size:
        sharding.type = OpSharding.Type.OTHER
        sharding.replicate_on_last_tile_dim = copies > 1
        sharding.tile_assignment_dimensions = tiles.shape if copies > 1 else tiles.shape[:-1]
        sharding.tile_assignment_devices = tiles.ravel().tolist()
    return GSPMDSharding(devices, sharding)


def entries_of(spec: Any) -> tuple[Any, ...]:
    """A spec that is marked `reduced` or `unreduced` may refuse to be indexed."""
    return tuple(getattr(spec, "partitions", spec))


def traced_apart(name: str) -> AbstractContextManager[Any]:
    """A block in which JAX reuses nothing that it traced outside."""
    return _trace_apart(name)  # type: ignore[no-any-return]


class ManualAxes(NamedTuple):
    """What a type inside `shard_map` says of the axes of the mesh."""

    varying: frozenset[Any]
    reduced: frozenset[Any] = frozenset()
    unreduced: frozenset[Any] = frozenset()


def manual_axes(type_: Any) -> ManualAxes:
    if _ManualAxisType:
        axes = type_.manual_axis_type
        return ManualAxes(axes.varying, axes.reduced, axes.unreduced)
    if not _since("0.7"):
        return ManualAxes(type_.vma)
    return ManualAxes(type_.vma, type_.sharding.spec.reduced, type_.sharding.spec.unreduced)


def varying_type(type_: Any, axes: frozenset[Any]) -> Any:
    if _ManualAxisType:
        return type_.update(manual_axis_type=_ManualAxisType(varying=axes))
    return type_.update(vma=axes)


def vary(value: Any, axis: Any) -> Any:
    return _vary(value, (axis,))


with private_hooks("jax"):  # or a type could lose its axes, and a gradient its sum over them
    manual_axes(varying_type(ShapedArray((), "float32"), frozenset()))
