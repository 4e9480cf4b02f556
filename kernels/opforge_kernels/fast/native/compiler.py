"""Compiles a loop with numba, to an object file that needs neither numba nor Python."""

from collections.abc import Callable
from typing import Any, get_args

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from opforge.native import pruning, target

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_FROM_THE_SYSTEM = ("sched_yield", "SwitchToThread")

inline: Callable[[Any], Any] = register_jitable(forceinline=True, **_OPTIONS)
subroutine: Callable[[Any], Any] = register_jitable(**_OPTIONS)
"""These let loops call a function. A large one compiles sooner as a subroutine."""


def machine_code(loop: Callable[..., None], symbol: str) -> bytes:
    """The C function `void symbol(void *job, int64_t task, int64_t thread)`."""
    return bytes(target.machine().emit_object(_llvm_module(loop, symbol)))


def _llvm_module(loop: Any, symbol: str) -> Any:
    read, run = _reader(loop.__annotations__["job"]), numba.njit(loop, inline="always", **_OPTIONS)

    @numba.cfunc(types.void(types.CPointer(types.int64), types.int64, types.int64), **_OPTIONS)
    def entry(words: Any, task: int, thread: int) -> None:
        run(read(words), task, thread)

    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = symbol
    for name in pruning.prune(module, [symbol]):
        if not name.startswith(_FROM_THE_SYSTEM):
            raise RuntimeError(f"{loop.__name__} needs {name}, but must stand alone")
    return module


def _numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return types.int64 if kind is int else types.float32
    if arguments := get_args(kind):
        return types.CPointer(getattr(types, arguments[1]))
    fields = [_numba_type(field) for field in kind.__annotations__.values()]
    return types.BaseTuple.from_types(fields, kind)


def _data_of(builder: Any, array: Any, pointer: Any) -> Any:
    """What NumPy's `PyArray_DATA` gives for the array at an address, or null for address 0."""
    data = cgutils.alloca_once_value(builder, pointer(None))
    with builder.if_then(cgutils.is_true(builder, array)):
        field = builder.add(array, array.type(object.__basicsize__))
        builder.store(builder.load(builder.inttoptr(field, pointer.as_pointer())), data)
    return builder.load(data)


def _reader(job: type) -> Any:
    """A function that reads a job from the words that a `Launch` makes of it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words: list[Any] = []

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(field) for field in kind])
            word = builder.load(builder.gep(arguments[0], [ir.IntType(64)(len(words))]))
            words.append(word)
            if kind == types.float32:
                return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), ir.FloatType())
            if kind == types.int64:
                return word
            return _data_of(builder, word, context.get_value_type(kind))

        return read(signature.return_type)

    return intrinsic(lambda _, words: (_numba_type(job)(words), generate))
