"""Has numba compile a loop, and makes an object file of it. It needs numba."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from opforge.errors import CompileError
from opforge.native import pruning, target
from opforge.native.code import Entry
from opforge.native.numba import entries, private, ranks
from opforge.native.numba.entries import Case
from opforge.native.numba.parameters import Parameters
from opforge.support.messages import listing

_RUNTIME = Path(__file__).with_name("runtime.ll")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOST_LINES = 60
_USES = {
    (pruning.ADDRESS,): "an address in this process, such as that of a global array over 1 MB",
    ("Py", "_Py", "numba_gil_"): "Python itself, as print() does",
    ("NRT_", "numba_dict_", "numba_list_"): "numba's runtime, as a set or a dict does",
}


class Product(NamedTuple):
    code: bytes
    needs: str
    """What it uses of this process, beyond the C library. Nothing, if it stands alone."""


def object_file(loop: Any, named: Mapping[str, Entry], is_portable: bool) -> Product:
    """With each entry under its key."""
    source = ir.Module()
    called = [
        function
        for symbol, entry in named.items()
        for function in entries.define(source, symbol, entry.signature, _cases(loop, entry))
    ]
    module = llvm.parse_assembly(str(source))
    for function in {id(x): x for x in called}.values():
        function.link_into(module)
    private.give_exceptions_text(module)
    pruning.prune(module, named)

    alone = module.clone()
    alone.link_in(llvm.parse_assembly(_RUNTIME.read_text()))
    needs = [name for name in pruning.prune(alone, named) if not _is_in_libc(name)]
    machine = target.portable_machine() if is_portable else target.machine()
    if not needs:
        return Product(bytes(machine.emit_object(alone)), "")
    # Memory from one runtime must not be freed by the other, so this has numba's alone.
    return Product(b"" if is_portable else bytes(machine.emit_object(module)), _described(needs))


def _cases(loop: Any, entry: Entry) -> list[Case]:
    tensors, given = entry.signature.tensors, entry.ranks
    wanted = [tuple(given[x.word] for x in tensors)] if given else ranks.likely(entry.signature)
    cases, failures = [], []
    for choice in wanted:
        parameters = Parameters(loop.py_func, entry, choice)
        try:
            cases.append(Case(parameters, _compiled(loop, parameters)))
        except CompileError as error:
            failures.append(error)
    if not cases:
        raise failures[len(failures) // 2]  # the lowest ranks are the least likely to be meant
    return cases


def _compiled(loop: Any, parameters: Parameters) -> private.Function:
    try:
        function = private.Function(loop, parameters.types)
    except Exception as error:  # numba's have no common base
        lines = _COLOUR.sub("", str(error)).strip().splitlines()
        if len(lines) > _MOST_LINES:  # the last have the user's own line
            lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["..."]
        problem = "\n".join(["numba failed:", *lines])
    else:
        if function.returns_nothing:
            return function
        problem = "It returns a value, but must write to its outputs and return nothing."
    raise CompileError(f"{problem}\nThe declaration expects\n    {parameters}")


def _is_in_libc(name: str) -> bool:
    return hasattr(_libm(), name)


@functools.cache
def _libm() -> Any:
    """A search in it goes on to the C library. Where it has another name, nothing stands alone."""
    try:
        return ctypes.CDLL("libm.so.6")
    except OSError:
        return None


def _described(needs: Sequence[str]) -> str:
    uses = [text for prefixes, text in _USES.items() if any(x.startswith(prefixes) for x in needs)]
    known = tuple(prefix for prefixes in _USES for prefix in prefixes)
    if others := [name for name in needs if not name.startswith(known)]:
        uses.append(f"code outside the C library ({listing(others)})")
    return ", and ".join(uses)
