"""Reads a default of any kind. Shapes, tensors and funcs are protobuf messages in text form."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opforge.data.arrays import Array
from opforge.data.shapes import Shape
from opforge.defs import tensor_proto, values
from opforge.defs.printing import VALUE_KINDS
from opforge.defs.values import AttrKind, Func
from opforge.spec import scalars
from opforge.spec.syntax import Syntax
from opforge.support.messages import brief, suggest

_TENSOR_FIELDS = ("dtype", "tensor_shape", "version_number", *tensor_proto.FIELD_KINDS)


class _Message:
    """The fields of a `{...}`, by name."""

    def __init__(self, syntax: Syntax, description: str, names: Iterable[str]) -> None:
        syntax.expect(description, "message")
        self.syntax = syntax
        self.fields: dict[str, list[Syntax]] = {}
        for field in syntax.items:
            name, value = field.children
            if name.text not in names:
                raise name.fault(f"unknown field {brief(name.text)}{suggest(name.text, names)}")
            self.fields.setdefault(name.text, []).append(value)

    def optional(self, name: str) -> Syntax | None:
        values = self.fields.get(name, [])
        if len(values) > 1:
            raise values[1].fault(f"the field {name} is given twice")
        return values[0] if values else None

    def required(self, name: str) -> Syntax:
        value = self.optional(name)
        if value is None:
            raise self.syntax.fault(f"the field {name} is missing")
        return value

    def repeated(self, name: str) -> list[Syntax]:
        return [
            item
            for value in self.fields.get(name, ())
            for item in (value.items if value.kind == "sequence" else [value])
        ]

    def only_field(self) -> str:
        if len(self.fields) != 1:
            raise self.syntax.fault("expected exactly one kind of value")
        return next(iter(self.fields))


class DefaultReader:
    """Reads the elements of one default, whose tensors share a limit on their size."""

    def __init__(self) -> None:
        self._decoder = tensor_proto.TensorDecoder()

    def read(self, kind: AttrKind, syntax: Syntax) -> Any:
        match kind:
            case "string":
                return scalars.read_string(syntax)
            case "int":
                return scalars.read_int(syntax)
            case "float":
                return scalars.read_float(syntax)
            case "bool":
                return scalars.read_bool(syntax)
            case "type":
                return scalars.read_type(syntax)
            case "shape":
                return _read_shape(syntax)
            case "tensor":
                return self._read_tensor(syntax)
            case "func":
                return self._read_func(syntax)

    def _read_tensor(self, syntax: Syntax) -> Array:
        message = _Message(syntax, "a tensor, such as {dtype: int32 int_val: 5}", _TENSOR_FIELDS)
        dtype = scalars.read_type(message.required("dtype"))
        shape = message.optional("tensor_shape")
        if version := message.optional("version_number"):
            scalars.read_int(version)
        fields: dict[str, Any] = {}
        for name, kind in tensor_proto.FIELD_KINDS.items():
            if name in message.fields:
                is_raw = name in tensor_proto.RAW_FIELDS
                items = [message.required(name)] if is_raw else message.repeated(name)
                fields[name] = [self.read(kind, item) for item in items]
        with syntax.blamed():
            return self._decoder.decode(dtype, _read_shape(shape) if shape else Shape(()), fields)

    def _read_func(self, syntax: Syntax) -> Func:
        message = _Message(syntax, "a function, such as {name: 'f'}", ("name", "attr"))
        attrs = {}
        for item in message.repeated("attr"):
            entry = _Message(item, "{key: ... value: ...}", ("key", "value"))
            key = scalars.read_string(entry.required("key"))
            if key in attrs:
                raise item.fault(f"the attr {brief(key)} is given twice")
            attrs[key] = self._read_attr_value(entry.required("value"))
        return Func(scalars.read_string(message.required("name")), tuple(sorted(attrs.items())))

    def _read_attr_value(self, syntax: Syntax) -> Any:
        message = _Message(syntax, "a value, such as {i: 1}", (*VALUE_KINDS, "list"))
        name = message.only_field()
        if name != "list":
            return self.read(VALUE_KINDS[name], message.required(name))
        elements = _Message(message.required(name), "a list, such as {i: [1, 2]}", VALUE_KINDS)
        if not elements.fields:
            return ()
        name = elements.only_field()
        return tuple(self.read(VALUE_KINDS[name], item) for item in elements.repeated(name))


def _read_shape(syntax: Syntax) -> Shape:
    if syntax.kind == "sequence":
        return Shape([_read_size(item) for item in syntax.items])
    message = _Message(syntax, "a shape, such as [2, 3]", ("dim", "unknown_rank"))
    sizes = []
    for dim in message.repeated("dim"):
        fields = _Message(dim, "{size: ...}", ("size", "name"))
        if name := fields.optional("name"):  # as in TensorFlow, it means nothing
            scalars.read_string(name)
        size = fields.optional("size")
        sizes.append(_read_size(size) if size else 0)
    unknown_rank = message.optional("unknown_rank")
    if not (unknown_rank and scalars.read_bool(unknown_rank)):
        return Shape(sizes)
    if sizes:
        raise syntax.fault("a shape of unknown rank cannot have dims")
    return Shape(None)


def _read_size(syntax: Syntax) -> int | None:
    size = -1 if syntax.text == "None" else scalars.read_int(syntax)
    with syntax.blamed():
        shape: Shape = values.convert("shape", [size], "the default")
    return shape[0]
