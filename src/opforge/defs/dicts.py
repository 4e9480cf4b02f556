"""Attrs, args and attr values in protobuf's JSON form."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from attrs import evolve

from opforge import arrays, dtypes
from opforge.defs import naming, patterns, tensor_proto, values
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import COMPARISONS, Bound, Bounds
from opforge.defs.printing import VALUE_FIELDS, VALUE_KINDS
from opforge.defs.tensor_proto import TensorDecoder
from opforge.defs.values import AttrKind, Func, kind_of
from opforge.dtypes import as_dtype
from opforge.messages import brief
from opforge.shapes import Shape

Json: TypeAlias = dict[str, Any]

_NON_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


def without_empty(**fields: Any) -> Json:
    """Protobuf leaves out a field that has its zero value."""
    return {name: value for name, value in fields.items() if value}


def attr_to_dict(attr: AttrDef) -> Json:
    # TensorFlow has one minimum, for an int or a length, and sets of types or strings only.
    lower = attr.length.lower if attr.is_list else attr.bounds.lower if attr.kind == "int" else None
    minimum = lower.edge if lower else None
    plain_bounds, plain_length = _minimum_as_bounds(attr.is_list, minimum)
    is_int_enum = attr.kind == "int" and attr.allowed
    return without_empty(
        name=attr.name,
        type=attr.type,
        default_value=attr.has_default and value_to_dict(attr.default),
        has_minimum=minimum is not None,
        minimum=minimum and str(minimum),
        allowed_values=attr.allowed and not is_int_enum and value_to_dict(attr.allowed),
        opforge=without_empty(
            allowed_values=is_int_enum and value_to_dict(attr.allowed),
            bounds=attr.bounds != plain_bounds and _bounds_to_dict(attr.bounds),
            length=attr.length != plain_length and _bounds_to_dict(attr.length),
            int_type=attr.int_type is not dtypes.INT64 and attr.int_type.proto_name,
        ),
    )


def attr_from_dict(data: Mapping[str, Any]) -> AttrDef:
    name, additions = data["name"], data.get("opforge", {})
    is_list = data["type"].startswith("list(")
    kind = data["type"].removeprefix("list(").removesuffix(")") if is_list else data["type"]
    _require(kind in values.KINDS, f"unknown attr type {brief(kind)}")
    _refuse(naming.attr_name_fault(name))
    minimum = int(data.get("minimum", 0)) if data.get("has_minimum") else None
    bounds, length = _minimum_as_bounds(is_list, minimum)
    attr = AttrDef(
        name,
        kind,
        is_list,
        bounds=_bounds_from_dict(kind, additions.get("bounds")) or bounds,
        length=_bounds_from_dict("int", additions.get("length")) or length,
        int_type=as_dtype(additions.get("int_type", "int64")),
    )
    _require(kind in ("int", "float") or not attr.bounds, f"attr {name} cannot have bounds")
    _require(attr.int_type.kind == "int", f"attr {name} has the int_type {attr.int_type}")
    if allowed := additions.get("allowed_values", data.get("allowed_values")):
        _require(kind in ("int", "string", "type"), f"attr {name} cannot list allowed values")
        choices = [attr.convert_element(item, f"attr {name}") for item in value_from_dict(allowed)]
        attr = evolve(attr, allowed=tuple(dict.fromkeys(choices)) or None)
    if "default_value" in data:
        attr = evolve(attr, default=attr.convert(value_from_dict(data["default_value"])))
    return attr


def _minimum_as_bounds(is_list: bool, minimum: float | None) -> tuple[Bounds, Bounds]:
    """The bounds on elements and on length that TensorFlow's `minimum` stands for."""
    bounds = Bounds(None if minimum is None else Bound(">=", minimum))
    return (Bounds(), bounds) if is_list else (bounds, Bounds())


def _bounds_to_dict(bounds: Bounds) -> Json:
    return {bound.comparison: _element_to_json(bound.limit) for bound in bounds}


def _bounds_from_dict(kind: AttrKind, data: Mapping[str, Any] | None) -> Bounds:
    sides: dict[str, Bound] = {}
    for comparison, limit in (data or {}).items():
        _require(comparison in COMPARISONS, f"unknown comparison {brief(comparison)}")
        sides[comparison[0]] = Bound(comparison, int(limit) if kind == "int" else float(limit))
    return Bounds(sides.get(">"), sides.get("<"))


def arg_to_dict(arg: ArgDef, is_list: bool) -> Json:
    if isinstance(arg.type, str):
        typing = {"type_list_attr" if is_list and not arg.number_attr else "type_attr": arg.type}
    else:
        typing = {"type": arg.type.proto_name}
    return without_empty(
        name=arg.name,
        **typing,
        number_attr=arg.number_attr,
        is_ref=arg.is_ref,
        opforge=arg.pattern is not None and {"shape": list(map(_dim_to_json, arg.pattern))},
    )


def arg_from_dict(data: Mapping[str, Any]) -> ArgDef:
    _refuse(naming.arg_name_fault(data["name"]))
    pattern = data.get("opforge", {}).get("shape")
    if pattern is not None:
        _require(pattern.count(patterns.BATCH) <= 1, "a pattern may have '...' only once")
        pattern = tuple(dim if dim == patterns.BATCH else _dim_from_json(dim) for dim in pattern)
    type_attr = data.get("type_attr") or data.get("type_list_attr") or ""
    _require(isinstance(type_attr, str), f"{brief(type_attr)} is not the name of an attr")
    return ArgDef(
        name=data["name"],
        type=type_attr or as_dtype(data["type"]),
        number_attr=data.get("number_attr") or None,
        is_ref=bool(data.get("is_ref")),
        pattern=pattern,
    )


def _dim_to_json(dim: patterns.Dim) -> Any:
    return list(map(_dim_to_json, dim)) if isinstance(dim, patterns.Arithmetic) else dim


def _dim_from_json(dim: Any) -> patterns.Dim:
    match dim:
        case [left, symbol, right] if symbol in patterns.OPERATORS:
            return patterns.Arithmetic(_dim_from_json(left), symbol, _dim_from_json(right))
        case int() if 0 <= dim < 2**63:
            return int(dim)
        case str() if dim.isascii() and dim.isidentifier():
            return dim
    raise ValueError(f"{brief(dim)} is not a size")


def value_to_dict(value: Any) -> Json:
    """An attr value as an AttrValue."""
    if not isinstance(value, tuple):
        return {VALUE_FIELDS[kind_of(value)]: _element_to_json(value)}
    elements = list(map(_element_to_json, value))
    return {"list": {VALUE_FIELDS[kind_of(value[0])]: elements} if value else {}}


def value_from_dict(data: Mapping[str, Any], decoder: TensorDecoder | None = None) -> Any:
    decoder = decoder or TensorDecoder()
    _require(len(data) == 1, f"an attr value has one field, not {brief(list(data))}")
    ((field, content),) = data.items()
    if field != "list":
        return _element_from_json(VALUE_KINDS[field], content, decoder)
    return tuple(
        _element_from_json(VALUE_KINDS[field], item, decoder)
        for field, items in content.items()
        for item in items
    )


def _element_to_json(value: Any) -> Any:
    match kind_of(value):
        case "string":
            return base64.b64encode(values.to_bytes(value)).decode()
        case "int":
            return str(value)
        case "float":
            return value if math.isfinite(value) else _NON_FINITE[str(value)]
        case "type":
            return value.proto_name
        case "shape":
            if value.rank is None:
                return {"unknown_rank": True}
            return without_empty(dim=[{"size": str(-1 if s is None else s)} for s in value])
        case "tensor":
            return _tensor_to_json(value)
        case "func":
            attrs = {name: value_to_dict(item) for name, item in value.attrs}
            return without_empty(name=value.name, attr=attrs)
    return value


def _element_from_json(kind: AttrKind, data: Any, decoder: TensorDecoder) -> Any:
    match kind:
        case "string":
            return values.to_text(base64.b64decode(data, validate=True))
        case "int":
            return values.convert(kind, int(data) if isinstance(data, str) else data, "a value")
        case "float":
            return float(data)
        case "shape":
            sizes = [int(dim.get("size", 0)) for dim in data.get("dim", ())]
            return values.convert(kind, None if data.get("unknown_rank") else sizes, "a value")
        case "tensor":
            return _tensor_from_json(data, decoder)
        case "func":
            attrs = sorted(data.get("attr", {}).items())
            pairs = tuple((name, value_from_dict(item, decoder)) for name, item in attrs)
            return Func(data.get("name", ""), pairs)
    return values.convert(kind, data, "a value")


def _tensor_to_json(array: arrays.Array) -> Json:
    data: Json = {
        "dtype": arrays.dtype_of(array).proto_name,
        "tensor_shape": _element_to_json(Shape(array.shape)),
    }
    for field, items in tensor_proto.encode(array).items():
        # Only 64-bit integers are strings in protobuf's JSON.
        is_narrow = field in ("int_val", "half_val", "uint32_val")
        encoded = items if is_narrow else list(map(_element_to_json, items))
        data[field] = encoded[0] if field in tensor_proto.RAW_FIELDS else encoded
    return data


def _tensor_from_json(data: Mapping[str, Any], decoder: TensorDecoder) -> arrays.Array:
    fields: dict[str, Any] = {}
    for field, kind in tensor_proto.FIELD_KINDS.items():
        if field in data:
            items = [data[field]] if field in tensor_proto.RAW_FIELDS else data[field]
            fields[field] = [_element_from_json(kind, item, decoder) for item in items]
    shape = _element_from_json("shape", data.get("tensor_shape", {}), decoder)
    return decoder.decode(as_dtype(data["dtype"]), shape, fields)


def _require(condition: object, problem: str) -> None:
    _refuse(None if condition else problem)


def _refuse(problem: str | None) -> None:
    if problem:
        raise ValueError(problem)
