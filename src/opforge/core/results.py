"""What callers get: one output as it is, several as a named tuple, and a list output as a list."""

from __future__ import annotations

import functools
import operator
from collections import namedtuple
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from opforge.binding.binder import Binding
from opforge.defs.arg_def import ArgDef
from opforge.defs.naming import field_name
from opforge.defs.op_def import OpDef
from opforge.support.codegen import Function

_first = operator.itemgetter(0)


def namer(op_def: OpDef, args: Sequence[ArgDef] | None = None) -> Function | None:
    """From a plain tuple of an op's results to a named one. None unless there are several."""
    fields = tuple([field_name(arg.name) for arg in args or op_def.results])
    if len(fields) < 2:
        return None
    return MethodType(tuple.__new__, _outputs_class(op_def.name, fields))  # quicker than `_make`


def without_residuals(op_def: OpDef) -> Function:
    """From the result of a prepared function to the one that callers get."""
    name, count = namer(op_def, op_def.outputs), len(op_def.outputs)
    return (lambda result: name(result[:count])) if name else _first


def packager(binding: Binding) -> Callable[[Sequence[Any]], Any]:
    """From the outputs in one flat row to the result."""
    layout, name = binding.outputs, namer(binding.op_def)
    if name:
        return lambda outputs: name(layout.group(outputs))
    return _first if layout.is_single else layout.pack


def _named_outputs(op_name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return _outputs_class(op_name, fields)(*values)


@functools.lru_cache(maxsize=4096)
def _outputs_class(op_name: str, fields: tuple[str, ...]) -> Any:
    def reduce(outputs: tuple[Any, ...]) -> Any:  # the class has no name that pickle could import
        return _named_outputs, (op_name, fields, tuple(outputs))

    name = op_name.rpartition(">")[2] + "Outputs"
    return type(name, (namedtuple(name, fields),), {"__slots__": (), "__reduce__": reduce})
