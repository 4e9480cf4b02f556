"""Attrs, args and attr values in protobuf's JSON form."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from attrs import evolve

from opforge.data import arrays, dtypes
from opforge.data.shapes import Shape, is_integer
from opforge.defs import dict_schema, naming, patterns, tensor_proto, values
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound, Bounds
from opforge.defs.printing import VALUE_FIELDS, VALUE_KINDS
from opforge.defs.tensor_proto import TensorDecoder
from opforge.defs.values import AttrKind, Func, kind_of
from opforge.errors import FormatError
from opforge.support.messages import brief

Json: TypeAlias = dict[str, Any]

_NON_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
_ATTR_TYPES: dict[str, tuple[AttrKind, bool]] = {
    **{kind: (kind, False) for kind in values.KINDS},
    **{f"list({kind})": (kind, True) for kind in values.KINDS},
}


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
        default_value=attr.default is not None and value_to_dict(attr.default),
        description=attr.doc,
        has_minimum=minimum is not None,
        minimum=minimum and str(minimum),
        allowed_values=attr.allowed and not is_int_enum and value_to_dict(attr.allowed),
        opforge=without_empty(
            allowed_values=is_int_enum and value_to_dict(attr.allowed),
            bounds=attr.bounds != plain_bounds and _bounds_to_dict(attr.bounds),
            length=attr.length != plain_length and _bounds_to_dict(attr.length),
            int_type=attr.int_type is not dtypes.INT64 and attr.int_type.proto_name,
            is_optional=attr.is_optional,
        ),
    )


def attr_from_dict(data: Mapping[str, Any]) -> AttrDef:
    data = dict_schema.read_attr(data, (f"attr {brief(data.get('name'))}",))
    name, additions = data["name"], data.get("opforge", {})
    _refuse(naming.attr_name_fault(name))
    _require(data["type"] in _ATTR_TYPES, f"unknown attr type {brief(data['type'])}")
    kind, is_list = _ATTR_TYPES[data["type"]]
    minimum = data.get("minimum", 0) if data.get("has_minimum") else None
    bounds, length = _minimum_as_bounds(is_list, minimum)
    attr = AttrDef(
        name,
        kind,
        is_list,
        bounds=_bounds_from_dict(name, kind, additions.get("bounds", {})) or bounds,
        length=_bounds_from_dict(name, "int", additions.get("length", {})) or length,
        int_type=additions.get("int_type", dtypes.INT64),
        is_optional=additions.get("is_optional", False),
        doc=data.get("description", ""),
    )
    _check_limits(attr)
    if allowed := additions.get("allowed_values", data.get("allowed_values")):
        _require(kind in ("int", "string", "type"), f"attr {name} cannot list allowed values")
        _require("list" in allowed, f"the allowed values of attr {name} must be a list")
        choices = [attr.convert_element(item, f"attr {name}") for item in _value(allowed)]
        _require(not (choices and attr.bounds), f"attr {name} has both allowed values and bounds")
        attr = evolve(attr, allowed=tuple(dict.fromkeys(choices)) or None)
    if "default_value" in data:
        _require(not attr.is_optional, f"attr {name} is optional, so it can have no other default")
        attr = evolve(attr, default=attr.convert(_value(data["default_value"])))
    return attr


def _check_limits(attr: AttrDef) -> None:
    subject = f"attr {attr.name}"
    _require(attr.kind in ("int", "float") or not attr.bounds, f"{subject} cannot have bounds")
    _require(attr.is_list or not attr.length, f"{subject} is no list, so it has no length")
    is_int = attr.kind == attr.int_type.kind == "int"
    _require(is_int or attr.int_type is dtypes.INT64, f"{subject} has the int_type {attr.int_type}")
    _require(all(x.limit >= 0 for x in attr.length), f"{subject} cannot have a negative length")
    for bounds in attr.bounds, attr.length:
        fits = all(isinstance(x.limit, float) or -(2**63) <= x.limit < 2**63 for x in bounds)
        _require(fits, f"the bounds of {subject} must fit an int64")
        is_met = bounds.admits(bounds.least) and bounds.admits(bounds.greatest)
        _require(is_met, f"no value of {subject} is {bounds}")


def _minimum_as_bounds(is_list: bool, minimum: float | None) -> tuple[Bounds, Bounds]:
    """The bounds on elements and on length that TensorFlow's `minimum` stands for."""
    bounds = Bounds(None if minimum is None else Bound(">=", minimum))
    return (Bounds(), bounds) if is_list else (bounds, Bounds())


def _bounds_to_dict(bounds: Bounds) -> Json:
    return {bound.comparison: _element_to_json(bound.limit) for bound in bounds}


def _bounds_from_dict(name: str, kind: AttrKind, data: Mapping[str, Any]) -> Bounds:
    """A bound's type depends on that of its attr."""
    read = dict_schema.ELEMENTS["int" if kind == "int" else "float"]
    sides: dict[str, Bound] = {}
    for comparison, limit in data.items():
        _require(comparison[0] not in sides, f"attr {name} has two bounds on one side")
        sides[comparison[0]] = Bound(comparison, read(limit, (f"a bound of attr {name}",)))
    return Bounds(sides.get(">"), sides.get("<"))


def arg_to_dict(arg: ArgDef, is_list: bool) -> Json:
    if isinstance(arg.type, str):
        typing = {"type_list_attr" if is_list and not arg.number_attr else "type_attr": arg.type}
    else:
        typing = {"type": arg.type.proto_name}
    additions = without_empty(is_optional=arg.is_optional)
    if arg.pattern is not None:
        additions["shape"] = list(map(_dim_to_json, arg.pattern))
    return without_empty(
        name=arg.name,
        description=arg.doc,
        **typing,
        number_attr=arg.number_attr,
        is_ref=arg.is_ref,
        opforge=additions,
    )


def arg_from_dict(data: Mapping[str, Any]) -> ArgDef:
    data = dict_schema.read_arg(data, (f"arg {brief(data.get('name'))}",))
    _refuse(naming.arg_name_fault(data["name"]))
    additions = data.get("opforge", {})
    pattern = additions.get("shape")
    if pattern is not None:
        _require(pattern.count(patterns.BATCH) <= 1, "a pattern may have '...' only once")
        pattern = tuple(dim if dim == patterns.BATCH else _dim_from_json(dim) for dim in pattern)
    types = [data[field] for field in ("type", "type_attr", "type_list_attr") if data.get(field)]
    _require(len(types) == 1, f"{data['name']} needs one of type, type_attr and type_list_attr")
    return ArgDef(
        name=data["name"],
        type=types[0],
        number_attr=data.get("number_attr") or None,
        is_ref=data.get("is_ref", False),
        pattern=pattern,
        is_optional=additions.get("is_optional", False),
        doc=data.get("description", ""),
    )


def _dim_to_json(dim: patterns.Dim) -> Any:
    return list(map(_dim_to_json, dim)) if isinstance(dim, patterns.Arithmetic) else dim


def _dim_from_json(dim: Any, depth: int = 0) -> patterns.Dim:
    _require(depth <= dict_schema.MAX_DEPTH, "a size is nested too deeply")
    match dim:
        case [left, str(symbol), right] if symbol in patterns.OPERATORS:
            left, right = _dim_from_json(left, depth + 1), _dim_from_json(right, depth + 1)
            _require(patterns.ANY_SIZE not in (left, right), "'_' cannot be calculated with")
            return patterns.Arithmetic(left, symbol, right)
        case int() if is_integer(dim) and 0 <= dim < 2**63:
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


def value_from_dict(data: Mapping[str, Any]) -> Any:
    return _value(dict_schema.read_value(data, ("value",)))


def _value(data: Json, decoder: TensorDecoder | None = None) -> Any:
    """From an AttrValue that the schema has read."""
    decoder = decoder or TensorDecoder()
    _require(len(data) == 1, f"an attr value has one field, not {brief(list(data))}")
    ((field, content),) = data.items()
    if field != "list":
        return _element(VALUE_KINDS[field], content, decoder)
    filled = [field for field, items in content.items() if items]
    _require(len(filled) <= 1, f"a list holds one kind of value, not {brief(filled)}")
    return tuple(
        _element(VALUE_KINDS[field], x, decoder) for field in filled for x in content[field]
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
            if value.is_traced:
                raise FormatError(f"{value} can be stored only in a graph's file")
            attrs = {name: value_to_dict(item) for name, item in value.attrs}
            return without_empty(name=value.name, attr=attrs)
    return value


def _element(kind: AttrKind, data: Any, decoder: TensorDecoder) -> Any:
    match kind:
        case "shape":
            sizes = [dim.get("size", 0) for dim in data.get("dim", ())]
            is_unknown = data.get("unknown_rank")
            _require(not (is_unknown and sizes), "a shape of unknown rank cannot have dims")
            return values.convert(kind, None if is_unknown else sizes, "a value")
        case "tensor":
            return _tensor(data, decoder)
        case "func":
            attrs = sorted(data.get("attr", {}).items())
            return Func(data.get("name", ""), tuple((k, _value(x, decoder)) for k, x in attrs))
    return data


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


def _tensor(data: Json, decoder: TensorDecoder) -> arrays.Array:
    fields = {
        field: [content] if field in tensor_proto.RAW_FIELDS else content
        for field, content in data.items()
        if field in tensor_proto.FIELD_KINDS
    }
    shape = _element("shape", data.get("tensor_shape", {}), decoder)
    return decoder.decode(data["dtype"], shape, fields)


def _require(condition: object, problem: str) -> None:
    _refuse(None if condition else problem)


def _refuse(problem: str | None) -> None:
    if problem:
        raise ValueError(problem)
