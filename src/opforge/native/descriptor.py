"""Writes an op's declaration as the data that `runtime/op.h` describes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opforge.data.dtypes import DType
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bounds
from opforge.defs.patterns import ANY_SIZE, BATCH, Dim, format_pattern, names_in, plain_names_in
from opforge.errors import DispatchError
from opforge.native.code import Entry
from opforge.native.signature import ELEMENTS, Signature
from opforge.support.messages import brief, listing

MOST = 32
"""Of tensors, of attrs and of names of sizes, so that a call's checks need only the stack."""

_FORMS = {"+": "add", "-": "subtract", "*": "multiply", "//": "divide", "%": "remainder"}
_FORMS |= {"min": "least", "max": "greatest"}


class Instance(NamedTuple):
    when: Mapping[str, Any]
    """The values of the attrs that choose this entry. The first instance that fits a call wins."""
    entry: Entry


class Described(NamedTuple):
    name: str
    """Under which a runtime is to register it."""
    instances: Sequence[Instance]


def source(ops: Sequence[Described]) -> str:
    """A C++ file that defines `opforge::ops`. The entries' object files must be linked with it."""
    symbols = dict.fromkeys(x.entry.symbol for op in ops for x in op.instances)
    return "\n".join(
        [
            '#include "op.h"',
            *(f'extern "C" opforge_entry {symbol};' for symbol in symbols),
            "const std::vector<opforge::Op> &opforge::ops() {",
            f"  static const std::vector<Op> described{_rows(map(_op, ops))};",
            "  return described;",
            "}\n",
        ]
    )


def obstacle(signature: Signature) -> str:
    """Why no descriptor can stand for the declaration, or nothing. Rules in Python are apart."""
    op_def, declared = signature.op_def, signature.declared
    if op_def.has_refs:
        return "it has a Ref input"
    if max(signature.first_attr_word, len(declared.attrs), len(_names(signature))) > MOST:
        return f"it has more than {MOST} tensors, attrs or names of sizes"
    certain = [arg.pattern or () for arg in declared.inputs if not arg.is_optional]
    known = {BATCH, *plain_names_in(*(dim for pattern in certain for dim in pattern))}
    known |= {attr.name for attr in declared.attrs if not attr.is_optional}
    for arg in () if signature.origins else op_def.results:
        if arg.pattern is None or ANY_SIZE in arg.pattern or set(names_in(*arg.pattern)) - known:
            return f"no pattern gives the shape of output {arg.name} in every call"
    return ""


def _op(described: Described) -> str:
    signature = described.instances[0].entry.signature
    if problem := obstacle(signature):
        raise DispatchError(f"cannot run without Python: {problem}").blame(signature.op_def.name)
    attrs, names = signature.declared.attrs, _names(signature)
    positions = {attr.name: position for position, attr in enumerate(attrs)}
    args = [_arg(*row, positions, names) for row in _args(signature)]
    count, nullable = len(signature.op_def.inputs), signature.declared.nullable_attrs
    instances = [
        _braces(
            _braces(*(_braces(positions[k], _value(x)) for k, x in when.items())),
            literal(f"kernel {entry.code.__name__}"),
            entry.symbol,
        )
        for when, entry in described.instances
    ]
    return _braces(
        literal(described.name),
        signature.op_def.is_stateful,
        _rows(_attr(attr, attr.name in nullable) for attr in attrs),
        _rows(_braces(literal(name), positions.get(name, -1)) for name in names),
        _rows(args[:count]),
        _rows(args[count:]),
        _rows(instances),
    )


def _names(signature: Signature) -> list[str]:
    declared = signature.declared
    dims = [dim for arg in (*declared.inputs, *declared.results) for dim in arg.pattern or ()]
    return [name for name in dict.fromkeys(names_in(*dims)) if name != BATCH]


def _args(signature: Signature) -> list[tuple[ArgDef, Any, tuple[Any, ...]]]:
    """Each with its pattern, and the fields of `Arg` that follow that."""
    args, origins = (*signature.op_def.inputs, *signature.op_def.results), signature.origins
    if origins is None:
        first = len(args) - len(signature.op_def.residuals)
        return [(x, x.pattern, (False, False, -1, i >= first)) for i, x in enumerate(args)]
    parent, (given, found) = origins.parent, origins.given_and_found
    values = enumerate(zip((*parent.inputs, *parent.results), origins.saved, strict=True))
    rows: list[Any] = [(x.pattern, (i >= len(parent.inputs), not s, -1)) for i, (x, s) in values]
    rows += [(None, (False, False, position)) for position in (*given, *found)]
    return [(arg, pattern, (*rest, False)) for arg, (pattern, rest) in zip(args, rows, strict=True)]


def _arg(arg: ArgDef, pattern: Any, rest: Any, attrs: Mapping[str, int], names: list[str]) -> str:
    return _braces(
        literal(arg.name),
        _dtype(arg.type) if isinstance(arg.type, DType) else "DType::none",
        attrs.get(arg.type_attr or "", -1),
        arg.is_optional,
        "nullptr" if pattern is None else literal(format_pattern(pattern)),
        _braces(*(_dim(dim, names) for dim in pattern or ())),
        *rest,
    )


def _dim(dim: Dim, names: list[str]) -> str:
    operands: Sequence[Dim] = ()
    if isinstance(dim, int):
        form, value = "number", dim
    elif not isinstance(dim, str):
        form, value, operands = _FORMS[dim.symbol], 0, (dim.left, dim.right)
    elif dim in names:
        form, value = "name", names.index(dim)
    else:
        form, value = "batch" if dim == BATCH else "any", 0
    parts = _braces(*(_dim(operand, names) for operand in operands))
    return "Dim" + _braces(f"Dim::{form}", _integer(value), literal(str(dim)), parts)


def _attr(attr: AttrDef, is_nullable: bool) -> str:
    rules = []
    if attr.allowed is not None:
        usable = [x for x in attr.allowed if attr.kind != "type" or x in ELEMENTS]
        text = literal(f"one of {listing(map(brief, attr.allowed))}")
        rules.append(_braces(text, 1, 0, _braces(*map(_value, usable))))
    rules += _range(attr.bounds, str(attr.bounds))
    if attr.kind == "int":
        rules += _range(attr.int_range, f"an {attr.int_type}, {attr.int_range}")
    return _braces(
        literal(attr.name),
        f"Kind::{attr.kind}{'_' * (attr.kind in ('int', 'float', 'bool'))}",
        attr.is_list,
        is_nullable,
        _value(attr.default),
        _braces(*rules),
        _braces(*_range(attr.length, str(attr.length))),
        literal(str(attr)),
    )


def _range(bounds: Bounds, text: str) -> list[str]:
    limits = (f"{x}.0L" if type(x) is int else _real(x) for x in (bounds.least, bounds.greatest))
    return ["Rule" + _braces(literal(text), *limits, "{}")] if bounds else []


def _value(value: Any) -> str:
    if value is None or (isinstance(value, DType) and value not in ELEMENTS):
        return "Value{}"
    if isinstance(value, str):
        size = len(value.encode(errors="surrogateescape"))
        return f"Value{{true, {{}}, {{}}, std::string({literal(value)}, {size})}}"
    items = value if isinstance(value, tuple) else (value,)
    reals = [_real(x) for x in items if isinstance(x, float)]
    integers = [_integer(x) for x in items if not isinstance(x, float)]
    return "Value" + _braces(True, _braces(*integers), _braces(*reals))


def _integer(value: int | DType) -> str:
    if isinstance(value, DType):
        return f"int64_t({_dtype(value)})"
    return "INT64_MIN" if value == -(2**63) else f"int64_t({int(value)})"


def _real(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nan("")'
    return float(value).hex() if math.isfinite(value) else "-" * (value < 0) + "__builtin_inf()"


def _dtype(dtype: DType) -> str:
    return f"DType::{dtype.name}{'_' * (dtype.kind == 'bool')}"


def literal(text: str) -> str:
    """Any text as a C string. The escapes are octal, since a hexadecimal one has no end."""
    letters = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f'"{"".join(letters)}"'


def _braces(*parts: object) -> str:
    return f"{{{', '.join(str(x).lower() if type(x) is bool else str(x) for x in parts)}}}"


def _rows(rows: Iterable[str]) -> str:
    return "{" + "".join(f"\n    {row}," for row in rows) + "}"
