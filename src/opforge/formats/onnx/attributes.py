"""ONNX's attributes as Python values, and an op's attrs as ONNX's attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.defs.values import Func, to_bytes, to_text
from opforge.errors import FormatError
from opforge.formats.onnx import tensors
from opforge.support.messages import brief

EXACT = "__"
"""Starts the name of an attribute that repeats a float attr as text, if 32 bits lose it.
ONNX's checker passes over such names, and no attr can have one."""

_TYPES = {
    "string": "STRING",
    "func": "STRING",
    "int": "INT",
    "bool": "INT",
    "type": "INT",
    "float": "FLOAT",
    "shape": "TYPE_PROTO",
    "tensor": "TENSOR",
}


def type_name(attr: AttrDef) -> str:
    """The name of the AttributeProto type that holds an attr."""
    return _TYPES[attr.kind] + "S" * attr.is_list


def tensors_in(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.type == AttributeProto.TENSOR:
            yield attribute.t
        yield from attribute.tensors


def read(attribute: AttributeProto, model_path: Path | None = None) -> Any:
    """An int, float, str, ndarray or Shape, or a list of them."""
    kind = AttributeProto.AttributeType.Name(attribute.type)
    readers: dict[str, Callable[[Any], Any]] = {
        "INT": int,
        "FLOAT": float,
        "STRING": to_text,
        "TENSOR": lambda proto: tensors.read_tensor(proto, model_path),
        "TYPE_PROTO": tensors.read_shape,
    }
    reader = readers.get(kind.removesuffix("S"))
    if reader is None or attribute.ref_attr_name:
        kind = "a reference" if reader else f"of type {kind}"
        raise FormatError(f"attribute {brief(attribute.name)} is {kind}, which is not supported")
    value = helper.get_attribute_value(attribute)
    return list(map(reader, value)) if kind.endswith("S") else reader(value)


def to_attrs(op_def: OpDef, values: Mapping[str, Any]) -> dict[str, Any]:
    """What `read` gave, in the form that a declaration takes. Binding refuses what is wrong."""
    attrs = {}
    for name, value in values.items():
        if not name.startswith(EXACT):
            kind = op_def.attr(name).kind
            exact = _exact(values.get(EXACT + name), value) if kind == "float" else None
            if exact is not None:
                attrs[name] = exact
            elif isinstance(value, list) and kind != "shape":
                attrs[name] = [_element(kind, item) for item in value]
            else:
                attrs[name] = _element(kind, value)
    return attrs


def from_attr(attr: AttrDef, value: Any) -> list[AttributeProto]:
    """The attribute for an attr, and one with its exact value if that would be lost."""
    writers: dict[str, Callable[[Any], Any]] = {
        "string": to_bytes,
        "func": _function_name,
        "int": int,
        "bool": int,
        "type": tensors.write_dtype,
        "float": lambda number: float(_single(number)),
        "shape": lambda shape: tensors.write_type(None, shape),
        "tensor": tensors.write_tensor,
    }
    items = value if attr.is_list else [value]
    stored = list(map(writers[attr.kind], items))
    code = getattr(AttributeProto, type_name(attr))
    written = [helper.make_attribute(attr.name, stored if attr.is_list else stored[0], None, code)]
    if attr.kind == "float" and not np.array_equal(list(map(_shortest, stored)), items, True):
        written.append(helper.make_attribute(EXACT + attr.name, " ".join(map(repr, items))))
    return written


def _element(kind: str, value: Any) -> Any:
    if kind == "float" and type(value) is float:
        return _shortest(value)
    if kind == "bool" and type(value) is int and value in (0, 1):
        return bool(value)
    return tensors.read_dtype(value) if kind == "type" and type(value) is int else value


def _single(numbers: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float32)[()]


def _shortest(number: float) -> float:
    """The shortest decimal that rounds to this float32, which is most likely what was meant."""
    return float(str(_single(number)))


def _exact(text: Any, stored: Any) -> Any:
    """What the text says, unless another tool has changed the attribute since."""
    try:
        numbers = np.reshape(list(map(float, text.split())), np.shape(stored))
        return numbers.tolist() if np.array_equal(_single(numbers), stored, True) else None
    except (AttributeError, TypeError, ValueError):
        return None


def _function_name(func: Func) -> bytes:
    if func.is_traced:
        raise FormatError(f"a custom node cannot hold the traced function {brief(func.name)}")
    if func.attrs:
        raise FormatError(f"the function {brief(func.name)} has attrs, which ONNX cannot hold")
    return to_bytes(func.name)
