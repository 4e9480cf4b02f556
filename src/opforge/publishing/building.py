"""Builds the shared library with which a runtime runs compiled kernels, and needs no Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opforge.core.op import Op
from opforge.dispatch import describing
from opforge.dispatch.kernel import Kernel
from opforge.errors import CompileError, require
from opforge.native import linking
from opforge.native.descriptor import Described
from opforge.support.messages import brief, listing


class Runtime(NamedTuple):
    link: Callable[[Mapping[Op, Described]], bytes]
    holds_derived_ops: bool = False
    """Whether its files have nodes such as `X>Gradient`, which the library should then serve."""


def _for_onnxruntime(ops: Mapping[Op, Described]) -> bytes:
    return linking.library(list(ops.values()), "onnxruntime.cc")


def _for_torch(ops: Mapping[Op, Described]) -> bytes:
    require("torch", "torch")
    from opforge.bridges.torch import native

    return native.built(ops)


def _for_tensorflow(ops: Mapping[Op, Described]) -> bytes:
    return linking.for_tensorflow(list(ops.values()))


RUNTIMES = {
    "torch": Runtime(_for_torch),
    "onnxruntime": Runtime(_for_onnxruntime, holds_derived_ops=True),
    "tensorflow": Runtime(_for_tensorflow, holds_derived_ops=True),
}


class Library(NamedTuple):
    content: bytes
    names: list[str]
    notes: list[str]
    """What runs in Python, but not with this library."""


def build(ops: Sequence[Op], runtime: Runtime) -> Library:
    """Of the ops that have a compiled kernel. Each of those must be fit to run without Python."""
    chosen = [op for op in ops if _compiled(op)]
    if not chosen:
        raise CompileError(f"no op has a compiled kernel: {listing(op.name for op in ops)}")
    counts = Counter(op.name for op in chosen)
    faults = {
        op.name: "two ops have this name" if counts[op.name] > 1 else _fault(op) for op in chosen
    }
    if lines := [f"{name} cannot be built: {fault}" for name, fault in faults.items() if fault]:
        raise CompileError("\n".join(lines))
    if runtime.holds_derived_ops:
        chosen += [derived for op in chosen for derived in _derived(op)]
    every = {op: describing.described(op.op_def, op.kernel_table, op.name) for op in chosen}
    held = {op: described for op, described in every.items() if described.instances}
    notes = [f"{x.name} has no compiled kernel" for x in (*ops, *chosen) if x not in held]
    notes += [note for op in held for note in _notes(op)]
    return Library(runtime.link(held), [op.name for op in held], notes)


def _compiled(op: Op) -> list[Kernel]:
    return [kernel for kernel in op.kernel_table.compiled_kernels if not kernel.options.label]


def _derived(op: Op) -> Iterator[Op]:
    return filter(None, (op.derivative.kernel_op, op.derivative.jvp_op))


def _fault(op: Op) -> str:
    kernel = _compiled(op)[0]
    if fault := describing.obstacle(op.binder, kernel):
        return fault
    if describing.described(op.op_def, op.kernel_table, op.name).instances:
        return ""
    return kernel.implementation.code.obstacle(()) or "compiled code has none of its dtypes"


def _notes(op: Op) -> Iterator[str]:
    if gaps := describing.gaps(op.op_def, op.kernel_table):
        yield f"{op.name} has no compiled kernel for {listing(gaps)}"
    for label in dict.fromkeys(x.options.label for x in op.kernels if x.options.label):
        yield f"{op.name}'s kernels with the label {brief(label)} are left out"
