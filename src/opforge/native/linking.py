"""Makes a shared library of ops for one runtime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from opforge.native import descriptor, toolchain
from opforge.native.code import Entry
from opforge.native.descriptor import Described
from opforge.native.isolation import isolated

# Most of the time that a descriptor takes to compile would go into cleaning up after exceptions.
_DATA_FLAGS = ("-O0", "-fno-exceptions", "-funwind-tables")


def library(
    ops: Sequence[Described],
    adapter: str,
    extra: str = "",
    stubs: Sequence[bytes] = (),
) -> bytes:
    """`adapter` names a file in `runtime`. It and the checks are compiled once for all ops.

    `extra` is the source of any further data that the adapter needs.
    """
    entries = [instance.entry for op in ops for instance in op.instances]
    with ThreadPoolExecutor() as pool:
        parts = [pool.submit(runtime_object, name) for name in ("op.cc", adapter)]
        parts += [pool.submit(toolchain.object_file, descriptor.source(ops) + extra, _DATA_FLAGS)]
        objects = [*kernel_objects(entries), *(part.result() for part in parts), *stubs]
    flags = [flag for x in {e.code.unit: e for e in entries}.values() for flag in x.code.link_flags]
    # Bound to its own definitions, whatever another library in the process has.
    return toolchain.library(objects, [*flags, "-Wl,-Bsymbolic"])


def for_tensorflow(ops: Sequence[Described]) -> bytes:
    return library(ops, "tensorflow.cc", stubs=[stub("libtensorflow_framework.so.2", "TF_Message")])


def stub(soname: str, function: str) -> bytes:
    """Linking with it makes a library depend on a runtime that need not be installed.

    It has one of the functions that the adapter calls, or the linker might drop the dependency.
    """
    source = f'extern "C" __attribute__((visibility("default"))) void {function}() {{}}\n'
    return toolchain.library([toolchain.object_file(source)], [f"-Wl,-soname,{soname}"])


def runtime_object(name: str) -> bytes:
    return toolchain.object_file(f'#include "{name}"\n', ["-O2"])


def kernel_objects(entries: Iterable[Entry]) -> list[bytes]:
    """A C++ file is compiled once, since what it defines must not be defined twice."""
    units: defaultdict[Hashable, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        units[entry.code.unit][entry.symbol] = entry
    return [isolated(_compile(*x.values()), x, f"unit{i}") for i, x in enumerate(units.values())]


def _compile(first: Entry, *rest: Entry) -> bytes:
    return first.code.compile([first, *rest]) if rest else first.object_file
