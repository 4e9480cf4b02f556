"""The attr values that are worth trying."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opforge.core.op import Op
from opforge.data import dtypes, literals
from opforge.data.dtypes import DType
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bounds
from opforge.defs.values import fingerprint
from opforge.dispatch.kernel import Kernel
from opforge.errors import ValidationError

_MAX_LENGTH = 64
_MAX_COMBINATIONS = 32

_USUAL_TYPES = (
    *(dtype for dtype in dtypes.CATEGORIES["numbertype"] if dtype.kind != "quantized"),
    dtypes.BY_NAME["bool"],
    dtypes.STRING,
)
_USUAL: dict[str, tuple[Any, ...]] = {
    "int": (2, 1, 3, 0, 4, -1),
    "float": (0.75, 1.5, 2.0, -0.5),  # not 0.5 first, which cannot be told from 1 - 0.5
    "bool": (False, True),
    "string": ("a", ""),
    "shape": ((2, 3), (3,), ()),
    "tensor": (np.array([0.5, 1.5, -2], np.float32), np.array(2, np.int32)),
    "func": ("f",),
}


def declared_types(attr: AttrDef, kernel: Kernel | None = None) -> list[DType]:
    """The dtypes to try, the most ordinary first.

    Nobody who writes `type` or `numbertype` means the quantized types, with which NumPy cannot
    compute. So those, and the types of a byte or less, are tried only where they are singled out.
    The types of Handles are tried only where no other is allowed.
    """
    allowed = attr.allowed or _USUAL_TYPES
    if kernel and attr.name in kernel.options.constraints.choices:
        allowed = _choices(kernel, attr)
    if set(allowed) >= set(dtypes.CATEGORIES["numbertype"]):
        allowed = tuple(dtype for dtype in allowed if dtype.kind != "quantized")
    usable = [dtype for dtype in allowed if dtype.kind != "opaque"] or list(allowed)
    if not usable:
        return []
    first = attr.default if attr.default in usable else literals.nearest_dtype(None, usable)
    return sorted(usable, key=lambda dtype: dtype is not first)


def _choices(kernel: Kernel, attr: AttrDef) -> tuple[Any, ...]:
    """The values that a kernel is registered for. None is left to the omissions."""
    return tuple(x for x in kernel.options.constraints.choices.get(attr.name, ()) if x is not None)


def serves(kernel: Kernel, setting: Mapping[str, Any]) -> bool:
    """Whether the kernel's constraints allow these values, which need not be for every attr."""
    choices = kernel.options.constraints.choices
    return all(value in choices.get(name, [value]) for name, value in setting.items())


def type_settings(op: Op, fixed: Iterable[str] = ()) -> list[dict[str, Any]]:
    """Values for the type attrs, such that each kernel meets each of its dtypes."""
    attrs = [attr for attr in op.op_def.attrs if attr.kind == "type" and attr.name not in fixed]
    settings: list[dict[str, Any]] = []
    for kernel in [*op.kernels, *([None] if op.decomposed else [])]:  # that takes any dtype
        options = {attr.name: _type_values(attr, declared_types(attr, kernel)) for attr in attrs}
        settings += combinations(options)
        # An op often needs two of its types to be the same.
        shared = [x for x in _USUAL_TYPES if all(x in values for values in options.values())]
        settings += [dict.fromkeys(options, dtype) for dtype in shared]
    return unique(settings)


def _type_values(attr: AttrDef, types: Sequence[DType]) -> list[Any]:
    if not attr.is_list or not types:
        return list(types)
    usual, *others = _lengths(attr.length)
    mixed = [tuple(itertools.islice(itertools.cycle(types), n)) for n in (usual, *others)]
    return [(dtype,) * usual for dtype in types] + mixed


def usual_values(attr: AttrDef) -> list[Any]:
    """Values that a caller might well pass, the likeliest first."""
    elements = [*(attr.allowed or _USUAL[attr.kind]), *_inside(attr)]
    values = elements
    if attr.is_list:
        lengths = [n for n in (2, 1, 3, 4, *_lengths(attr.length)) if attr.length.admits(n)]
        values = [[element] * length for element in elements for length in lengths]
    return _admitted(attr, [attr.default] * (attr.default is not None) + values)


def likely_values(op: Op, attr: AttrDef) -> list[Any]:
    """Like `usual_values`, for a type attr too. Those that have a kernel come first."""
    if attr.kind == "type":
        kernels = [*op.kernels, None]
        values = [x for k in kernels for x in _type_values(attr, declared_types(attr, k))]
    else:
        values = [x for kernel in op.kernels for x in _choices(kernel, attr)] + usual_values(attr)
    return _admitted(attr, values)


def edge_values(op: Op, attr: AttrDef) -> list[Any]:
    """The values that must be covered: enums, bools, bounds, and those that choose a kernel."""
    elements = [*(attr.allowed or ()), *(bound.edge for bound in attr.bounds)]
    elements += _USUAL["bool"] if attr.kind == "bool" else ()
    for kernel in op.kernels:
        elements += _choices(kernel, attr)
    if any(arg.number_attr == attr.name for arg in (*op.op_def.inputs, *op.op_def.outputs)):
        elements = [count for count in (*elements, 3) if count <= _MAX_LENGTH]
    if not attr.is_list:
        return _admitted(attr, elements)
    usual = next((value for value in usual_values(attr) if value), None)
    if usual is None:
        return []
    lists = [[element] * len(usual) for element in elements]
    lists += [[usual[0]] * int(b.edge) for b in attr.length if b.edge <= _MAX_LENGTH]
    return _admitted(attr, lists)


def combinations(options: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination if there are few, and else each value beside the others' first."""
    if math.prod(map(len, options.values())) <= _MAX_COMBINATIONS:
        for values in itertools.product(*options.values()):
            yield dict(zip(options, values, strict=True))
    else:
        first = {name: values[0] for name, values in options.items()}
        yield from (first | {name: value} for name in options for value in options[name])


def edge_settings(op: Op, attrs: Sequence[AttrDef]) -> list[dict[str, Any]]:
    """Values for some of `attrs` at a time, starting with none at all."""
    edges = {attr.name: values for attr in attrs if (values := edge_values(op, attr))}
    singles = [{name: value} for name, values in edges.items() for value in values]
    return unique([{}, *singles, *combinations(edges)])


def probe_settings(op: Op, attrs: Sequence[AttrDef]) -> list[dict[str, Any]]:
    """For each number with a default, another value, which shows code that forgets the attr.

    These are guesses: `mode: int = 0` does not say which other modes there are.
    An optional int gets 0, which shows code that takes it for None.
    """
    settings = []
    for attr in attrs:
        if not attr.has_default or attr.allowed or attr.type not in ("int", "float"):
            continue
        if attr.is_optional:
            is_new = attr.kind == "int" and 0 not in edge_values(op, attr)
            guesses = _admitted(attr, [0] * is_new)
        elif attr.kind == "float":  # its edges, such as 0, are too special to show much
            guesses = usual_values(attr)
        elif all(edge == attr.default for edge in edge_values(op, attr)):
            guesses = _admitted(attr, [attr.default + 1, attr.default - 1])
        else:
            continue
        others = [value for value in guesses if value != attr.default]
        settings += [{attr.name: value} for value in others[:1]]
    return settings


def unique(settings: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({fingerprint(sorted(setting.items())): setting for setting in settings}.values())


def _inside(attr: AttrDef) -> list[float]:
    least, greatest = attr.bounds.least, attr.bounds.greatest
    if math.isfinite(least) and math.isfinite(greatest):
        return [(least + greatest) // 2 if attr.kind == "int" else least / 2 + greatest / 2]
    return [bound.limit + step for bound in attr.bounds for step in (0, 1, -1)][::-1]


def _lengths(bounds: Bounds) -> list[int]:
    """A usual length, then the edges."""
    usual = int(min(max(2, bounds.least), bounds.greatest))
    return [usual, *(int(bound.edge) for bound in bounds if bound.edge <= _MAX_LENGTH)]


def _admitted(attr: AttrDef, values: Iterable[Any]) -> list[Any]:
    admitted = {}
    for value in values:
        try:
            converted = attr.convert(value)
        except ValidationError:
            continue
        admitted[fingerprint(converted)] = converted
    return list(admitted.values())
