"""Calls a compiled kernel on ndarrays, as a function in the form of any other kernel."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from opforge.binding.binder import Binder, Binding
from opforge.data.arrays import Array
from opforge.data.shapes import Shape
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import ABSENT
from opforge.defs.naming import parameter_name
from opforge.errors import ValidationError
from opforge.native.code import Compiled, Ranks
from opforge.native.signature import Origins, is_inline
from opforge.support.caching import remember
from opforge.support.codegen import Function, define, each

# Calls through it release the GIL.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)

# Attrs begin with a letter, so every other name here begins with an underscore.
_TEMPLATE = """
def run({inputs} {attrs}):
    {dense}
    _key = ({key})
    [_entry, {dims}] = _known.get(_key) or _infer(_key, ({inputs}))
    _empty = _allocator()
    {allocate}
    {views}
    if (_message := _entry(_pack({words}), None)) is not None:
        raise _RuntimeError(_message.decode(errors="replace"))
    return {result}
"""
_DENSE = "{0} = {0} if (_flags := {0}.flags).c_contiguous and _flags.aligned else {0}.copy()"

allocator: ContextVar[Callable[[Any, Any], Array]] = ContextVar("allocator", default=np.empty)
"""It makes the outputs from a shape and a dtype. `check_op` has one that guards their ends."""


def on_arrays(compiled: Compiled, binding: Binding) -> Function:
    """It takes the inputs, and by keyword the attrs that are not types. A Ref must be dense."""
    signature, op_def = compiled.signature, binding.op_def
    inputs = [f"_x{i}" for i in range(len(op_def.inputs))]
    results = [f"_y{i}" for i in range(len(op_def.results))]
    lengths = zip(inputs + results, binding.inputs.lengths + binding.outputs.lengths, strict=True)
    absent = {name for name, length in lengths if length == ABSENT}
    given, made = ([x for x in row if x not in absent] for row in (inputs, results))
    attrs = {parameter_name(attr.name): attr for attr in signature.attrs}
    viewed = [name for name, attr in attrs.items() if not is_inline(attr)]
    words = ["0" if x in absent else f"_id({x}) + _HEADER" for x in inputs + results]
    words += [f"0 if {x} is None else _id({x}) + _HEADER" if x in viewed else x for x in attrs]
    source = _TEMPLATE.format(
        inputs=each("{}", inputs),
        attrs=f"*, {each('{}', attrs)}" if attrs else "",
        dense="; ".join(_DENSE.format(x) for x in given),
        key=each("{}.shape", given),
        dims=each("_dims{}", made),
        allocate="; ".join(f"{y} = _empty(_dims{y}, _dtype{y})" for y in made),
        views="; ".join(f"{x} = _as_view(_attrs[{x!r}], {x})" for x in viewed),
        words=each("{}", words),
        result=", ".join("None" if y in absent else y for y in results),
    )
    known: dict[Any, Any] = {}

    def infer(key: Any, args: Sequence[Any]) -> Any:
        if signature.origins:
            check_derived(signature.origins, binding, args)
        dims = _output_dims(binding, args)
        ranks = ranks_of(binding, map(len, (*key, *dims)))
        found = _ENTRY(compiled.entry(binding.attrs, ranks).address), *dims
        return found if binding.value_inputs else remember(known, key, found)

    formats = ["d" if x.kind == "float" and is_inline(x) else "q" for x in attrs.values()]
    helpers = {f"_dtype{y}": t.numpy for y, t in zip(made, binding.output_types, strict=True)}
    return define(
        "run",
        source,
        helpers
        | _HELPERS
        | {
            "_pack": struct.Struct("q" * signature.first_attr_word + "".join(formats)).pack,
            "_known": known,
            "_infer": infer,
            "_attrs": attrs,
        },
    )


def ranks_of(binding: Binding, present: Iterable[int | None]) -> Ranks:
    """For `Compiled.entry`, from those of the inputs and results that are not absent."""
    remaining, lengths = iter(present), binding.inputs.lengths + binding.outputs.lengths
    return tuple(None if length == ABSENT else next(remaining) for length in lengths)


def as_view(attr: AttrDef, value: Any) -> Array | None:
    """The tensor that stands for an attr which is not inline."""
    if value is None:
        return None
    if attr.kind == "string":
        return np.frombuffer(value.encode(errors="surrogateescape"), np.uint8)
    return np.array(value, np.float64 if attr.kind == "float" else np.int64)


_HELPERS = {
    "_HEADER": object.__basicsize__,  # where an ndarray's `opforge_view` begins
    "_RuntimeError": RuntimeError,
    "_allocator": allocator.get,
    "_as_view": as_view,
    "_id": id,
}


def _output_dims(binding: Binding, args: Sequence[Any]) -> list[Any]:
    shapes = binding.shapes_from(binding.inputs.spread(args))
    for name, shape in zip(binding.outputs.names, shapes, strict=True):
        if not shape.is_known:
            raise ValidationError(
                f"a compiled kernel needs the shape of output {name}, which is known only to be "
                f"{shape}. Declare it with a pattern or a shape function"
            )
    return [shape.dims for shape in shapes]


def check_derived(origins: Origins, binding: Binding, args: Sequence[Any]) -> None:
    """A derived op declares no patterns, but its kernel trusts those of the parent."""
    parent, count = origins.parent, len(origins.parent.inputs)
    pairs = zip(args, origins.saved, strict=False)
    dims = [None if x is None else x.shape if is_saved else x.shape[:-1] for x, is_saved in pairs]
    given = [x for x in dims[:count] if x is not None]
    attrs = {attr.name: binding.attrs[attr.name] for attr in parent.attrs}
    types, lengths = binding.input_types[: len(given)], binding.inputs.lengths[:count]
    results = Binder(parent, ()).bind(types, lengths, attrs).output_shapes(tuple(given))
    expected = [*results, *(Shape(dims[position]) for position in origins.given_and_found[0])]
    found = [*dims[count:], *(None if x is None else x.shape for x in args[len(dims) :])]
    for arg, shape, wanted in zip(binding.op_def.inputs[count:], found, expected, strict=True):
        if not wanted.is_compatible_with(shape):
            raise ValidationError(
                f"input {arg.name} has shape {Shape(shape)}, but must be {wanted}"
            )
