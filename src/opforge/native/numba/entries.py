"""Writes the `opforge_entry` that gets from the words of a call to a loop. It needs numba."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from opforge.native.numba import private, ranks
from opforge.native.numba.parameters import BYTES, Parameters
from opforge.native.signature import Signature

_BYTE, _INT, _LONG = (ir.IntType(bits) for bits in (8, 32, 64))
_TEXT = _BYTE.as_pointer()
_VIEW = ir.LiteralStructType([_TEXT, _INT, _LONG.as_pointer()])
_ENTRY = ir.FunctionType(_TEXT, [_LONG.as_pointer(), _TEXT])
_DATA, _RANK, _SHAPE = range(3)


class Case(NamedTuple):
    parameters: Parameters
    function: private.Function


def define(
    module: ir.Module, symbol: str, signature: Signature, cases: Sequence[Case]
) -> list[private.Function]:
    """It runs the case whose ranks the call has. This gives the functions that it calls."""
    writer = _Writer(ir.Function(module, _ENTRY, symbol))
    for tensor in signature.cleared:
        dtype = signature.dtype_of(tensor.arg, cases[0].parameters.dtypes)
        writer.clear(tensor.word, dtype.numpy.itemsize)
    for case in cases:
        writer.try_case(case)
    writer.fail(_refusal(signature, cases))
    return writer.called


def _refusal(signature: Signature, cases: Sequence[Case]) -> str:
    names = ", ".join(x.arg.name for x in signature.tensors)
    rows = [["absent" if x is None else str(x) for x in case.parameters.ranks] for case in cases]
    allowed = " or ".join(f"({', '.join(row)})" for row in rows)
    return (
        f"the loop is not compiled for these ranks. Those of {names} must be {allowed}. "
        f"Where ranks are not known beforehand, at most {ranks.MOST_CASES} cases are tried, "
        f"with up to {ranks.MOST_AXES} axes for each '...'"
    )


class _Writer:
    def __init__(self, function: ir.Function) -> None:
        self._builder, self._words = ir.IRBuilder(function.append_basic_block()), function.args[0]
        self.called: list[private.Function] = []

    def clear(self, word: int, itemsize: int) -> None:
        builder, view = self._builder, self._view(word)
        with builder.if_then(self._is_present(view)):
            size = private.variable(builder, _LONG(itemsize))
            shape = self._field(view, _SHAPE)
            with private.counting(builder, self._field(view, _RANK)) as axis:
                extent = builder.load(builder.gep(shape, [axis.index]))
                builder.store(builder.mul(builder.load(size), extent), size)
            private.fill(builder, self._field(view, _DATA), builder.load(size), 0)

    def try_case(self, case: Case) -> None:
        builder, parameters = self._builder, case.parameters
        otherwise = builder.append_basic_block()

        def require(condition: Any) -> None:
            builder.cbranch(condition, onward := builder.append_basic_block(), otherwise)
            builder.position_at_end(onward)

        for tensor, rank in zip(parameters.signature.tensors, parameters.ranks, strict=True):
            is_present = self._is_present(view := self._view(tensor.word))
            require(builder.not_(is_present) if rank is None else is_present)
            if rank is not None:
                require(builder.icmp_signed("==", self._field(view, _RANK), _INT(rank)))
        values = list(map(self._value, parameters.types, parameters.words))
        self._call(case.function, values)
        for kind, value in zip(parameters.types, values, strict=True):
            if types.unicode_type in (kind, getattr(kind, "type", None)):
                private.release(builder, kind, value)
        builder.ret(_TEXT(None))
        builder.position_at_end(otherwise)

    def fail(self, message: str) -> None:
        self._builder.ret(private.c_string(self._builder, message))

    def _call(self, function: private.Function, values: Sequence[Any]) -> Any:
        self.called.append(function)
        return function.call(self._builder, values)

    def _value(self, kind: Any, word: int | None) -> Any:
        builder = self._builder
        if word is None:
            return private.nothing(kind)
        if kind == types.float64:
            return builder.bitcast(self._word(word), ir.DoubleType())
        if kind in (types.int64, types.boolean):
            return self._integer(kind, self._word(word))
        if not isinstance(kind, types.Optional):
            return self._viewed(kind, self._view(word))
        slot = private.variable(builder, private.optional(builder, kind, None))
        with builder.if_then(self._is_present(view := self._view(word))):
            builder.store(private.optional(builder, kind, self._viewed(kind.type, view)), slot)
        return builder.load(slot)

    def _viewed(self, kind: Any, view: Any) -> Any:
        builder = self._builder
        if kind == types.unicode_type:
            return self._call(private.decoder(BYTES), [self._viewed(BYTES, view)])
        data, shape = self._field(view, _DATA), self._field(view, _SHAPE)
        if isinstance(kind, types.Array):
            sizes = [builder.load(builder.gep(shape, [_LONG(axis)])) for axis in range(kind.ndim)]
            return private.dense_array(builder, kind, data, sizes)
        if kind == types.float64:
            return builder.load(builder.bitcast(data, ir.DoubleType().as_pointer()))
        return self._integer(kind, builder.load(builder.bitcast(data, _LONG.as_pointer())))

    def _integer(self, kind: Any, value: Any) -> Any:
        return value if kind == types.int64 else self._builder.icmp_signed("!=", value, _LONG(0))

    def _word(self, word: int) -> Any:
        return self._builder.load(self._builder.gep(self._words, [_LONG(word)]))

    def _view(self, word: int) -> Any:
        return self._builder.inttoptr(self._word(word), _VIEW.as_pointer())

    def _is_present(self, view: Any) -> Any:
        return self._builder.icmp_unsigned("!=", view, view.type(None))

    def _field(self, view: Any, field: int) -> Any:
        return self._builder.load(self._builder.gep(view, [_INT(0), _INT(field)]))
