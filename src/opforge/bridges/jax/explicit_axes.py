"""On a mesh with explicit axes, a value's type says how it is sharded along them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from opforge.bridges.jax import private
from opforge.bridges.routes import Route
from opforge.bridges.sharding import Split, alignments_of
from opforge.core.call import BoundCall
from opforge.releases import require_release


def mesh_of(types: Iterable[Any]) -> Any:
    """The mesh that a call on values of these types is on. It may be empty."""
    meshes = (x.sharding.mesh for x in types)
    current = jax.sharding.get_abstract_mesh()
    return next((mesh for mesh in meshes if not mesh.empty), current) if current.empty else current


def is_explicit(mesh: Any) -> bool:
    if mesh.empty or AxisType.Explicit not in mesh.axis_types:
        return False
    require_release("jax", "0.7.2", "an op on a mesh with explicit axes")
    return True


def call_shardings(call: BoundCall, inputs: Sequence[Any], mesh: Any) -> list[Any]:
    splits = alignments_of(call, [x.shape for x in inputs])
    return result_shardings(splits, inputs, len(call.binding.output_types), mesh)


def result_shardings(
    splits: Sequence[Split], inputs: Sequence[Any], count: int, mesh: Any
) -> list[Any]:
    """The axis of a split is sharded as in the first input that shards it, and no other axis is.

    The inputs are types or arrays.
    """
    specs = [x.sharding.spec if _is_on(x.sharding, mesh) else () for x in inputs]
    found: list[dict[int, Any]] = [{} for _ in range(count)]
    taken: set[Any] = set()
    for split in splits:
        offers = filter(None, map(_mesh_axes, specs, split.inputs))
        names = next((names for names in offers if taken.isdisjoint(names)), ())
        taken.update(names)
        for entries, axis in zip(found, split.outputs, strict=True):
            if names and axis is not None:
                entries[axis] = names
    rows = (map(entries.get, range(max(entries, default=-1) + 1)) for entries in found)
    return [NamedSharding(mesh, PartitionSpec(*row)) for row in rows]


def _is_on(sharding: Any, mesh: Any) -> bool:
    return isinstance(sharding, NamedSharding) and sharding.mesh.shape_tuple == mesh.shape_tuple


def _mesh_axes(spec: Any, axis: int | None) -> tuple[Any, ...]:
    entries = private.entries_of(spec)
    entry = None if axis is None or axis >= len(entries) else entries[axis]
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def sharding_of(type_: Any, change: int = 0) -> Any:
    """That of the type, or of its outline. A `change` is as for `outlined`."""
    entries = private.entries_of(type_.sharding.spec)
    return NamedSharding(type_.sharding.mesh, PartitionSpec(*entries[: -1 if change < 0 else None]))


def automatically(
    function: Callable[..., list[Any]],
    values: Sequence[Any],
    shardings: Callable[[Any], Iterable[Any]],
) -> list[Any]:
    """`function(*values)`, with XLA left to shard all but the results: `shardings(mesh)`.

    So a kernel or a rule never meets a step at which JAX would ask it for a sharding. On a mesh
    with no explicit axes, this is a plain call.
    """
    mesh = mesh_of(map(jax.typeof, jax.tree.leaves(values)))
    if not is_explicit(mesh):
        return function(*values)
    wanted = [NamedSharding(mesh, sharding.spec) for sharding in shardings(mesh)]
    with private.use_abstract_mesh(mesh):
        wrapped = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=wanted)
        return wrapped(*values)  # type: ignore[no-any-return]


def run_automatically(
    run: Callable[[Route, Sequence[Any]], list[Any]], route: Route, inputs: Sequence[Any]
) -> list[Any]:
    """`run(route, inputs)`, with results that are sharded alike whichever kernel gives them."""

    def shardings(mesh: Any) -> list[Any]:
        return call_shardings(route.call, list(map(jax.typeof, inputs)), mesh)

    if not any(map(_may_be_on_a_mesh, inputs)):  # types would add a tenth to a small eager call
        return run(route, inputs)
    return automatically(lambda *x: run(route, x), inputs, shardings)


def _may_be_on_a_mesh(x: Any) -> bool:
    return isinstance(x, private.Tracer) or type(getattr(x, "sharding", None)) is NamedSharding
