"""A compiled kernel as an op of TensorFlow's own. `runtime/tensorflow.cc` reads these nodes.

TensorFlow never forgets an op. So a node's type has a hash of the declaration and of the machine
code, unless the node may be saved: then it is the op's name, which `opforge build` registers too.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from opforge.bridges.routes import Route
from opforge.bridges.tensorflow import private, tensors
from opforge.core.call import BoundCall
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import ABSENT
from opforge.dispatch import describing
from opforge.errors import DispatchError
from opforge.native import descriptor, linking, toolchain
from opforge.native.code import Entry
from opforge.native.descriptor import Described, Instance
from opforge.native.signature import Signature
from opforge.support.forks import new_lock

_MARK, _BUILD = "opforge_declaration", "_opforge_build"
_AttrValue = tf.compat.v1.AttrValue

_lock = new_lock()
_builds: dict[str, str] = {}
"""For each declared name, the hash of the build that was loaded last."""


def node_for(route: Route, input_ranks: Sequence[int | None]) -> tuple[str, dict[str, Any]]:
    """The type and the attrs of a node that makes the call. TensorFlow then knows that type."""
    call, memo = route.call, route.call.op.kernel_table.memo
    entry = route.entry(input_ranks)
    type_, attrs = call.op.name, _attrs(call, entry.signature)
    with route.compiling(), _lock:
        if route.demand.deployable:
            attrs[_BUILD] = _AttrValue(s=_register_as_declared(call, entry).encode())
        else:
            type_ = memo.get(entry) or memo.setdefault(entry, _register_apart(call, entry))
    return type_, attrs


def _register_apart(call: BoundCall, entry: Entry) -> str:
    """The type of an op that serves only this entry."""
    name, instances = call.op.name, [Instance({}, entry)]
    build = _hash(Described(name, instances))
    if private.find_op(type_ := f"{name}_{build}") is None:
        _load(Described(f"{name}#{build}", instances))
        tf.no_gradient(type_)  # a node that has one says so itself
    return type_


def _register_as_declared(call: BoundCall, entry: Entry) -> str:
    """The hash of the build. The library that was loaded last serves a name."""
    op, memo = call.op, call.op.kernel_table.memo
    if _BUILD not in memo:
        described = describing.described(op.op_def, op.kernel_table, op.name)
        memo[_BUILD] = _hash(described), described.instances
    build, instances = memo[_BUILD]
    if _builds.get(op.name) != build:
        _require_free_name(call, entry)
        _load(Described(f"{op.name}@{build}", instances))
        _builds[op.name] = build
    return _builds[op.name]


def _hash(described: Described) -> str:
    objects = linking.kernel_objects(instance.entry for instance in described.instances)
    content = b"".join([descriptor.source([described]).encode(), *objects])
    return hashlib.sha256(content).hexdigest()[:16]


def _require_free_name(call: BoundCall, entry: Entry) -> None:
    if (known := private.find_op(name := call.op.name)) is None:
        return
    if (checksum := _checksum(known)) is None:
        raise DispatchError(
            f"cannot be saved as a native op: TensorFlow has its own op {name}. Rename it, "
            f"as to 'My>{name}', or save it with of.deployable(compiled=False)"
        )
    if checksum != _checksum(private.find_op(_register_apart(call, entry))):
        raise DispatchError(
            f"cannot be saved from this process: TensorFlow already has an op {name} with other "
            "args or attrs, from an earlier declaration or a built library. Start a new process"
        )


def _checksum(op_def: Any) -> bytes | None:
    """Of the specs that the adapter gave TensorFlow. None for an op that is not one of ours."""
    return next((x.default_value.s.split()[1] for x in op_def.attr if x.name == _MARK), None)


def _load(described: Described) -> None:
    with toolchain.on_disk(linking.for_tensorflow([described])) as path:
        tf.load_library(path)


def _attrs(call: BoundCall, signature: Signature) -> dict[str, Any]:
    binding, declared = call.binding, signature.declared
    values = {
        attr.name: _attr(attr, binding.attrs[attr.name], attr.name in declared.nullable_attrs)
        for attr in declared.attrs
    }
    types = binding.inputs.group(binding.input_types)
    for arg, dtype, length in zip(declared.inputs, types, binding.inputs.lengths, strict=False):
        if arg.is_optional:
            values[f"opforge_type_of_{arg.name}"] = _types(None if length == ABSENT else dtype)
    return values


def _attr(attr: AttrDef, value: Any, is_nullable: bool) -> Any:
    if attr.kind == "type":
        return _types(value) if is_nullable else _AttrValue(type=_code(value))
    if is_nullable:
        return _AttrValue(list={"s": [] if value is None else [_text(value)]})
    if attr.kind in ("float", "string"):
        return _AttrValue(s=_text(value))
    if attr.kind == "bool":
        return _AttrValue(b=value)
    return _AttrValue(list={"i": value}) if attr.is_list else _AttrValue(i=value)


def _text(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    numbers = value if isinstance(value, tuple) else (value,)
    return ",".join(repr(float(x) if isinstance(x, float) else int(x)) for x in numbers).encode()


def _types(dtype: Any) -> Any:
    return _AttrValue(list={"type": [] if dtype is None else [_code(dtype)]})


def _code(dtype: Any) -> Any:
    return tensors.TYPES[dtype].as_datatype_enum
