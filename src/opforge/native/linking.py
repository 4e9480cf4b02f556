"""Makes a shared library of ops for one runtime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from opforge.native import descriptor, toolchain
from opforge.native.code import Entry
from opforge.native.descriptor import Described


def library(ops: Sequence[Described], adapter: str, link_flags: Sequence[str] = ()) -> bytes:
    """`adapter` names a file in `runtime`. It and the checks are compiled once for all ops."""
    entries = [instance.entry for op in ops for instance in op.instances]
    objects = [
        *kernel_objects(entries),
        toolchain.object_file(descriptor.source(ops), ["-O0"]),
        *map(runtime_object, ("op.cc", adapter)),
    ]
    flags = [flag for x in {e.code.unit: e for e in entries}.values() for flag in x.code.link_flags]
    return toolchain.library(objects, [*flags, *link_flags])


def runtime_object(name: str) -> bytes:
    return toolchain.object_file(f'#include "{name}"\n', ["-O2"])


def kernel_objects(entries: Iterable[Entry]) -> list[bytes]:
    """A C++ file is compiled once, since what it defines must not be defined twice."""
    units: defaultdict[Hashable, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        units[entry.code.unit][entry.symbol] = entry
    groups = [list(unit.values()) for unit in units.values()]
    return [x[0].object_file if len(x) == 1 else x[0].code.compile(x) for x in groups]
