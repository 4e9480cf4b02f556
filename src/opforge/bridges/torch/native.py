"""A compiled kernel as a kernel of PyTorch's dispatcher, which needs no Python."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from opforge.bridges import to_torch
from opforge.bridges.routes import Route
from opforge.bridges.torch import names
from opforge.bridges.torch.schema import Schema
from opforge.core.call import BoundCall
from opforge.core.handlers import Prepared
from opforge.core.op import Op
from opforge.core.results import namer
from opforge.dispatch import describing
from opforge.native import descriptor, linking, toolchain
from opforge.native.code import Entry
from opforge.native.descriptor import Described, Instance, literal
from opforge.releases import installed, is_at_least
from opforge.support.caching import remember
from opforge.support.forks import new_lock

_TWINS = "opforge_compiled"
"""The namespace of the ops that run compiled kernels for ours, each named for its content."""

_lock = new_lock()
_definitions: dict[str, Any] = {}
"""For each of those, the latest op that it stands in for. That one gives it its fake kernel."""

_SCHEMAS = """#include "torch.h"
const char *const opforge::torch::NAMESPACE = {namespace};
const std::vector<opforge::torch::Schema> &opforge::torch::schemas() {{
  static const std::vector<Schema> written{{{rows}}};
  return written;
}}
"""


class _Row(NamedTuple):
    name: str
    """In the dispatcher."""
    schema: Schema
    described: Described


def obstacle(call: BoundCall, *, is_saved: bool) -> str:
    """Why a compiled kernel of the call cannot be native, or nothing."""
    op, root = call.op, call.op.parent or call.op
    if problem := describing.obstacle(root.binder, op.kernel_table.compiled_kernels[0]):
        return problem
    if call.has_effects:
        return "the op has state or effects"
    has_objects = any(attr.is_list or attr.kind == "string" for attr in op.op_def.attrs)
    if has_objects and not is_at_least("torch", "2.10"):
        return (
            f"a list or a string needs torch 2.10 or later, but {installed('torch')} is installed"
        )
    native: Any = to_torch(op, label=call.label)
    if is_saved and (call.label or not native.definition.is_lasting):
        return "no built library has an op of its name in PyTorch"
    return ""


def built(ops: Mapping[Op, Described]) -> bytes:
    """Each op is under its declared name, and under the one that programs hold if that differs."""
    rows = [
        _Row(name, Schema(op, ""), described)
        for op, described in ops.items()
        for name in dict.fromkeys([names.plain_name(op, ""), names.lasting_name(op, "")])
        if name
    ]
    return _library("opforge", rows)


def serves_eagerly(route: Route) -> bool:
    """A loop in numba is ready far sooner when it is called on ndarrays."""
    return bool(route.is_native and route.kernel and route.kernel.options.library == "cpp")


def run(route: Route, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    twin, schema = _twin(route, route.entry([x.ndim for x in inputs]))
    return route.call.binding.outputs.unpack(twin(*schema.write(route.call, inputs)))


def prepare(route: Route) -> Prepared:
    """`run`, for calls that differ only in their tensors and numbers."""
    call = route.call
    twin, schema = _twin(route, route.entry([None] * call.binding.inputs.count))
    count, name = len(call.binding.inputs.args), namer(call.binding.op_def)
    attrs = schema.write(call, [None] * call.binding.inputs.count)[count:]
    places = {attr.name: position for position, (attr, _) in enumerate(schema.attrs, count)}
    numbers = [
        (places[x], read, i) for i, (x, read) in enumerate(call.op.binder.numbers.items(), count)
    ]

    def call_twin(*args: Any) -> Any:
        written = [*args[:count], *attrs]
        for place, read, position in numbers:
            written[place] = read(args[position])
        return name(twin(*written)) if name else twin(*written)

    return call_twin


def _twin(route: Route, entry: Entry) -> tuple[Any, Schema]:
    """An op with the same schema, the compiled kernel and a fake one, and no derivative."""
    memo, key = route.call.op.kernel_table.memo, (_twin, entry, route.call.binding.family)
    twin, name, native = memo.get(key) or remember(memo, key, _register_twin(route, entry))
    _definitions[name] = native.definition
    return twin, native.schema


def _register_twin(route: Route, entry: Entry) -> tuple[Any, str, Any]:
    call, binding = route.call, route.call.binding
    native: Any = to_torch(call.op, label=call.label)
    when = {attr.name: binding.attrs[attr.name] for attr in entry.signature.type_attrs}
    described = Described(call.op.name, [Instance(when, entry)])
    with route.compiling(), _lock:
        texts = descriptor.source([described]), str(native.schema), *entry.code.link_flags
        digest = hashlib.sha256(ascii(texts).encode() + entry.object_file).hexdigest()
        name = f"{names.plain_name(call.op, call.label)}_{digest[:16]}"
        if name not in _definitions:
            toolchain.load(_library(_TWINS, [_Row(name, native.schema, described)]))
            torch.library.register_fake(
                f"{_TWINS}::{name}", lambda *args: _definitions[name].target().infer(*args)
            )
        _definitions[name] = native.definition
    return getattr(getattr(torch.ops, _TWINS), name).default, name, native


def _library(namespace: str, rows: Sequence[_Row]) -> bytes:
    texts = "".join(f"\n    {_schema(index, row)}," for index, row in enumerate(rows))
    source = _SCHEMAS.format(namespace=literal(namespace), rows=texts)
    stubs = [linking.stub("libtorch_cpu.so", "aoti_torch_library_def")]
    return linking.library([row.described for row in rows], "torch.cc", extra=source, stubs=stubs)


def _schema(index: int, row: _Row) -> str:
    declared = row.described.instances[0].entry.signature.declared
    positions = {attr.name: position for position, attr in enumerate(declared.attrs)}
    arguments = ", ".join(
        f"{{{positions.get(attr.name, -1)}, {str(is_optional).lower()}}}"
        for attr, is_optional in row.schema.attrs
    )
    boxed = f"[](uint64_t *stack, uint64_t, uint64_t) {{ call({index}, stack); }}"
    return f"{{{literal(f'{row.name}{row.schema}')}, {{{arguments}}}, {boxed}}}"
